"""How kernels turn numbers, categories and gaps into vectors."""
