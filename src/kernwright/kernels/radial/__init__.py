"""Kernels that fall with the distance between two rows."""
