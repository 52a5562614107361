"""Threads, memory, the device, progress, and the registry of classes that a model file may hold."""
