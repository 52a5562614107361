"""What an edit does to a model's held-out predictions and its ledger."""

from dataclasses import replace

import torch
from torch import Tensor

from kernwright.model import Fold, HeldOut, Model, ledger
from kernwright.uncertainty import conformal

_SUPPORT_SAMPLE = 2_000
_GAP, _WEIGHT_OF_GAP = 1.5, 30.0
# Removed rows with over this multiple of the others' mean loss were likely chosen for it.
_CHOSEN_BY_ERROR = 2.0


def shifts_of_removal(model: Model, keep: Tensor) -> Tensor:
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


def rescored(before: Model, edited: Model, keep: Tensor, shifts: Tensor) -> Model:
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
    scores = conformal.scores_of(edited, query.take(left), moved.raw[left])
    earlier = edited.summaries.get(conformal.REMOVED, [each[:0] for each in scores])
    removed = tuple(torch.cat(pair) for pair in zip(earlier, scores, strict=True))
    own, _ = edited.loss.score(moved.raw[stays], edited.baseline, query.take(stays))
    return replace(
        edited,
        summaries=edited.summaries | {conformal.REMOVED: removed},
        warnings=(*edited.warnings, *_optimism_warning(own, edited.ledger[-1])),
    )


def _shifted(model: Model, shifts: Tensor) -> HeldOut:
    old, pairs = model.kept.held_out, list(zip(model.machines, shifts, strict=True))
    members = {m.name: old.members[m.name] + shift for m, shift in pairs if m.name in old.members}
    return HeldOut(old.folds, members, old.raw + sum(m.weight * shift for m, shift in pairs))


def _optimism_warning(own: float, fused: ledger.Entry) -> list[str]:
    if not own > fused.query + fused.query_se:
        return []
    return [
        f"The removed rows were among the hardest to predict. The ledger's {fused.query:.2f} and the "
        f"intervals still count them. Figures from the other held-out rows alone ({own:.2f}) are too good."
    ]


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


def _ledger(before: Model, edited: Model, moved: HeldOut, counted: Tensor) -> tuple[ledger.Entry, ...]:
    """The ledger, each line shifted by the change in its held-out score. Zero-weight machines are dropped.

    It is shifted and not recomputed, since a line may count rows that an earlier edit removed.
    """
    old, support = before.kept.held_out, edited.kept.solved.sample(_SUPPORT_SAMPLE)
    inside = {m.name: m(support.x) for m in edited.machines} | {ledger.FUSED: edited.raw(support.x)}

    def lines(held_out: HeldOut, rows: Tensor | slice) -> dict[str, ledger.Entry]:
        scored = before.kept.query.take(rows)
        baseline = edited.loss.baseline(scored if len(scored) else support)
        scorer = ledger.Scorer(edited.loss, [baseline], [support], [scored])
        outside = held_out.members | {ledger.FUSED: held_out.raw}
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
