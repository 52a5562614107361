# MOVED
from kernwright.data.series.calendar import season_in as season_in
from kernwright.data.series.calendar import seasons_of as seasons_of
