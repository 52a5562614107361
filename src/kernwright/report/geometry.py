"""What the model relies on: its columns, their effects, any periods, and its learned centers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernwright.evidence.effects import effect
from kernwright.evidence.importance import column_importances
from kernwright.evidence.outline import typical_rows
from kernwright.model import Model
from kernwright.report.behaviour import LEAST_ROWS
from kernwright.report.formats import cell
from kernwright.report.prototypes import Prototypes, prototypes_of

_EFFECTS = 6
_POINTS = 16
_LEVELS = 7
_OUTPUTS = 4


@dataclass(frozen=True)
class Effect:
    """The average answer as one column varies."""

    column: str
    places: pd.Index  # Numbers or dates; or the names of levels, if `levels`.
    answers: np.ndarray  # (places, outputs)
    levels: bool


@dataclass(frozen=True)
class Geometry:
    """All of it describes the shipped model, and uses no label."""

    importances: dict[str, float]  # Of every column, the largest first.
    effects: list[Effect]
    outputs: list[str]  # The targets or classes that the effects follow.
    periods: list[str]
    prototypes: Prototypes | None


def geometry_of(model: Model, *, rows: bool) -> Geometry:
    """With `rows` false, no rare level is named, and no center, which may sit on a single row."""
    shares = dict(zip(model.schema.columns, column_importances(model).tolist(), strict=True))
    importances = dict(sorted(shares.items(), key=lambda pair: -pair[1]))
    leading = [name for name, share in importances.items() if share > 0][:_EFFECTS]
    curves = {name: _common(model, name, effect(model, name, _POINTS), rows) for name in leading}
    curves = {name: curve for name, curve in curves.items() if len(curve) > 1}
    if model.loss.censored:  # A ratio of hazards reads more easily than its logarithm.
        curves = {name: np.exp(curve) for name, curve in curves.items()}
    outputs = _outputs(model, list(curves.values()))
    effects = [_effect(model, name, curve.iloc[:, outputs]) for name, curve in curves.items()]
    names = model.target_names if model.classes is None else model.classes
    weighed = {machine.name for machine in model.machines}
    periods = [
        entry.note for entry in model.ledger if entry.note.startswith("period") and entry.kernel in weighed
    ]
    prototypes = prototypes_of(model, list(importances)) if rows else None
    return Geometry(importances, effects, [cell(names[k]) for k in outputs], periods, prototypes)


def _feature(model: Model, column: str) -> int:
    return [feature.column for feature in model.schema.features].index(column)


def _common(model: Model, column: str, curve: pd.DataFrame, rows: bool) -> pd.DataFrame:
    """Of a category, only the commonest levels."""
    j = _feature(model, column)
    if not model.schema.features[j].levels:
        return curve
    curve = curve.iloc[:_LEVELS]
    if rows:
        return curve
    # Typical rows are a sample of the table's, or are made up and may outnumber them.
    x = typical_rows(model).numpy()
    _, first, sizes = np.unique(x[:, j], return_index=True, return_counts=True)
    common = first[sizes * min(1, model.provenance["rows"] / len(x)) >= LEAST_ROWS]
    return curve[curve.index.isin(model.schema.decode(x[common])[column])]


def _outputs(model: Model, curves: list[pd.DataFrame]) -> list[int]:
    """The first target, the second of two classes, or the classes whose chances move most."""
    if model.classes is None or not curves:
        return [0]
    if len(model.classes) == 2:
        return [1]
    moves = np.sum([np.ptp(curve.to_numpy(), axis=0) for curve in curves], 0)
    return sorted((-moves).argsort(stable=True)[:_OUTPUTS].tolist())


def _effect(model: Model, column: str, curve: pd.DataFrame) -> Effect:
    ordered = curve.index.dtype.kind in "iufM" and not model.schema.features[_feature(model, column)].levels
    if ordered and len(curve) > 2:
        return Effect(str(curve.index.name), curve.index, curve.to_numpy(), levels=False)
    curve = curve.iloc[np.unique(np.linspace(0, len(curve) - 1, _LEVELS).round().astype(int))]
    return Effect(
        str(curve.index.name), curve.index.map(lambda level: cell(level, 28)), curve.to_numpy(), levels=True
    )
