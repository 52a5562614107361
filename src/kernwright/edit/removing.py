"""Taking rows or centers out of a fitted model, without learning its kernels again."""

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
from kernwright.edit.rescoring import rescored, shifts_of_removal
from kernwright.errors import InputError
from kernwright.explain.votes import own_columns, require_witnesses, witness_rows
from kernwright.explain.witnesses import witnesses_of
from kernwright.fit.assembly import provenance_of
from kernwright.model import Fold, Machine, Model, Training
from kernwright.model.outputs import direction
from kernwright.model.target_encoding import TargetEncoder
from kernwright.model.variants import each_variant, routed_raw, without_variants
from kernwright.uncertainty.conformal import CALIBRATOR, REMOVED

_ROW = re.compile(r"\brow (\d+(?:,\d{3})*)")  # How a warning names the row whose cell it quotes.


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
        edited = without_variants(_without_centers(edited, own))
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
    machines = tuple(m.without_traces(data, 1).refitted(data.take(slice(n_solved))) for m in model.machines)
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
        machines=machines,
        baseline=model.loss.baseline(data),
        training=training,
        notes=(*model.notes, note),
        warnings=tuple(it for it in model.warnings if quoting.isdisjoint(_ROW.findall(it))),
        provenance=model.provenance | provenance_of(data),
        summaries={name: kept for name, kept in model.summaries.items() if name == REMOVED},
        evaluation={},
    )
    return rescored(model, edited, keep, shifts_of_removal(model, keep))


def _forgetting(model: Model, gone: Tensor, n_solved: int) -> tuple[Schema, TargetEncoder, Data]:
    """The schema, the encoder and the remaining rows, purged of the `gone` rows' levels and target means."""
    old, means, x = model.kept, model.encoder, model.kept.data.x
    before, after = (model.schema.counts(rows.numpy()) for rows in (x, x[~gone]))
    schema = model.schema.withholding((before > 0) & (after == 0), x[:0].numpy())
    data = replace(old.data.take(~gone), features=schema.features + old.data.features[len(schema.features) :])
    codes = x[:, means.features].nan_to_num(-2).T
    stale = [torch.isin(own[~gone], own[gone]) for own in codes]
    if stale:
        place = (~gone).cumsum(0) - 1
        folds = [Fold(place[:0], place[fold.query[~gone[fold.query]]]) for fold in old.held_out.folds]
        data = means.renewed(data, torch.stack(stale, 1), folds)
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
        expansion = machine.solution.expansion.keeping(keep)
        return replace(machine, solution=replace(machine.solution, expansion=expansion))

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
    return rescored(model, edited, torch.ones(len(training.data), dtype=torch.bool), after - before)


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
