"""The errors and warnings that kernwright raises on purpose."""


class InputError(ValueError):
    """A table, an option or a file cannot be used. The message names the cause and what to do."""


class KernwrightWarning(UserWarning):
    """The answer stands, but something changed it or puts it in doubt."""


class MachineError(RuntimeError):
    """The computer could not do the work: a library would not load, or a process was killed."""


class OutOfMemoryError(MachineError, MemoryError):
    """PyTorch or LightGBM was refused memory. NumPy raises a plain `MemoryError`, which catches this too."""
