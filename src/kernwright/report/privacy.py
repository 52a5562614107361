"""What a page without rows may show: no value that fewer than ten rows hold."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from kernwright.data.columns.kinds import CategoryColumn, Column
from kernwright.kernels.base import KERNELS
from kernwright.losses.base import LOSSES
from kernwright.model import Model
from kernwright.model.outline import column_masks
from kernwright.solvers.base import SOLVERS

LEAST_ROWS = 10  # The fewest rows behind any figure for a group, so that none reveals a row.

_HIDDEN = "…"
# Messages quote a user's words as `repr` does. After an equals sign stands an option's value.
_QUOTED = re.compile(r"""(?<![\w=])(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")""")
_ONE_ROW = re.compile(r"\b(?:row|line) \d")
_PLACE_OR_COUNT = r"\b(?:row|line) \d+(?:,\d{3})*|(?<![\d.])[\d,]+ (?:of the [\d,]+ )?(?:rows?|cells?)\b"
_FIGURE_OR_QUOTED = re.compile(rf"({_QUOTED.pattern}|{_PLACE_OR_COUNT})|-?\d+(?:[.,:/-]\d+|e[+-]\d+)*%?")
_RARE_CODE = re.compile(r"\S+(?= in \d(?:, | rows))")


def without_cells(model: Model) -> Model:
    """The model with the cells that its notes and warnings quote left out."""
    classes = _anonymized_classes(model)
    public = {*model.schema.columns, *model.target_names, *map(str, () if classes is None else classes)}
    fitted = [
        replace(it, note=_RARE_CODE.sub(_HIDDEN, redacted(it.note, public))) for it in model.schema.fitted
    ]
    return replace(
        model,
        schema=replace(model.schema, fitted=tuple(fitted)),
        notes=tuple(redacted(note, public) for note in model.notes),
        warnings=tuple(redacted(warning, public) for warning in model.warnings),
    )


def anonymized(model: Model) -> Model:
    """`without_cells`, and with the model's rare classes and levels renamed."""
    model, masks = without_cells(model), column_masks(model)

    def column(own: Column) -> Column:
        if not isinstance(own, CategoryColumn):
            return own
        values, counts = _value_counts(model, int(masks[own.name].nonzero()[0]))
        common = set(values[counts >= LEAST_ROWS].tolist())
        labels = tuple(label if k in common else "a rare level" for k, label in enumerate(own.labels))
        return replace(own, labels=labels)

    schema = replace(model.schema, fitted=tuple(map(column, model.schema.fitted)))
    return replace(model, schema=schema, classes=_anonymized_classes(model))


def _value_counts(model: Model, feature: int) -> tuple[np.ndarray, np.ndarray]:
    """A feature's distinct values, rising, and how many rows are known to hold each."""
    if model.training is not None:
        column = model.training.data.x[:, feature].numpy()
        return np.unique(column[~np.isnan(column)], return_counts=True)
    # A model without rows keeps quantiles. A value equal to k of them covers at least k - 1 of their
    # intervals.
    column = model.summaries["outline"].quantiles[feature].numpy()
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    return values, (counts - 1) * model.provenance["rows"] // len(column)


def showable(model: Model, feature: int, places: pd.Index, *, named: bool) -> np.ndarray:
    """A mask of the `places` that may be shown: common values, or if not `named`, any but the extremes."""
    values, counts = _value_counts(model, feature)
    fit = counts >= LEAST_ROWS
    if not named:
        sizes = counts
        if model.training is None:  # Each quantile stands for this many rows more.
            sizes = counts + model.provenance["rows"] // model.summaries["outline"].quantiles.shape[1]
        inner = (sizes.cumsum() >= LEAST_ROWS) & (sizes[::-1].cumsum()[::-1] >= LEAST_ROWS)
        fit |= inner & (values > values[0]) & (values < values[-1])
    own = model.schema.features[feature]
    if own.name != own.column:
        return places.isin(values[fit])
    column = next(it for it in model.schema.fitted if it.name == own.column)
    block = np.zeros((fit.sum(), len(column.features())))
    block[:, 0] = values[fit]
    return places.isin(column.decode(block))


def blurred(value: float, values: np.ndarray) -> float:
    """One of `values`, if it is common, or else the mean of those that lie around it."""
    if (values == value).sum() >= LEAST_ROWS:
        return value
    ordered = np.sort(values[~np.isnan(values)])
    start = max(0, min(int(ordered.searchsorted(value)) - LEAST_ROWS // 2, len(ordered) - LEAST_ROWS))
    return float(ordered[start : start + LEAST_ROWS].mean())


def _anonymized_classes(model: Model) -> np.ndarray | None:
    if model.classes is None:
        return None
    shares = model.loss.link(model.baseline[None])[0] * model.provenance["rows"]
    counts = model.training.data.y.sum(0) if model.training else shares.round()
    classes, rare = model.classes.astype(object), counts.numpy() < LEAST_ROWS
    classes[rare] = [f"rare class {k + 1}" for k in range(rare.sum())]
    return classes


def redacted(text: str, public: Collection[str]) -> str:
    """A message without what it quotes, unless that is `public`, and without the figures of any one row."""

    def quoted(match: re.Match[str]) -> str:
        words = match[0][1:-1]
        known = words in public or words in KERNELS or words in SOLVERS or words in LOSSES or words == "auto"
        clipped = words.endswith("…") and any(name.startswith(words[:-1]) for name in public)
        return match[0] if known or clipped else f"'{_HIDDEN}'"

    text = _QUOTED.sub(quoted, text)
    return _FIGURE_OR_QUOTED.sub(lambda match: match[1] or _HIDDEN, text) if _ONE_ROW.search(text) else text
