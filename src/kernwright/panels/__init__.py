"""Many series: their history, and the rows that describe it to the one fit."""
