"""Distilling a fitted model into learned centers."""


class CompressionMixin:
    """`compress` and `centers_`."""
