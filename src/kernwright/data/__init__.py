"""From files to frames, to typed columns, to the rows that every other layer works on."""
