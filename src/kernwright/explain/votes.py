# MOVED
from kernwright.explain.witnesses import own_columns as own_columns
from kernwright.explain.witnesses import require_witnesses as require_witnesses
from kernwright.explain.witnesses import witness_rows as witness_rows
