"""What a fit should tell the user about the way the problem was posed."""

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.fit.folds import dates_of, divides, timeline
from kernwright.losses import loss_for
from kernwright.model import Fold
from kernwright.model.ledger import NAIVE, Entry

_MOST_NEGATIVE = 0.02
_FEWEST_GROUPS = 6
_FEWEST_EFFECTIVE_ROWS = 150


def notes(data: Data) -> list[str]:
    """A better loss, if the target looks like a count."""
    if not loss_for(data).least_squares or data.labels is not None or data.y.shape[1] > 1:
        return []
    y = data.y[:, 0]
    if (y % 1).any() or not 0 <= y.min() <= 1 or not y.mean() > y.median() or y.max() < 2:
        return []
    return ["The target looks like a count. loss='poisson' suits counts, and never predicts below 0."]


def describe(data: Data, folds: list[Fold]) -> str:
    """Which rows the query scores came from, in a sentence."""
    scored = len(torch.cat([fold.query for fold in folds]).unique())
    how = "in one fold" if len(folds) == 1 else f"over {len(folds)} folds"
    if timeline(data, folds) is not None:
        how += ", each later than the rows that predicted it"
        how += " in the table's order" if data.times is None and not dates_of(data) else ""
        how += f" by more than {data.task.gap:g}" if data.task.gap else ""
    if data.groups is not None and not divides(data.groups, folds):
        how += ", each with its copies" if data.task.copies else ", whole groups at a time"
    return f"Query scores come from {scored:,} of the {len(data):,} rows, held out {how}."


def warnings(data: Data, folds: list[Fold]) -> list[str]:
    """The reasons why the query score may not hold for new rows."""
    return [*_on_groups(data, folds), *on_weights(data)]


def _on_groups(data: Data, folds: list[Fold]) -> list[str]:
    if data.groups is None or data.task.copies:
        return []
    if divides(data.groups, folds):
        rows = "other" if timeline(data, folds) is None else "later"
        return [
            f"The folds have groups on both sides, so the score is for {rows} rows of the groups that the "
            "model knows. On new groups it may be far lower: cv='auto' measures that, given enough groups."
        ]
    scored, count = len(data.groups[torch.cat([f.query for f in folds])].unique()), len(data.groups.unique())
    if scored >= _FEWEST_GROUPS:
        return []
    return [
        f"The score rests on {scored} of the {count:,} groups, too few for it to be firm."
        + (" With cv=5, more of them have a turn." if len(folds) == 1 and count > scored else "")
    ]


def on_weights(data: Data) -> list[str]:
    """That a few rows hold most of the weight."""
    share = data.weights() / data.weights().sum()
    if (effective := 1 / float(share.square().sum())) >= min(len(data) / 3, _FEWEST_EFFECTIVE_ROWS):
        return []
    return [
        f"The weights are so uneven that the {len(data):,} rows count as about {effective:.0f}: the heaviest "
        f"holds {share.max():.0%} of the total. The model rests on those few effective rows, and its "
        "score may be far off. Check the weights, or cap them."
    ]


def on_naive(ledger: tuple[Entry, ...]) -> list[str]:
    """That the fused line loses to the seasonal naive one."""
    if not any(line.kernel == NAIVE and 1.005 * line.error < ledger[-1].error for line in ledger):
        return []
    return ["On the held-out periods the model did worse than repeating the last season. See the ledger."]


def on_negatives(data: Data, predicted: Tensor) -> list[str]:
    """That a target which is never negative was often predicted so for held-out rows."""
    loss = loss_for(data)
    share = float(((predicted < 0) & (data.y.amin(0) >= 0)).double().mean(0).max())
    if loss.logarithmic or not share > _MOST_NEGATIVE:
        return []
    name = "gamma" if data.y.min() > 0 else "tweedie" if (data.y % 1).any() else "poisson"
    return [
        f"The target is never negative, but {share:.0%} of the held-out predictions are. For a skewed "
        f"target, loss={name!r} (--loss {name}) never predicts below 0."
    ]
