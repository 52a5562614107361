"""Joining a Ray cluster, or starting one that stays on this machine."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

from kernwright.errors import InputError


def require_ray() -> None:
    """Refuse to go on without the extra."""
    if find_spec("ray") is None:
        raise InputError("A cluster needs Ray. Install it with: pip install 'kernwright[ray]'")


@contextmanager
def connect(address: str = "local", *, n_jobs: int | None = None) -> Iterator[None]:
    """Be connected to a Ray cluster for the length of a `with` block.

    Parameters
    ----------
    address : str
        "local" starts a cluster on loopback, which contacts nothing else and stops with the block.
        "auto" takes the one that this process has joined or that runs here. Otherwise, a head's HOST:PORT.
    n_jobs : int, optional
        The workers of a "local" cluster. By default, one for each core.
    """
    require_ray()
    import ray
    import ray.data

    from kernwright.runtime.threads import thread_count

    if not isinstance(address, str) or not address or "://" in address:
        raise InputError(
            f"A cluster's address is 'local', 'auto' or its head's HOST:PORT, not {address!r}. "
            "Ray Client cannot carry a dataset, so run on one of the cluster's machines."
        )
    if ray.is_initialized():
        if address != "auto":
            raise InputError("This process has joined a Ray cluster already. Use 'auto', or ray.shutdown().")
        yield
        return
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    with ExitStack() as stack:
        if address == "local":
            options |= stack.enter_context(loopback())
            options["num_cpus"] = thread_count(-1 if n_jobs is None else n_jobs)
        stack.enter_context(patch.object(ray.data.DataContext.get_current(), "enable_progress_bars", False))
        log = logging.getLogger("ray.data")
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.CRITICAL)  # Its errors are raised as well.
        stack.callback(ray.shutdown)
        ray.init(address, **options)
        yield


@contextmanager
def loopback() -> Iterator[dict[str, Any]]:
    """Keep the Ray nodes that start within it from reaching past this machine. Yields their options.

    Ray's own switches are not enough. With the dashboard and usage reporting both off, it still starts the
    dashboard's process, which asks three clouds' metadata services where it runs; so that is never started.
    It also finds its address by connecting to a public one, unless clusters of several machines are disabled.
    If a release of Ray renames what is patched here, this raises instead of starting a cluster that does so.
    """
    variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        patch.dict(os.environ, variables),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        # Finding a TPU would also make Ray ask a metadata service.
        yield {"include_dashboard": False, "num_gpus": 0, "resources": {"TPU": 0}}
