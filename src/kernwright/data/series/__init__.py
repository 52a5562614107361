"""Many time series: their calendar and history, and the rows that are made from them."""
