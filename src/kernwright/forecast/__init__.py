"""Forecasts of many series."""
