"""Smaller models that answer as a fitted one does."""
