"""The error to expect, beside a constant's and a booster's: the top of a report, and a notebook's view."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from kernwright.evaluation import headline
from kernwright.losses.base import standard_error
from kernwright.losses.cox import concordant_pairs
from kernwright.model import Model
from kernwright.model.ledger import NAIVE, against_naive
from kernwright.model.variants import kinds_sentence
from kernwright.report.formats import BLANK, cell, clip, count, number, percent
from kernwright.report.outcomes import Outcomes, target_of
from kernwright.report.page import render
from kernwright.report.privacy import veiled

_LONGEST = 700  # Characters. The opening quotes the targets' names.
_BASELINES = {
    "classification": "Always the commonest class",
    "survival": "A coin toss",
    "quantile regression": "One quantile for all",
}


@dataclass(frozen=True)
class Tile:
    """One headline figure."""

    label: str
    value: float
    text: str
    remark: str


@dataclass(frozen=True)
class Verdict:
    """What a reader needs first."""

    sentences: list[str]
    tiles: list[Tile]
    targets: list[tuple[str, float, float]]  # With several targets: each one's name, RMSE and baseline RMSE.
    doubts: list[str]  # Warnings that the scores themselves give.


def verdict_of(model: Model, held: Outcomes | None) -> Verdict:
    """From the held-out rows, or from the ledger alone if the model no longer has them."""
    fused, chance = model.ledger[-1], 0.5 if model.loss.task == "survival" else 0.0
    doubts = []
    if not fused.query - chance > 2 * np.nan_to_num(fused.query_se):
        doubts.append("On held-out rows the model is not clearly better than ignoring every column.")
    if held is None:
        return _from_ledger(model, doubts)
    if len(held) < 100:
        doubts.append(f"Only {len(held)} rows were held out, so every figure here is rough.")
    booster = model.kept.held_out.members.get(_booster(model))
    baseline = _BASELINES.get(held.task, "Always the average")
    rivals = [("This model", held.raw), ("Plain booster", booster), (baseline, held.baseline)]
    if NAIVE in model.kept.held_out.members:
        rivals[-1] = ("Same as a season ago", model.kept.held_out.members[NAIVE])
    tiles = [*(_tile(held, label, raw) for label, raw in rivals), _last_tile(model, held)]
    sentences = [clip(_opening(held), _LONGEST), *([] if booster is None else [_against(held, booster)])]
    return Verdict([*sentences, *_context(model)], tiles, _targets(held), doubts)


def notebook_view(model: Model, kind: str, sentence: str = "") -> str:
    """The verdict, or a `sentence` in its place, and the ledger as HTML, without scripts or rows."""
    model = veiled(model)
    verdict = Verdict([sentence], [], [], []) if sentence else verdict_of(model, Outcomes.of(model))
    return render("notebook.html", kind=kind, model=model, target=target_of(model), verdict=verdict)


def _context(model: Model) -> list[str]:
    """Which kind of row the score is for, and how the seasonal naive forecast compares."""
    return [*filter(None, [kinds_sentence(model), against_naive(model.ledger, model.loss.measure)])]


def _booster(model: Model) -> str:
    """In a monotone model "booster" is constrained, and the plain one is there for comparison."""
    return "free booster" if any(entry.kernel == "free booster" for entry in model.ledger) else "booster"


def _tile(held: Outcomes, label: str, raw: Tensor | None) -> Tile:
    if raw is None:
        return Tile(label, np.nan, BLANK, "not fitted, or stopped early")
    error = held.error(raw=raw)
    if held.task == "classification":
        loss = held.model.loss.error(raw, held.data.y, held.data.weights())
        return Tile(label, 1 - error, percent(1 - error, 1), f"right; log loss {number(loss)}")
    if held.task == "survival":
        return Tile(label, 1 - error, percent(1 - error, 1), "of pairs in the right order")
    return Tile(label, error, held.text(error), held.measure)


def _last_tile(model: Model, held: Outcomes | None) -> Tile:
    fused, task = model.ledger[-1], model.loss.task
    if task == "survival" and held is not None:
        events = held.actual[:, 1].sum()
        return Tile("Events observed", events, count(events), "the other rows were censored")
    label = {"regression": "Variance explained", "survival": "Concordance"}.get(task)
    removed = f"{model.loss.measure[0].upper()}{model.loss.measure[1:]} removed"
    doubt = f"± {percent(fused.query_se, 1)}, one standard error" if fused.query_se > 0 else ""
    return Tile(label or removed, fused.query, percent(fused.query, 1), doubt)


def _opening(held: Outcomes) -> str:
    if held.task == "classification":
        return headline.of_classes(held.model)
    if held.several:
        return headline.of_numbers(held.model)
    return f"On {count(len(held.rows.unique()))} rows that it never saw, the model {_expectation(held)}"


def _expectation(held: Outcomes) -> str:
    if held.task == "survival":
        return f"told which of two would have the event first {percent(1 - held.overall, 1)} of the time."
    predicted, actual = held.predicted[:, 0], held.actual[:, 0]
    if level := held.model.loss.quantile:
        below = percent(held.mean(actual <= predicted), 1)
        return f"had {below} of the actual values at or under its own, and aims for {percent(level, 1)}."
    if held.task == "log-link regression":
        exposure = 1.0 if held.data.exposure is None else held.data.exposure.numpy()
        totals = [float(np.sum(side * exposure)) for side in (predicted, actual)]
        own, truth = (number(total, spread=held.spread * len(held) ** 0.5) for total in totals)
        miss = number(float(np.mean(((predicted - actual) * exposure) ** 2)) ** 0.5)
        return f"predicted a total of {own} against an actual {truth}, and missed a row by about {miss}."
    half, most = np.quantile(
        np.abs(predicted - actual), [0.5, 0.9], weights=held.weight, method="inverted_cdf"
    )
    return (
        f"missed by about {number(held.mean((predicted - actual) ** 2) ** 0.5)} (root mean square). "
        f"Half of its misses were within {number(half)}, and nine in ten within {number(most)}."
    )


def _against(held: Outcomes, booster: Tensor) -> str:
    """A paired comparison with the booster, which is far more powerful than comparing two standard errors."""
    if held.task == "survival":
        (own, pairs), (other, _) = (concordant_pairs(raw, held.data.y) for raw in (held.raw, booster))
        gain = float((own - other).sum() / pairs.sum())
        se = standard_error(2 * (own - other - gain * pairs) / pairs.sum(), held.data)
    else:
        gain, se = held.model.loss.score(held.raw, booster, held.data)
    start = "By log loss it" if held.task == "classification" else "It"
    if not abs(gain) > 1e-4:
        return f"{start} is level with plain gradient boosting."
    margin = "by more than chance" if abs(gain) > 2 * se else "by a margin that could be chance"
    return f"{start} {'beats' if gain > 0 else 'trails'} plain gradient boosting, {margin}."


def _targets(held: Outcomes) -> list[tuple[str, float, float]]:
    if not held.several:
        return []
    guesses = (held.predicted, held.baseline.numpy())
    own, trivial = (np.average((each - held.actual) ** 2, 0, held.weight) ** 0.5 for each in guesses)
    return list(zip(map(cell, held.model.target_names), own.tolist(), trivial.tolist(), strict=True))


def _from_ledger(model: Model, doubts: list[str]) -> Verdict:
    errors = {line.kernel: line.error for line in model.ledger if not line.note.startswith("stopped")}
    name = model.loss.measure
    own = model.ledger[-1].error
    tiles = [Tile("This model", own, number(own), name)]
    if (booster := errors.get(_booster(model))) is not None:
        tiles.append(Tile("Plain booster", booster, number(booster), name))
    # A score is the share of the baseline's loss that was removed, so that loss can be read back.
    left, task = 1 - model.ledger[-1].query, model.loss.task
    if task != "survival" and len(model.target_names) == 1 and left > 1e-9:
        trivial = own / (left**0.5 if task == "regression" else left)
        tiles.append(Tile("Ignoring every column", trivial, number(trivial), name))
    sentence = f"On rows that it never saw, the model's {name} was {number(own)}."
    return Verdict([sentence, *_context(model)], [*tiles, _last_tile(model, None)], [], doubts)
