"""The in-context kernel: a network, trained once on made-up tasks, reads rows and answers with a kernel."""

from kernwright.kernels.in_context.kernel import InContext
from kernwright.kernels.in_context.polished import Polished

__all__ = ["InContext", "Polished"]
