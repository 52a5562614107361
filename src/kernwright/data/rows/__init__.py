"""Labelled rows: the targets, their checks, and `Data`."""
