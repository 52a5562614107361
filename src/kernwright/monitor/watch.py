"""The name under which `edit/summary.py` imports the drift reference."""

from kernwright.monitor.reference import DriftReference as Watch

__all__ = ["Watch"]
