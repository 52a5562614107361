"""Learning kernels on support rows, and crediting them on query rows."""
