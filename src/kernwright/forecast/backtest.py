"""The held-out forecasts, and what they say of the error to expect."""

import numpy as np
import torch

from kernwright.data.series.panel import Examples, Panel, Prepared
from kernwright.model import Model
from kernwright.model.ledger import against_naive, size_of
from kernwright.runtime.cache import remembered


def panel_of(model: Model) -> Panel:
    """The forecaster's `Panel`."""
    assert model.panel is not None
    return model.panel


def forecasts(model: Model, rows: Prepared, threads: int | None = None, device: str = "cpu") -> np.ndarray:
    """The forecast for each row, (n,), in the target's units."""
    raw = model.raw(model.encoder(torch.from_numpy(rows.x)), threads, device)
    return panel_of(model).restored(raw.numpy(), rows.baselines)


@remembered
def backtest(model: Model) -> tuple[Examples, np.ndarray]:
    """The examples that the ledger scored, and their held-out forecasts."""
    panel, held = panel_of(model), model.kept.held_out
    assert panel.examples
    past = panel.examples.take(held.rows.numpy())
    return past, panel.restored(held.raw.numpy(), past.baselines, past.index.origin)


def verdict(model: Model) -> str:
    """The error to expect, beside the seasonal naive forecast's."""
    panel, measure = panel_of(model), model.loss.measure
    past, predicted = backtest(model)
    steps, total = min(panel.horizon, int(past.index.ahead.max())), np.abs(past.actual).sum() or np.nan
    own, naive = (np.abs(each - past.actual).sum() / total for each in (predicted, past.baselines.naive))
    shares = f" Its misses add up to {own:.1%} of the values, and the naive's to {naive:.1%}."
    return (
        f"On {len(past.actual):,} forecasts of {panel.target} that it never saw, up to {steps:,} "
        f"{panel.history.calendar.unit}{'s' * (steps > 1)} ahead, the model has {measure} "
        f"{size_of(model.ledger[-1].error)}. {against_naive(model.ledger, measure)}"
    ) + shares * bool(own >= 0)
