"""Reading cells of text as numbers, dates, durations and labels."""
