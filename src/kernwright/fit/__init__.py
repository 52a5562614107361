"""From rows to a model: split them, choose the members, stack them, and refit on every row."""
