"""Scores on labelled rows, and the decisions that follow from them."""
