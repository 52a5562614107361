"""Adding labelled rows to a fitted model, without learning its kernels again."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor

from kernwright.data.columns.kinds import Feature
from kernwright.data.names import quote
from kernwright.data.rows.data import Data
from kernwright.data.rows.targets import Targets
from kernwright.data.series.panel import Panel
from kernwright.errors import InputError, one_warning
from kernwright.fit.assembly import provenance_of
from kernwright.model import Fold, Model, Training
from kernwright.model.outputs import mostly_seen, read_new_rows
from kernwright.model.variants import each_variant, routed_raw

UPDATE = "update"  # The key of the summary of the latest rows added.
_PREQUENTIAL = "prequential"  # The key of the added rows' test-then-train predictions.
_ADDED, _ROLLED = "Rows added since the fit:", "The history now runs to"  # Prefixes of the notes about them.
_MOST_GROWTH = 0.5  # A refit is due past this growth over the rows that the kernels were learned on.
_MOST_NOVEL = 0.05  # Or past this fraction of rows with new levels or out-of-range numbers.
_STANDARD_ERRORS = 3.0  # Or when the score falls by this many standard errors,
_NOTICEABLE = 1.05  # and the error exceeds this multiple of the ledger's.
_WINDOWS = tuple(10 * 2**k for k in range(9))  # How many of the latest rows are scored together.


def with_rows(model: Model, X: Any, targets: Targets, sample_weight: Any = None) -> Model:
    """The model solved again with these rows. Its summaries record their score from before the update."""
    added = _with_rows(model, X, targets, sample_weight)
    with one_warning(silent=True):  # The same warnings were just given.
        return each_variant(added, lambda variant: _with_rows(variant, X, targets, sample_weight))


def _with_rows(model: Model, X: Any, targets: Targets, sample_weight: Any) -> Model:
    if (old := model.training) is None:
        raise InputError("This model keeps no training rows for new ones to join. Fit again on all the rows.")
    schema = model.schema.with_levels(X)
    widened = replace(model, schema=schema, encoder=model.encoder.widened(schema.features))
    new, known = read_new_rows(widened, X, targets, sample_weight)
    model.loss.check(new.y, known)
    if model.loss.censored and new.weight is not None:
        raise InputError("Survival takes no row weights other than 0 and 1. Repeat a row to weigh it more.")
    n_old, raw = len(old.solved), routed_raw(widened, new.x)
    summaries = _with_update(model, raw, model.baseline, new, n_old, len(new), _count_novel(model, new))
    summaries[UPDATE]["seen"] = mostly_seen(model, new)
    steps = torch.arange(1, len(new) + 1)
    if old.data.groups is not None:  # Each new row is a group of its own.
        new = replace(new, groups=old.data.groups.max() + steps)
    if old.data.times is not None:  # Without a time column, the new rows are the latest.
        times = schema.times(X)
        new = replace(
            new, times=old.data.times.max() + steps if times is None else torch.from_numpy(times[known])
        )
    solved, means = _joined(old.solved, new, schema.features), widened.encoder
    stale = (torch.arange(len(solved)) >= n_old)[:, None].expand(-1, len(means.features))
    solved = means.renewed(solved, stale, torch.ones(len(solved), dtype=torch.bool))
    note = (
        f"{_ADDED} {summaries[UPDATE]['added']:,}. "
        "The kernels, the ledger and the intervals' calibration are from before."
    )
    training = _training(old, solved, known, _labels(old, X, len(targets.values))[known], len(targets.values))
    return replace(
        widened,
        machines=tuple(machine.refitted(solved, extend=True) for machine in model.machines),
        encoder=means.refitted(solved),
        baseline=model.loss.baseline(training.data),
        training=training,
        notes=(*(each for each in model.notes if not each.startswith(_ADDED)), note),
        provenance=model.provenance | provenance_of(training.data),
        summaries=summaries,
        evaluation={},
    )


def with_history(model: Model, panel: Panel, predicted: Tensor, naive: Tensor, new: Data) -> Model:
    """A forecaster with a longer history, given its own and the naive forecasts of the `new` rows."""
    assert model.panel is not None
    n_old = len(model.panel.history.y)
    [last] = panel.history.when(panel.latest.period[:1] - 1).astype(str)
    note = f"{_ROLLED} {quote(last)}. The machines, the ledger and the intervals are those of the fit."
    return replace(
        model,
        panel=panel,
        notes=(*(each for each in model.notes if not each.startswith(_ROLLED)), note),
        summaries=_with_update(model, predicted, naive, new, n_old, len(panel.history.y) - n_old),
        evaluation={},
    )


def _with_update(
    model: Model, raw: Tensor, baseline: Tensor, new: Data, n_old: int, n_new: int, n_novel: int = 0
) -> dict[str, Any]:
    """The summaries, with the scores of `raw` predictions for the `new` rows, and whether a refit is due."""
    earlier, total, why = model.summaries.get(UPDATE, {}), n_old + n_new, []
    added, novel = earlier.get("added", 0) + n_new, earlier.get("novel", 0) + n_novel
    latest = raw, baseline.expand_as(raw), new.y, new.weights()
    before = model.summaries.get(_PREQUENTIAL, [values[:0] for values in latest])
    record = [torch.cat(pair) for pair in zip(before, latest, strict=True)]
    if added > _MOST_GROWTH * (total - added):
        why.append(f"{added:,} of the {total:,} rows have come since the kernels were learned.")
    why += _shortfall(model, record, len(new))
    if novel > _MOST_NOVEL * total:
        why.append(f"{novel:,} rows hold categories or numbers that the kernels were not learned on.")
    update = _figures(model, *latest) | {"added": added, "novel": novel, "refit_due": bool(why), "why": why}
    return model.summaries | {UPDATE: update, _PREQUENTIAL: [it[-_WINDOWS[-1] :] for it in record]}


def _figures(model: Model, raw: Tensor, baseline: Tensor, y: Tensor, weight: Tensor) -> dict[str, Any]:
    score, se = model.loss.score(raw, baseline, Data(y[:, :0], y, (), weight=weight))
    return {"rows": len(y), "error": model.loss.error(raw, y, weight), "score": score, "score_se": se}


def _shortfall(model: Model, record: list[Tensor], n_latest: int) -> list[str]:
    """A message if the latest batch, or a window of the latest rows, scores significantly below the ledger.

    Windows pool rows that came a few at a time. The short ones keep older rows from hiding a change.
    """
    fused, n = model.ledger[-1], len(record[0])
    for size in sorted({min(n, size) for size in (n_latest, *_WINDOWS)}, reverse=True):
        found = _figures(model, *(values[-size:] for values in record))
        # Use Student's t, since a standard error from few rows is itself uncertain.
        critical = stats.t.isf(stats.norm.sf(_STANDARD_ERRORS), size - 1)
        bar = critical * np.hypot(found["score_se"], fused.query_se)
        if found["error"] > _NOTICEABLE * fused.error and fused.query - found["score"] > bar:
            return [
                f"The new rows score {found['score']:.3f} over the latest {size:,}, where the ledger "
                f"expects {fused.query:.3f}."
            ]
    return []


def _count_novel(model: Model, new: Data) -> int:
    """The rows with a new level, or with a number over a tenth of its range beyond the others'."""
    seen, novel = model.kept.solved, torch.zeros(len(new), dtype=torch.bool)
    for j, feature in enumerate(model.schema.features):
        if feature.levels:
            novel |= new.x[:, j] >= feature.levels
        elif seen.times is None:  # Time-ordered rows are expected to leave the range.
            low, high = np.fmin.reduce(seen.x[:, j].numpy()), np.fmax.reduce(seen.x[:, j].numpy())
            novel |= (new.x[:, j] - (low + high) / 2).abs() > 0.6 * (high - low)
    return int(novel.sum())


def _joined(old: Data, new: Data, features: tuple[Feature, ...]) -> Data:
    """The old rows and then the new, under the schema's `features`."""
    parts = [old, new]
    if any(part.weight is not None for part in parts):
        parts = [replace(part, weight=part.weights()) for part in parts]
    return replace(Data.join(parts), features=features + old.features[len(features) :])


def _labels(old: Training, X: Any, n: int) -> np.ndarray:
    """The new table's index. If it has none, or its integers are taken, continue the old numbering."""
    numbered = old.labels.dtype.kind in "iu"
    if isinstance(X, pd.DataFrame) and not (numbered and X.index.isin(old.labels).any()):
        return np.asarray(X.index)
    return max(old.table_rows, int(old.labels.max()) + 1 if numbered else 0) + np.arange(n)


def _training(old: Training, solved: Data, known: np.ndarray, labels: np.ndarray, n_given: int) -> Training:
    """Insert the new rows after those that were solved on, and so before any that were only scored."""
    n, before = len(old.solved), old.table_rows or len(old.labels)
    rest = old.data.take(slice(n, None))
    labels_of = [pd.Index(part, tupleize_cols=False) for part in (old.labels[:n], labels, old.labels[n:])]
    folds = tuple(
        Fold(*(rows + len(known) * (rows >= n) for rows in (fold.support, fold.query)))
        for fold in old.held_out.folds
    )
    return replace(
        old,
        data=_joined(solved, rest, solved.features) if len(rest) else solved,
        positions=torch.cat([old.positions[:n], before + torch.from_numpy(known), old.positions[n:]]),
        labels=np.asarray(labels_of[0].append([part for part in labels_of[1:] if len(part)])),
        held_out=replace(old.held_out, folds=folds),
        table_rows=before + n_given,
        n_solved=old.n_solved and len(solved),
    )
