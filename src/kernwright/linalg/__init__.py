"""Numerical building blocks that know nothing of tables or kernels."""
