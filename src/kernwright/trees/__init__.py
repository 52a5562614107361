"""Boosted trees: grown by LightGBM in a worker process, kept as plain arrays, and walked here.

Nothing is imported at this level, because the worker must never load PyTorch.
"""
