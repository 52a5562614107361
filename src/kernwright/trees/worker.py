"""The process that grows trees: requests arrive on standard input and replies leave on standard output.

LightGBM and PyTorch each bring an OpenMP runtime, and on macOS the two crash in one process
(pytorch/pytorch#191933). This script therefore imports neither PyTorch nor the rest of kernwright.
"""

import os
import pickle
import queue
import signal
import sys
import threading
from contextlib import suppress
from typing import Any

import numpy as np

MISSING_BIN = 255
_PATIENCE = 30  # Rounds without improvement, for early stopping.


def grow(
    y: np.ndarray,  # (n,)
    bins: np.ndarray,  # (n, d) uint8
    weight: np.ndarray | None,
    categorical: list[int],
    params: dict[str, Any],
    rounds: int,
    n_valid: int,
) -> str:
    """LightGBM's text model. The last `n_valid` rows are held out for early stopping."""
    import lightgbm as lgb

    x = np.where(bins == MISSING_BIN, np.float32("nan"), bins)
    cut = len(x) - n_valid

    def part(rows: slice, **options: Any) -> Any:
        weights = None if weight is None else weight[rows]
        return lgb.Dataset(x[rows], y[rows], weight=weights, categorical_feature=categorical, **options)

    grown_on = part(slice(cut), params=params)
    valid = [part(slice(cut, None), params=params, reference=grown_on)] if n_valid else []
    callbacks: list[Any] = [lgb.early_stopping(_PATIENCE, verbose=False)] if n_valid else []
    booster = lgb.train(
        params, grown_on, rounds, valid_sets=valid, callbacks=callbacks, keep_training_booster=True
    )
    return str(booster.model_to_string())


def _listen(requests: "queue.Queue[tuple[Any, ...]]") -> None:
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)  # The pipe closed: the parent is done or dead, so stop even in the middle of a tree.


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which closes the pipe.
    # LightGBM imports these when they are installed, which would triple the start-up time.
    for unused in ("sklearn", "pandas", "pyarrow", "polars", "matplotlib", "dask", "torch"):
        sys.modules[unused] = None  # type: ignore[assignment]
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must stay out of the replies.
    # On Windows, loading SciPy's libraries hangs while another thread reads standard input (numpy#24290).
    with suppress(ImportError, OSError):  # The first request meets the fault again, and relays it.
        import lightgbm  # noqa: F401
    requests: queue.Queue[tuple[Any, ...]] = queue.Queue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    while True:
        try:
            reply = ("trees", grow(*requests.get()))
        except Exception as fault:  # Relayed, and raised in the parent.
            reply = (type(fault).__name__ if "lightgbm" in sys.modules else "unloadable", str(fault))
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()
