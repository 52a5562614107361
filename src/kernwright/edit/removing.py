"""Taking rows or centers out of a fitted model, without learning its kernels again.

The held-out predictions and the ledger move by the change that the removal makes.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.data.columns.schema import Schema
from kernwright.data.names import listing
from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.explain.witnesses import own_columns, require_witnesses, witness_rows, witnesses_of
from kernwright.fit.assembly import provenance_of
from kernwright.model import Fold, HeldOut, Machine, Model, Training
from kernwright.model.encoder import TargetEncoder
from kernwright.model.ledger import FUSED, Entry, Scorer
from kernwright.model.outputs import direction
from kernwright.model.variants import each_variant, routed_raw
from kernwright.uncertainty.conformal import CALIBRATOR, REMOVED, scores_of

_ROW = re.compile(r"\brow (\d+(?:,\d{3})*)")  # How a warning names the row whose cell it quotes.

_SUPPORT_SAMPLE = 2_000
_GAP, _WEIGHT_OF_GAP = 1.5, 30.0
# Removed rows with over this multiple of the others' mean loss were likely chosen for it.
_CHOSEN_BY_ERROR = 2.0


def without(model: Model, rows: Any, mask: Any, centers: Any) -> tuple[Model, pd.DataFrame | None]:
    """The model without the chosen rows or centers, and how its predictions for the training rows moved."""
    if sum(given is not None for given in (rows, mask, centers)) != 1:
        raise InputError("without takes exactly one of rows, mask and centers.")
    if centers is None:
        gone, own = _chosen_rows(model.training, rows, mask), None
    else:
        gone, own = _chosen_centers(model, centers)
    edited = _without_rows(model, gone) if gone.any() else replace(model)
    # Variants have other centers, so drop them or the removal is incomplete.
    if own is not None and own.any():
        edited = _without_centers(edited, own).with_variants(())
    if gone.any():
        positions = model.kept.positions[gone]
        edited = each_variant(edited, lambda it: _without_rows(it, torch.isin(it.kept.positions, positions)))
    return edited, None if model.training is None else _moved(model, edited, gone)


def _labels(given: Any) -> list[Any]:
    return list(given) if np.iterable(given) and not isinstance(given, str) else [given]


def _find(labels: list[Any], known: np.ndarray, what: str) -> Tensor:
    """Which of the `known` labels are among `labels`, all of which must be known."""
    have, wanted = (pd.Index(side, tupleize_cols=False) for side in (known, labels))
    if wanted.dtype.kind == "b" and have.dtype.kind != "b":
        raise InputError(f"{what} takes labels, not booleans. Pass those as mask.")
    if len(absent := wanted[~wanted.isin(have)]):
        raise InputError(f"The model has no {what} labelled {listing(absent.tolist())}.")
    return torch.tensor(have.isin(wanted))


def _chosen_rows(training: Training | None, rows: Any, mask: Any) -> Tensor:
    if training is None:
        raise InputError("This model keeps no training rows, so none can be removed. Remove centers instead.")
    if mask is None:
        return _find(_labels(rows), training.labels, "rows")
    flags, n = np.asarray(mask), training.table_rows or len(training.labels)
    if flags.dtype.kind != "b" or flags.ndim != 1:
        raise InputError(
            f"mask must hold True or False for each row, not {flags.dtype} of shape {flags.shape}."
        )
    if isinstance(mask, pd.Series) and mask.index.is_unique:
        # As in pandas, a series is matched by its labels, if it has them all.
        places = mask.index.get_indexer(pd.Index(training.labels, tupleize_cols=False))
        if (places >= 0).all():
            return torch.from_numpy(flags[places])
    if len(flags) != n:
        raise InputError(
            f"mask needs a value for each of the {n:,} rows given to fit, but has {len(flags):,}."
        )
    return torch.from_numpy(flags[training.positions.numpy()])


def _chosen_centers(model: Model, centers: Any) -> tuple[Tensor, Tensor]:
    """Masks of the training rows, and of the machines' own centers, that `centers` names."""
    require_witnesses(model)
    labels, n = _labels(centers), witness_rows(model)
    if n and own_columns(model):
        labels = [f"center {label}" if isinstance(label, int | np.integer) else label for label in labels]
    found = _find(labels, witnesses_of(model).labels, "centers")
    gone = torch.zeros(0 if model.training is None else len(model.training.data), dtype=torch.bool)
    gone[:n] = found[:n]
    return gone, found[n:]


def _without_rows(model: Model, gone: Tensor) -> Model:
    old, keep = model.kept, ~gone
    n_solved = int(keep[: len(old.solved)].sum())
    solved = old.solved.take(keep[: len(old.solved)])
    if n_solved < 2 or (solved.labels is not None and len(solved.labels.unique()) < 2):
        raise InputError("That would leave fewer than two rows, or only one class, to solve on.")
    if model.loss.censored and not solved.y[:, 1].any():
        raise InputError("That would leave no event to learn from.")
    schema, encoder, data = _forgetting(model, gone, n_solved)
    purged = (m.with_expansion(m.expansion.without_traces(data, 1)) for m in model.machines)
    training = replace(
        old,
        data=data,
        positions=old.positions[keep],
        labels=old.labels[keep.numpy()],
        table_rows=old.table_rows or len(old.labels),
        n_solved=n_solved if old.n_solved else 0,
    )
    note = (
        f"Removed {int(gone.sum()):,} of {len(gone):,} training rows. The kernels, splits and weights were "
        "learned with those rows and are unchanged; only a new fit forgets them."
    )
    quoting = {f"{position + 1:,}" for position in old.positions[gone].tolist()}
    edited = replace(
        model,
        schema=schema,
        encoder=encoder,
        machines=tuple(machine.refitted(data.take(slice(n_solved))) for machine in purged),
        baseline=model.loss.baseline(data),
        training=training,
        notes=(*model.notes, note),
        warnings=tuple(it for it in model.warnings if quoting.isdisjoint(_ROW.findall(it))),
        provenance=model.provenance | provenance_of(data),
        summaries={name: kept for name, kept in model.summaries.items() if name == REMOVED},
        evaluation={},
    )
    return _rescored(model, edited, keep, _shifts_of_removal(model, keep))


def _forgetting(model: Model, gone: Tensor, n_solved: int) -> tuple[Schema, TargetEncoder, Data]:
    """The schema, the encoder and the remaining rows, purged of the `gone` rows' levels and target means."""
    old, means, x = model.kept, model.encoder, model.kept.data.x
    before, after = (model.schema.counts(rows.numpy()) for rows in (x, x[~gone]))
    schema = model.schema.withholding((before > 0) & (after == 0), x[:0].numpy())
    data = replace(old.data.take(~gone), features=schema.features + old.data.features[len(schema.features) :])
    codes = x[:, means.features].nan_to_num(-2).T
    stale = [torch.isin(own[~gone], own[gone]) for own in codes]
    if stale:
        data = means.renewed(data, torch.stack(stale, 1), old.averaged[~gone])
    means = means.refitted(data.take(slice(n_solved))).without_traces(data, 1)
    for j, derived in enumerate(means.derived, -len(means.derived)):
        data.x[:, j] = derived(data.x)
    return schema, means, data


def _without_centers(model: Model, gone: Tensor) -> Model:
    """The other centers keep their coefficients, so each prediction loses exactly those centers' terms."""
    columns, n = own_columns(model), witness_rows(model)

    def thinned(machine: Machine) -> Machine:
        if machine.name not in columns:
            return machine
        keep = ~gone[columns[machine.name].start - n : columns[machine.name].stop - n]
        if not keep.any():
            raise InputError(f"That would leave {machine.name} without a center.")
        return machine.with_expansion(machine.expansion.keeping(keep))

    note = f"Removed {int(gone.sum()):,} of {len(gone):,} centers. The others were learned beside them."
    if model.training is None:
        note += " The ledger is that of the model before; intervals and sets need recalibrate."
    summaries = {name: kept for name, kept in model.summaries.items() if name != CALIBRATOR}
    machines = tuple(map(thinned, model.machines))
    edited = replace(model, machines=machines, notes=(*model.notes, note), summaries=summaries, evaluation={})
    if (training := model.training) is None:
        return edited
    x = training.query.x
    before, after = (torch.stack([m(x) for m in side]) for side in (model.machines, machines))
    return _rescored(model, edited, torch.ones(len(training.data), dtype=torch.bool), after - before)


def _moved(model: Model, edited: Model, gone: Tensor) -> pd.DataFrame:
    """Each training row's prediction before and after; for classes, the first winner's probability."""
    raw, new = (routed_raw(side, model.kept.data.x) for side in (model, edited))
    chosen, _ = direction(model, raw, None)
    answers = torch.stack([model.loss.answer(raw), model.loss.answer(new)]) * model.kept.data.exposures()
    before, after = answers[:, torch.arange(len(raw)), chosen].numpy()
    columns = {"before": before, "after": after, "change": after - before, "removed": gone.numpy()}
    if model.loss.censored:  # A constant shift of the log hazards is absorbed by the baseline hazard.
        columns["change"] -= np.median(columns["change"])
    if model.classes is not None:
        columns["class_before"] = model.classes[chosen.numpy()]
        columns["class_after"] = model.classes[direction(model, new, None)[0].numpy()]
    frame = pd.DataFrame(columns, pd.Index(model.kept.labels, tupleize_cols=False))
    return frame.sort_values("change", key=abs, ascending=False, kind="stable")


def _shifts_of_removal(model: Model, keep: Tensor) -> Tensor:
    """The change (machines, q, t) in held-out predictions from the removal; NaN if a fold has no rows left.

    The final kernels and splits may have seen the query labels, so a fresh solve would score too well. Taking
    the difference of two such solves cancels that bias.
    """
    data, shifts = model.kept.data, []
    for fold in model.kept.held_out.folds:
        support, x = fold.support[keep[fold.support]], data.x[fold.query]
        shift = x.new_zeros(len(model.machines), len(x), len(model.baseline))
        if len(support) < 2:
            shift[:] = torch.nan
        elif len(support) < len(fold.support):
            after, before = data.take(support), data.take(fold.support)
            shift = torch.stack([m.refitted(after)(x) - m.refitted(before)(x) for m in model.machines])
        shifts.append(shift)
    return torch.cat(shifts, 1)


def _rescored(before: Model, edited: Model, keep: Tensor, shifts: Tensor) -> Model:
    """The `edited` model, which has the rows that `keep` marks, with held-out predictions moved by `shifts`.

    A removed query row still counts in the ledger and the conformal calibration, or dropping the largest
    errors would look like an improvement. Only gross outliers are excluded. If the removed rows had large
    errors, the other rows' labels selected them, so a gain on those labels is not credited either.
    """
    old = before.kept.held_out
    credited = moved = _shifted(before, shifts)
    query = before.kept.query
    usable = moved.raw.isfinite().all(1)
    stays, counted = usable & keep[old.rows], usable.clone()
    if not stays.any():
        counted = stays
    elif not before.loss.censored:
        was, now = (before.loss.pointwise(each.raw, query.y) for each in (old, moved))
        counted[usable] = ~_outliers(now[usable], ~stays[usable])
        missed = was[counted & ~stays].mean() > _CHOSEN_BY_ERROR * was[stays].mean()
        if missed and counted.equal(usable) and now[counted].sum() < was[counted].sum():
            credited = _shifted(before, 0 * shifts)
    edited = replace(edited, training=replace(edited.kept, held_out=_of_kept_rows(moved, stays, keep)))
    edited = replace(edited, ledger=_ledger(before, edited, credited, counted))
    if before.loss.censored or not (left := counted & ~stays).any():
        return edited
    scores = scores_of(edited, query.take(left), moved.raw[left])
    earlier = edited.summaries.get(REMOVED, [each[:0] for each in scores])
    removed = tuple(torch.cat(pair) for pair in zip(earlier, scores, strict=True))
    own, _ = edited.loss.score(moved.raw[stays], edited.baseline, query.take(stays))
    warnings, fused = edited.warnings, edited.ledger[-1]
    if own > fused.query + fused.query_se:
        warnings += (
            f"The removed rows were among the hardest to predict. The ledger's {fused.query:.2f} and the "
            f"intervals still count them. Figures from the other held-out rows alone ({own:.2f}) are too "
            "good.",
        )
    return replace(edited, summaries=edited.summaries | {REMOVED: removed}, warnings=warnings)


def _shifted(model: Model, shifts: Tensor) -> HeldOut:
    old, pairs = model.kept.held_out, list(zip(model.machines, shifts, strict=True))
    members = {m.name: old.members[m.name] + shift for m, shift in pairs if m.name in old.members}
    return HeldOut(old.folds, members, old.raw + sum(m.weight * shift for m, shift in pairs))


def _outliers(losses: Tensor, removed: Tensor) -> Tensor:
    """A mask of the removed rows whose losses are outliers even for a heavy-tailed error distribution.

    In a Pareto tail of index a, the k largest exceed the next by a factor r with probability r^(-a k).
    """
    sizes, order = losses.clamp(min=0).sqrt().sort(descending=True)
    count = int(removed[order].cumprod(0).sum())  # How many of the largest losses are all of removed rows.
    gaps, above = sizes[:count] / sizes[1 : count + 1], torch.arange(1, count + 1)
    apart = above[(gaps >= _GAP) & (gaps**above >= _WEIGHT_OF_GAP)]
    return torch.zeros_like(removed).index_fill_(0, order[: max(apart.tolist(), default=0)], True)


def _of_kept_rows(held_out: HeldOut, stays: Tensor, keep: Tensor) -> HeldOut:
    """The predictions that `stays` selects, with positions renumbered among the rows that `keep` selects."""
    place, marks = keep.cumsum(0) - 1, stays.split([len(fold.query) for fold in held_out.folds])
    folds = [
        Fold(place[fold.support[keep[fold.support]]], place[fold.query[own]])
        for fold, own in zip(held_out.folds, marks, strict=True)
        if own.any()
    ]
    members = {name: raw[stays] for name, raw in held_out.members.items()}
    return HeldOut(tuple(folds) or (Fold(place[:0], place[:0]),), members, held_out.raw[stays])


def _ledger(before: Model, edited: Model, moved: HeldOut, counted: Tensor) -> tuple[Entry, ...]:
    """The ledger, each line shifted by the change in its held-out score. Zero-weight machines are dropped.

    It is shifted and not recomputed, since a line may count rows that an earlier edit removed.
    """
    old, support = before.kept.held_out, edited.kept.solved.sample(_SUPPORT_SAMPLE)
    inside = {m.name: m(support.x) for m in edited.machines} | {FUSED: edited.raw(support.x)}

    def lines(held_out: HeldOut, rows: Tensor | slice) -> dict[str, Entry]:
        scored = before.kept.query.take(rows)
        baseline = edited.loss.baseline(scored if len(scored) else support)
        scorer = Scorer(edited.loss, [baseline], [support], [scored])
        outside = held_out.members | {FUSED: held_out.raw}
        return {
            name: scorer.entry(name, inside[name], outside[name][rows]) for name in inside.keys() & outside
        }

    was, now = lines(old, slice(None)), lines(moved, counted)
    return tuple(
        replace(
            line,
            support=now[name].support,
            query=line.query - was[name].query + now[name].query,
            query_se=now[name].query_se,
            error=line.error - was[name].error + now[name].error,
        )
        for line in before.ledger
        if (name := line.kernel) in now
    )
