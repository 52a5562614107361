"""How kernels turn numbers, categories and missing values into vectors."""
