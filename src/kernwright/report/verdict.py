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
from kernwright.report.formats import BLANK, cell, clip, number, percent
from kernwright.report.outcomes import Outcomes, target_of
from kernwright.report.page import render
from kernwright.report.privacy import anonymized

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


class Verdict:
    """What a reader needs first: from the held-out rows, or from the ledger if the model has none."""

    def __init__(self, model: Model, held: Outcomes | None) -> None:
        fused, chance = model.ledger[-1], 0.5 if model.loss.censored else 0.0
        self.doubts = []  # Warnings that the scores themselves give.
        if not fused.query - chance > 2 * np.nan_to_num(fused.query_se):
            self.doubts.append("On held-out rows the model is not clearly better than ignoring every column.")
        if held is not None and len(held) < 100:
            self.doubts.append(f"Only {len(held)} rows were held out, so every figure here is rough.")
        opening, tiles = _from_ledger(model) if held is None else _from_rows(held)
        context = kinds_sentence(model), against_naive(model.ledger, model.loss.measure)
        self.sentences = [*opening, *filter(None, context)]
        self.tiles = [*tiles, _last_tile(model, held)]
        self.targets = []  # With several: each one's name, RMSE and baseline RMSE.
        if held is not None and held.several:
            own, trivial = (held.squared_errors(raw) ** 0.5 for raw in (held.raw, held.baseline))
            self.targets = list(zip(map(cell, model.target_names), own, trivial, strict=True))


def notebook_view(model: Model, kind: str, sentence: str = "") -> str:
    """The verdict, or a `sentence` in its place, and the ledger as HTML, without scripts or rows."""
    model = anonymized(model)
    if sentence:
        verdict: object = {"sentences": [sentence], "doubts": []}
    else:
        verdict = Verdict(model, Outcomes(model) if model.has_held_out else None)
    return render("notebook.html", kind=kind, model=model, target=target_of(model), verdict=verdict)


def _from_rows(held: Outcomes) -> tuple[list[str], list[Tile]]:
    members = held.model.kept.held_out.members
    booster = members.get(_booster(held.model))
    rivals = {"This model": held.raw, "Plain booster": booster}
    if NAIVE in members:
        rivals["Same as a season ago"] = members[NAIVE]
    else:
        rivals[_BASELINES.get(held.task, "Always the average")] = held.baseline
    sentences = [clip(_opening(held), _LONGEST), *([] if booster is None else [_against(held, booster)])]
    return sentences, [_tile(held, label, raw) for label, raw in rivals.items()]


def _from_ledger(model: Model) -> tuple[list[str], list[Tile]]:
    fused, measure, task = model.ledger[-1], model.loss.measure, model.loss.task
    errors = {"This model": fused.error}
    for line in model.ledger:
        if line.kernel == _booster(model) and not line.note.startswith("stopped"):
            errors["Plain booster"] = line.error
    # A score is the share of the baseline's loss that was removed, so that loss can be read back.
    left = 1 - fused.query
    if task != "survival" and len(model.target_names) == 1 and left > 1e-9:
        errors["Ignoring every column"] = fused.error / (left**0.5 if task == "regression" else left)
    sentence = f"On rows that it never saw, the model's {measure} was {number(fused.error)}."
    return [sentence], [Tile(label, error, number(error), measure) for label, error in errors.items()]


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
        return Tile("Events observed", events, f"{events:,.0f}", "the other rows were censored")
    label = {"regression": "Variance explained", "survival": "Concordance"}.get(task)
    removed = f"{model.loss.measure[0].upper()}{model.loss.measure[1:]} removed"
    doubt = f"± {percent(fused.query_se, 1)}, one standard error" if fused.query_se > 0 else ""
    return Tile(label or removed, fused.query, percent(fused.query, 1), doubt)


def _opening(held: Outcomes) -> str:
    if held.task == "classification":
        return headline.of_classes(held.model)
    if held.several:
        return headline.of_numbers(held.model)
    return f"On {len(held.rows.unique()):,} rows that it never saw, the model {_expectation(held)}"


def _expectation(held: Outcomes) -> str:
    if held.task == "survival":
        return f"told which of two would have the event first {percent(1 - held.overall, 1)} of the time."
    predicted, actual = held.predicted[:, 0], held.actual[:, 0]
    if level := held.model.loss.quantile:
        below = percent(held.mean(actual <= predicted), 1)
        return f"had {below} of the actual values at or under its own, and aims for {percent(level, 1)}."
    if held.task == "log-link regression":
        exposure = held.data.exposures().numpy()[:, 0]
        totals = [float(np.sum(side * exposure)) for side in (predicted, actual)]
        own, truth = (number(total, spread=held.spread * len(held) ** 0.5) for total in totals)
        miss = number(float(np.mean(((predicted - actual) * exposure) ** 2)) ** 0.5)
        return f"predicted a total of {own} against an actual {truth}, and missed a row by about {miss}."
    misses = np.abs(predicted - actual)
    half, most = np.quantile(misses, [0.5, 0.9], weights=held.weight, method="inverted_cdf")
    return (
        f"missed by about {number(held.mean(misses**2) ** 0.5)} (root mean square). "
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
