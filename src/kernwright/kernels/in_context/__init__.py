"""The in-context kernel: a network, trained once on made-up tasks, reads rows and answers with a kernel."""

from kernwright.kernels.in_context.kernel import InContext

__all__ = ["InContext"]
