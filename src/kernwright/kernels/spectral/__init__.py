"""The spectral kernel, and the search for periods that starts it."""
