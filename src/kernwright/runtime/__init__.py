"""What the machine offers a fit: threads, memory, and the registry of what a model file may hold."""
