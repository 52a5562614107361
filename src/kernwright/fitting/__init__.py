"""From rows to a model: plan the candidates, try them on folds, fuse them, and solve on every row."""
