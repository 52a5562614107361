"""What to expect of a model, in plain words, from the rows that it never saw."""

from typing import Any

from kernwright.evaluation.measures import measures
from kernwright.fit.threshold import held_out_decisions
from kernwright.model import Model
from kernwright.model.ledger import against_naive, size_of
from kernwright.model.outputs import positive_class
from kernwright.model.variants import kinds_sentence

_START = "On rows it never saw,"
_RARE = 1 / 3  # Below this share of a class, accuracy says little.
_MOST_TARGETS = 5


def held_out_scores(model: Model) -> dict[str, Any] | None:
    """A model's figures on its held-out rows, as `evaluate` names them. None if it keeps none."""
    if not model.has_held_out:
        return None
    decisions = None if model.classes is None else held_out_decisions(model)
    return measures(model, model.kept.held_out.raw, model.kept.query, decisions)


def expected_error(model: Model) -> str:
    """The error to expect, and the kind of row that it is for."""
    if model.loss.censored:
        first, right = (
            f"which meets {model.target_names[1]} first",
            f"{model.ledger[-1].query:.1%} of the time",
        )
        error = f"Of two rows it never saw, the model tells {first} {right} (a coin toss: 50%)."
    else:
        error = of_numbers(model) if model.classes is None else of_classes(model)
    return f"{error} {kinds_sentence(model)}".strip()


def of_numbers(model: Model) -> str:
    """A regression's error. Several targets have several units, so each has its own."""
    fused, names = model.ledger[-1], model.target_names
    if len(names) == 1:
        verdict = model.loss.verdict(names[0], size_of(fused.error), fused.query)
        return f"{_START} {verdict} {against_naive(model.ledger, model.loss.measure)}".strip()
    explains = f"explains {max(fused.query, 0):.1%} of the variance of its {len(names):,} targets, on average"
    if (scores := held_out_scores(model)) is None or len(names) > _MOST_TARGETS:
        return f"{_START} the model {explains}."
    misses = [f"{name} by about {size_of(it['rmse'])}" for name, it in scores["targets"].items()]
    each = f"{', '.join(misses[:-1])} and {misses[-1]}"
    return f"{_START} the model misses {each} (root mean square), and {explains}."


def of_classes(model: Model) -> str:
    """With a rare class or a threshold, what the model catches; otherwise how often it is right."""
    loss = f"a log loss of {model.ledger[-1].error:.3g}"
    if (scores := held_out_scores(model)) is None:
        return f"{_START} the model has {loss}."
    shares, name = model.kept.query.mean(), model.target_names[0]
    two = len(shares) == 2
    right = f"right {scores['accuracy']:.1%} of the time"
    ranks = f"an area under the ROC curve of {scores['auc']:.3f} and " if two and "auc" in scores else ""
    if not two or not shares.all() or (model.threshold is None and shares.min() >= _RARE):
        trivial = f"always giving the commonest class: {float(shares.max()):.1%}"
        return f"{_START} the model gets {name} {right} ({trivial}), with {ranks}{loss}."
    assert model.classes is not None
    label, share = model.classes[positive_class(model)], float(shares[positive_class(model)])
    catch = (
        f"catches {scores['recall']:.1%} of the rows where {name} is {label}, and is right about "
        f"{scores['precision']:.1%} of those that it flags (flagging at random: {share:.1%})"
        if scores["flagged"]
        else f"flags no row as {name} = {label} at a threshold of {scores['threshold']:.3g}"
    )
    return f"{_START} the model {catch}. It is {right}, with {ranks}{loss}."
