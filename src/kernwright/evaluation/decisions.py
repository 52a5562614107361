"""From probabilities to decisions: what each threshold does, which to take, and how good the result is."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, precision_recall_fscore_support, roc_curve
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.fit.threshold import check_decision, held_out_chances, held_out_decisions
from kernwright.model import Model
from kernwright.model.outputs import output_names, positive_class

_FINE = (0.001, 0.002, 0.005)  # A very rare class is decided below one in a hundred.
_MISTAKES = {"false_alarm": 0, "miss": 1, "false_positive": 0, "false_negative": 1}
_TOP = 0.1


def read_costs(costs: Any) -> tuple[float, float]:
    """The cost of a false alarm and that of a miss, from a pair or a dict."""
    if isinstance(costs, Mapping):
        named = {_MISTAKES.get(name): cost for name, cost in costs.items()}
        pair = [named.get(0), named.get(1)] if len(costs) == 2 else []
    else:
        pair = list(costs) if pd.api.types.is_list_like(costs) else []
    if len(pair) != 2 or not all(isinstance(cost, Real) and 0 < float(cost) < np.inf for cost in pair):
        raise InputError(
            "costs must be two numbers above 0, for a false alarm and for a miss, such as "
            f"{{'false_alarm': 1, 'miss': 5}} or (1, 5); not {costs!r}."
        )
    return float(pair[0]), float(pair[1])  # type: ignore[arg-type]


def cheapest_threshold(costs: Any) -> float:
    """The probability from which flagging a row costs less than leaving it. No label chooses it."""
    false_alarm, miss = read_costs(costs)
    return false_alarm / (false_alarm + miss)


def thresholds(model: Model, costs: Any = None) -> pd.DataFrame:
    """What each threshold does to the held-out rows. See `KernelClassifier.thresholds`."""
    own = 0.5 if model.threshold is None else model.threshold
    check_decision(0.5, None, output_names(model))
    prices = read_costs((1, 1) if costs is None else costs)
    usual = [*_FINE, *np.arange(1, 100) / 100, *1 - np.array(_FINE)]
    positive, chances, weight = held_out_chances(model)
    present, total, lines = weight @ positive, weight.sum(), {}
    for cut in np.unique([*usual, own, cheapest_threshold(prices)]):
        flagged = chances >= cut
        if model.tuned_for and cut == own:  # These rows chose that threshold, so its line is cross-fitted.
            flagged = held_out_decisions(model).numpy() == positive_class(model)
        caught, alarms = weight @ (flagged & positive), weight @ (flagged & ~positive)
        lines[cut] = {"caught": caught, "false_alarms": alarms, "misses": present - caught}
    table = pd.DataFrame.from_dict(lines, "index").rename_axis("threshold")
    caught, alarms, misses = (table[name] for name in table.columns)
    table.insert(0, "flagged", (caught + alarms) / total)
    table["precision"] = caught / (caught + alarms)
    table["recall"] = caught / present
    table["f1"] = 2 * caught / (present + caught + alarms)
    table["accuracy"] = 1 - (alarms + misses) / total
    table["cost"] = (prices[0] * alarms + prices[1] * misses) / total
    table.attrs["rows"] = len(model.kept.held_out.rows.unique())
    return table


def decision_measures(model: Model, raw: Tensor, rows: Data, decisions: Tensor) -> dict[str, float]:
    """The figures of the `decisions` (n,): for the class of interest among two, or the mean over more."""
    actual, given = rows.y.argmax(1).numpy(), decisions.numpy()
    chances, weight = raw.softmax(1).numpy(), rows.weights().numpy()
    two = chances.shape[1] == 2
    judged = [positive_class(model)] if two else np.unique(actual)
    precision, recall, f1, _ = precision_recall_fscore_support(
        actual, given, labels=judged, average="macro", sample_weight=weight, zero_division=0
    )
    accuracy = np.average(actual == given, weights=weight)
    figures = {"accuracy": accuracy, "precision": precision, "recall": recall, "f1": f1}
    if two:
        figures["threshold"] = 0.5 if model.threshold is None else model.threshold
        figures["flagged"] = np.average(given == judged[0], weights=weight)
    if len(np.unique(actual)) > 1:
        ranked = [_ranking(actual == at, chances[:, at], weight) for at in judged]
        figures["pr_auc"], figures["lift"] = np.mean(ranked, axis=0)
    return {name: float(value) for name, value in figures.items()}


def _ranking(positive: np.ndarray, chances: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """Average precision, and how many times its usual share the class has among the top tenth of rows."""
    false, true, _ = roc_curve(positive, chances, sample_weight=weight)
    share = np.average(positive, weights=weight)
    lift = np.interp(_TOP, share * true + (1 - share) * false, true) / _TOP
    return average_precision_score(positive, chances, sample_weight=weight), lift
