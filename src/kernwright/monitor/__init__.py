"""Whether new rows have drifted from the training rows."""
