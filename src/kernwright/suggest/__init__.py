"""Choosing the next experiments: Bayesian optimization over candidates."""
