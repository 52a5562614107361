"""A table's columns: their kinds, and the schema that encodes them."""
