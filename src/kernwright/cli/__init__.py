"""The command line: commands by subject, thin over the public API.

Commands import pandas and PyTorch inside their functions, so that `--help` answers at once.
"""

from kernwright.cli.app import main

__all__ = ["main"]
