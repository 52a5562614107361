"""A few held-out rows, each with the training rows that stood behind its prediction.

The shipped model is solved on every row, so a held-out row would be its own best witness and its own
nearest neighbour. Here the model holds only the support rows of that row's fold, which also leaves out the
row's group, and anything later than it.
"""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.errors import InputError
from kernwright.explain.explanation import explain
from kernwright.explain.witnesses import own_columns, require_witnesses, witness_rows
from kernwright.linalg.neighbours import nearest
from kernwright.linalg.tiles import spans
from kernwright.model import HeldOut, Model, Training
from kernwright.model.outline import spatial_kernel
from kernwright.report.behaviour import Coverage
from kernwright.report.formats import LONGEST_CLASS, cell, cells, number, percent
from kernwright.report.outcomes import Outcomes
from kernwright.uncertainty.familiarity import familiarity

_CASES = 20
_EXTREMES = 3
_WITNESSES = 7
_COLUMNS = 5
_NAMED_CLASSES = 4
_MOST_QUERY_ROWS = 4_000
_MOST_FOLDS = 5
_FEWEST_SUPPORT_ROWS = 5
_MOST_SOLVED = 3_200


def sample_rows(held: Outcomes, asked: list[int]) -> pd.DataFrame:
    """A random sample of the held-out rows, from the last fold backwards, and the ones `asked` for.

    The index has their positions among the held-out rows. The columns are each row's `fold` (-1 is the last),
    whether it was `drawn` at random, and its `familiarity` to that fold's support rows, if there are enough.
    """
    lines: dict[int, tuple[int, bool, float]] = {}
    end, wanted = len(held), _MOST_QUERY_ROWS
    for back, fold in enumerate(held.model.kept.held_out.folds[::-1]):
        end -= len(fold.query)
        shuffled = np.random.default_rng(0).permutation(len(fold.query))
        drawn = (end + np.sort(shuffled[: wanted if back < _MOST_FOLDS else 0])).tolist()
        positions = drawn + [at for at in asked if 0 <= at - end < len(fold.query) and at not in drawn]
        if positions and len(fold.support) >= _FEWEST_SUPPORT_ROWS:
            ranks = familiarity(_holding(held.model, fold.support), held.data.x[positions]).tolist()
            lines |= {at: (-1 - back, k < len(drawn), ranks[k]) for k, at in enumerate(positions)}
            wanted -= len(drawn)
    return pd.DataFrame.from_dict(lines, "index", columns=["fold", "drawn", "familiarity"])


def largest_misses(held: Outcomes) -> list[int]:
    """Positions among all the held-out rows, the worst first. A row that was held out twice counts once."""
    loss, y = held.model.loss, held.data.y
    # A survival row has no loss of its own, so use its martingale residual, which is minus the gradient.
    misses = loss.gradient(held.raw, y)[:, 0].abs() if loss.censored else loss.pointwise(held.raw, y)
    order = misses.argsort(descending=True, stable=True).numpy()
    return order[~pd.Index(held.rows.numpy()[order]).duplicated()][:_EXTREMES].tolist()


def cases_of(
    held: Outcomes, sample: pd.DataFrame, coverage: Coverage | None, columns: list[str], budget: int
) -> list[SimpleNamespace]:
    """What the page shows of each case. There are none if the solver keeps no witnesses."""
    try:
        require_witnesses(held.model)
    except InputError:
        return []
    kinds, found = _pick(sample, largest_misses(held)), {}
    for fold, rows in sample[sample.index.isin(kinds)].groupby("fold"):
        x, support = held.data.x[rows.index.tolist()], held.model.kept.held_out.folds[fold].support
        model, own = _solved_on(held.model, support, x), held.model.decode(x)
        account = explain(model, x, top=_WITNESSES, target=None, budget=budget)
        for k, (at, rank) in enumerate(rows["familiarity"].items()):
            votes, faults = (table[table["row"] == k] for table in (account.witnesses, account.faults))
            values, witnesses = _witnesses(held, votes, own.iloc[[k]], columns[:_COLUMNS])
            found[at] = SimpleNamespace(
                label=held.label(int(held.rows[at])),
                kind=kinds[at],  # Why it was picked.
                predicted=_prediction(held, at),
                actual=_outcome(held, int(held.rows[at])),
                range=_range(held, coverage, at),
                familiarity=rank,
                faults=[f"{cell(it.column)} is {it.reason}" for it in faults[:_COLUMNS].itertuples()],
                effective_witnesses=float(account.effective_witnesses[k]),
                columns=cells(columns[:_COLUMNS]),
                values=values,
                witnesses=witnesses,
                solved=witness_rows(model),  # Rows that could be its witnesses; 0 if only centers can.
                support=len(support),
            )
    return [found[at] for at in kinds if at in found]


def _pick(sample: pd.DataFrame, worst: list[int]) -> dict[int, str]:
    """Positions among the held-out rows: some at random from one fold, the worst, and the least familiar."""
    extremes = dict.fromkeys(worst, "Largest misses")
    for at in sample["familiarity"].sort_values(kind="stable").index[:_EXTREMES]:
        extremes.setdefault(at, "Least familiar")
    last = sample.index[sample["fold"] == sample["fold"].max()]
    drawn = [at for at in np.random.default_rng(0).permutation(last).tolist() if at not in extremes]
    return dict.fromkeys(drawn[: _CASES - len(extremes)], "Drawn at random") | extremes


def _solved_on(model: Model, support: Tensor, x: Tensor) -> Model:
    """The model solved again on the `support` rows or, of very many, on those around the encoded rows `x`."""
    if len(support) > _MOST_SOLVED:
        support = support[_around(model, support, x)]
    data, kept = model.kept.data.take(support), own_columns(model)
    # Learned centers are not rows, and refitting would give other centers than the model's.
    machines = [m if m.name in kept else m.refitted(data) for m in model.machines]
    return replace(_holding(model, support), machines=tuple(machines))


def _holding(model: Model, rows: Tensor) -> Model:
    """The model with only these training rows, labelled by position, since a user's labels may repeat."""
    old = model.kept
    nothing = HeldOut((), {}, old.held_out.raw[:0])
    training = Training(old.data.take(rows), old.positions[rows], rows.numpy(), nothing)
    return replace(model, training=training, summaries={})


def _around(model: Model, support: Tensor, x: Tensor) -> Tensor:
    """Positions in `support` of each row's neighbours, by the highest-weighted kernel with distances."""
    kernel, data = spatial_kernel(model), model.kept.data
    z, each, found = kernel.embed_all(x).double(), _MOST_SOLVED // len(x), []
    for part in spans(len(support), 16_384):
        distances, places = nearest(z, kernel.embed_all(data.x[support[part]]).double(), each)
        found.append((distances, places + part.start))
    distances, places = (torch.cat(side, 1) for side in zip(*found, strict=True))
    return places.gather(1, distances.topk(each, largest=False).indices).unique()


def _prediction(held: Outcomes, at: int) -> str:
    predicted = held.predicted[at]
    if held.model.classes is not None:
        answer = held.decisions[at]
        return f"{held.class_names[answer]} ({percent(predicted[answer])})"
    if held.task == "survival":
        return f"riskier than {percent((held.predicted[:, 0] < predicted[0]).mean())}"
    return number(predicted[0] * float(held.data.exposures()[at]), spread=held.spread)


def _range(held: Outcomes, coverage: Coverage | None, at: int) -> str:
    """A held-out row's 90% interval or set, if it has one."""
    if coverage is None or not len(found := coverage.usual[coverage.positions == at]):
        return ""
    if held.model.classes is None:
        return " to ".join(number(end, spread=min(held.spread, np.ptp(found[0]))) for end in found[0])
    names = [held.class_names[k] for k in np.flatnonzero(found[0])]
    return f"{len(names):,} classes" if len(names) > _NAMED_CLASSES else ", ".join(names) or "empty"


def _outcome(held: Outcomes, row: int) -> str:
    """What happened to a training row."""
    data = held.model.kept.data
    y = data.y[row].numpy()
    if held.model.classes is not None:
        return held.class_names[y.argmax()]
    if held.task == "survival":
        return f"{'event at' if y[1] else 'none by'} {cell(y[0], spread=held.spread)}"
    return cell(y[0] * float(data.exposures()[row]), spread=held.spread)


def _witnesses(
    held: Outcomes, frame: pd.DataFrame, own: pd.DataFrame, shown: list[str]
) -> tuple[list[str], list[SimpleNamespace]]:
    """The values of the row `own`, and its witnesses, written so that those which differ look different.

    A witness is a training row or a center. Its `shared` marks the values that are the row's very own.
    """
    # The user's columns come last, and one may have been renamed so as not to clash with ours.
    theirs = frame.iloc[:, -own.shape[1] :].set_axis(own.columns, axis=1)
    worded = {feature.column for feature in held.model.schema.features if feature.role == "text"}
    texts, shared = (np.empty((1 + len(frame), len(shown)), kind) for kind in (object, bool))
    for j, name in enumerate(shown):
        first, *_ = values = [*own[name], *theirs[name]]
        texts[:, j] = cells(values)
        # Of a text the model keeps only some words, which two different texts can share.
        known = name not in worded and not pd.isna(first)
        shared[:, j] = [known and not pd.isna(value) and value == first for value in values]
    witnesses = []
    for k, (who, share, target) in enumerate(frame[["witness", "share", "target"]].itertuples(False), 1):
        witness = SimpleNamespace(share=share, values=texts[k].tolist(), shared=shared[k].tolist())
        if isinstance(who, str) or not witness_rows(held.model):
            witness.label = f"center {str(who).removeprefix('center ')}"
            witness.outcome = cell(target, LONGEST_CLASS, spread=held.spread)
        else:
            witness.label, witness.outcome = held.label(who), _outcome(held, who)
        witnesses.append(witness)
    return texts[0].tolist(), witnesses
