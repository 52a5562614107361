"""Two models on the same labelled rows: which is better, by how much, and where they part."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from kernwright.data.names import listing
from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.evaluation.measures import segment_means
from kernwright.losses import SquaredError
from kernwright.losses.base import standard_error
from kernwright.model import Model
from kernwright.model.outputs import decided

_PLACES = 5
_FEWEST_ROWS = 10  # In a segment that is named.


def require_same_question(new: Model, old: Model) -> None:
    """Refuse two models that do not predict the same kind of thing."""
    if _question(new) != _question(old):
        raise InputError(
            f"The models cannot be compared: one predicts {_question(new)}, the other {_question(old)}."
        )


def _question(model: Model) -> str:
    if model.classes is not None:
        return f"the classes {listing(model.classes.tolist(), len(model.classes))}"
    if model.loss.censored:
        return "the time to an event"
    return "a number" if len(model.target_names) == 1 else f"the numbers {listing(model.target_names, 1000)}"


def compared(new: Model, old: Model, rows: tuple[Data, Data], raws: tuple[Tensor, Tensor]) -> dict[str, Any]:
    """How the `new` model differs from the `old`, from each one's reading and raw predictions of the rows."""
    sides = zip((new, old), rows, raws, strict=True)
    answers = [model.loss.answer(raw) * side.exposures() for model, side, raw in sides]
    loss, judged, (own, other) = new.loss, rows[0], raws
    if (loss.measure, new.schema.exposure_column) != (old.loss.measure, old.schema.exposure_column):
        # Their raw predictions are on two scales, so both are judged by their answers: amounts, not rates.
        weights = judged.weights() / judged.exposures()[:, 0]
        judged, (own, other) = replace(judged, y=judged.amounts(), weight=weights, exposure=None), answers
        loss = SquaredError(judged.spread())
    measure = loss.measure
    if new.classes is None and own.shape[1] > 1:  # Several targets have no unit in common.
        spread, measure = judged.spread(), f"{measure} in standard deviations"
        judged, own, other = replace(judged, y=judged.y / spread), own / spread, other / spread
    errors = [loss.error(raw, judged.y, judged.weights()) for raw in (own, other)]
    # Row by row, so that what both models find hard cancels.
    moves = [loss.influence(raw, judged.y, judged.weights()) for raw in (own, other)]
    found: dict[str, Any] = {
        "measure": measure,
        "error": errors[0],
        "error_against": errors[1],
        "difference": errors[0] - errors[1],
        "difference_se": standard_error(moves[0] - moves[1], judged),
    }
    table = pd.concat([_columns(model, side) for model, side in zip((new, old), rows, strict=True)], axis=1)
    table, weight = table.loc[:, ~table.columns.duplicated()], rows[0].weights().numpy()
    if new.classes is None:
        apart = (answers[0] - answers[1]).abs()
        change = (apart / rows[0].spread() if apart.shape[1] > 1 else apart).mean(1).numpy()
        found["change"] = float(np.average(change, weights=weight))
        return found | {"where": _where(table, change, weight, "change")}
    now, before = decided(new, raws[0]), decided(old, raws[1])
    actual, share = rows[0].y.argmax(1), rows[0].weights() / weight.sum()
    gains = (now == actual).double() - (before == actual).double()
    flipped = (now != before).double().numpy()
    return found | {
        "accuracy_difference": float(share @ gains),
        "accuracy_difference_se": standard_error(share * (gains - share @ gains), rows[0]),
        "flipped": float(np.average(flipped, weights=weight)),
        "flips": _flips(new.classes, before.numpy(), now.numpy(), actual.numpy()),
        "where": _where(table, flipped, weight, "flipped"),
    }


def _columns(model: Model, rows: Data) -> pd.DataFrame:
    texts = [column.name for column in model.schema.fitted if column.kind == "text"]
    return model.decode(rows.x).drop(columns=texts, errors="ignore")


def _flips(
    classes: np.ndarray, before: np.ndarray, now: np.ndarray, actual: np.ndarray
) -> list[dict[str, Any]]:
    """Each way in which decisions flip, the commonest first."""
    rows = pd.DataFrame(
        {"from": before, "to": now, "rows": 1, "now_right": now == actual, "was_right": before == actual}
    )
    ways = rows[before != now].groupby(["from", "to"], as_index=False).sum()
    ways = ways.sort_values("rows", ascending=False, kind="stable")
    return ways.assign(**{side: classes[ways[side]] for side in ("from", "to")}).to_dict("records")


def _where(table: pd.DataFrame, values: np.ndarray, weight: np.ndarray, name: str) -> list[dict[str, Any]]:
    """For the few columns in which it is clearest, the segment whose `values` most exceed the mean."""
    found, mean = [], np.average(values, weights=weight)
    for column, cells in table.items():
        segments = segment_means(cells, weight, {name: values})
        counts, means = segments["rows"].to_numpy(), segments[name].to_numpy()
        # How many standard errors the segment stands above the other rows, up to a common factor.
        excess = (means - mean) * np.sqrt(counts / np.maximum(1 - counts / len(values), 1e-12))
        excess[(counts < _FEWEST_ROWS) | (counts == len(values))] = 0
        if excess[at := excess.argmax()] > 0:
            found.append((excess[at], {"column": column, **segments.to_dict("records")[at]}))
    return [place for _, place in sorted(found, key=lambda it: -it[0])[:_PLACES]]
