"""Kernels on texts, vectors and sparse rows."""
