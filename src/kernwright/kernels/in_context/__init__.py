"""The in-context kernel: networks, trained once on made-up tasks, read rows and answer with a kernel."""

from kernwright.kernels.in_context.kernel import InContext

__all__ = ["InContext"]
