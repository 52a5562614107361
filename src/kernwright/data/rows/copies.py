# MOVED
from kernwright.data.rows.leakage import copies_in as copies_in
