"""Kernel machines as ordinary PyTorch modules."""

from kernwright.nn.yat import YatLayer

__all__ = ["YatLayer"]
