"""Intervals, sets, abstention, suspect labels and the time to explain a row, against their peers.

    python benchmarks/evidence.py --data FOLDER [--work NAME...] [--tables NAME...]

`flips` fits CatBoost five times a table, so unless tables are named it takes the five binary tables with the
fewest columns and the multiclass table with the fewest rows. `speed` takes the first table of each task.
"""

import timeit
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import peers
import protocol
from protocol import Split, once
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

COVERAGE, FLIPPED, PROBED = 0.9, 0.05, 2_000


def coverage(table: Split) -> dict[str, float]:
    """The share of test rows whose target is in its interval or set, and their mean size."""
    model, y = protocol.fitted(table), table.y_test
    if table.task == "regression":
        low, high = model.predict_interval(table.X_test, COVERAGE).T
        covered, size = (low <= y) & (y <= high), high - low
    else:
        sets = model.predict_set(table.X_test, COVERAGE)
        covered, size = sets[np.arange(len(y)), y], sets.sum(1)
    held_out = len(model.model_.training.held_out.rows)
    return {"coverage": covered.mean(), "size": size.mean(), "test_rows": len(y), "held_out_rows": held_out}


def catboost_width(table: Split) -> dict[str, float]:
    """Split conformal: CatBoost fits four fifths of the training rows, and the last fifth sets one width."""
    cut = int(0.8 * len(table.y))
    model = peers.fit_catboost(table.task, table.X[:cut], table.y[:cut], 1)

    def misses(X: pd.DataFrame, y: np.ndarray) -> np.ndarray:
        return np.abs(y - model.predict(peers.for_catboost(X)[0], thread_count=1))

    held = np.sort(misses(table.X[cut:], table.y[cut:]))
    reach = held[int(np.ceil((len(held) + 1) * COVERAGE)) - 1]
    return {"size": 2 * reach, "coverage": (misses(table.X_test, table.y_test) <= reach).mean()}


def abstention(table: Split) -> dict[str, Any]:
    """Abstention on ordinary rows and with the weightiest number × 1,000; the AUC on shuffled rows."""
    model, X, rng = protocol.fitted(table), table.X_test[:PROBED], np.random.default_rng(0)
    figures: dict[str, Any] = {"ordinary": model.abstain(X).mean()}
    ranked = X.columns[np.argsort(-model.feature_importances_)]
    if name := next((c for c in ranked if peers.is_number(X[c]) and table.X[c].nunique() > 2), None):
        flagged = model.abstain(X.assign(**{name: X[name].astype(float) * 1000}))
        changed = (X[name].astype(float).abs() > 0).to_numpy()  # A zero or a gap stays what it was.
        figures |= {"column": name, "scaled": flagged[changed].mean(), "scaled_all": flagged.mean()}
    apart = pd.DataFrame({c: X[c].iloc[rng.permutation(len(X))].reset_index(drop=True) for c in X})
    both, shuffled = pd.concat([X, apart], ignore_index=True), np.arange(2 * len(X)) >= len(X)
    plain = pd.get_dummies(pd.concat([table.X, both], ignore_index=True), dtype=float).astype(float)
    plain = plain.fillna(plain[: len(table.X)].median()).to_numpy()
    forest = IsolationForest(random_state=0).fit(plain[: len(table.X)])
    return figures | {
        "auc": roc_auc_score(shuffled, -model.familiarity(both)),
        "forest_auc": roc_auc_score(shuffled, -forest.score_samples(plain[len(table.X) :])),
    }


def with_flips(table: Split) -> tuple[Split, np.ndarray]:
    """The table with a twentieth of its training labels moved to another class, and which rows those are."""
    rng, y, classes = np.random.default_rng(0), table.y.copy(), table.y.max() + 1
    rows = rng.choice(len(y), round(FLIPPED * len(y)), replace=False)
    y[rows] = (y[rows] + rng.integers(1, classes, len(rows))) % classes
    return replace(table, y=y), rows


def flips(table: Split) -> dict[str, float]:
    """The share of flipped labels among as many of our suspects."""
    table, rows = with_flips(table)
    suspects = table.estimator().fit(table.X, table.y).suspect_labels(len(rows))
    return {"found": suspects.index.isin(rows).mean()}


def catboost_flips(table: Split) -> dict[str, float]:
    """The same, ranking by CatBoost's loss out of five folds."""
    table, rows = with_flips(table)
    chance = np.empty(len(table.y))
    for fit, held in StratifiedKFold(5, shuffle=True, random_state=0).split(table.X, table.y):
        model = peers.fit_catboost(table.task, table.X.iloc[fit], table.y[fit], 1)
        predicted = model.predict_proba(peers.for_catboost(table.X.iloc[held])[0], thread_count=1)
        chance[held] = predicted[np.arange(len(held)), table.y[held]]
    return {"found": np.isin(chance.argsort()[: len(rows)], rows).mean()}


def speed(table: Split) -> dict[str, float]:
    """The median milliseconds to predict and to explain one row, once each has run."""
    model, row = protocol.fitted(table), table.X_test[:1]
    calls = {"predict_ms": model.predict, "explain_ms": model.explain}
    return {
        k: 1e3 * np.median(timeit.repeat(partial(f, row), number=1, repeat=41)[1:]) for k, f in calls.items()
    }


def chosen(folder: Path, work: str, named: list[str] | None) -> list[str]:
    """The tables of one piece of work."""
    entries = pd.DataFrame(protocol.manifest(folder)).T.loc[sorted(named or protocol.baselines(folder))]
    if work == "width":
        entries = entries[entries.task == "regression"]
    elif work == "flips" and named:
        entries = entries[entries.task != "regression"]
    elif work == "flips":
        binary = entries[entries.task == "binary"].sort_values("features", kind="stable")
        entries = pd.concat([binary[:5], entries[entries.task == "multiclass"].sort_values("rows")[:1]])
    elif work == "speed" and not named:
        entries = entries.drop_duplicates("task")
    return list(entries.index)


def summary(work: str, found: pd.DataFrame) -> str:
    """The figures that the targets are stated in."""
    if work == "coverage":
        error = np.sqrt(COVERAGE * (1 - COVERAGE) * (1 / found.test_rows + 1 / found.held_out_rows))
        plain = np.sqrt(COVERAGE * (1 - COVERAGE) / found.test_rows)
        low, lower = (list(found.index[found.coverage < COVERAGE - 3 * se]) for se in (plain, error))
        return (
            f"mean {found.coverage.mean():.3f}, least {found.coverage.min():.3f}; 3 standard errors under: "
            f"{low} counting the test rows alone, {lower} counting the held-out rows too"
        )
    if work == "width":
        return f"median width / CatBoost's {(found['size'] / found.catboost_size).median():.3f}"
    if work == "abstention":
        return (
            f"ordinary: mean {found.ordinary.mean():.2%}, most {found.ordinary.max():.2%}; "
            f"x 1,000: mean {found.scaled.mean():.2%}, least {found.scaled.min():.2%}, "
            f"with unchanged rows {found.scaled_all.mean():.2%}; "
            f"AUC {found.auc.mean():.3f} against {found.forest_auc.mean():.3f}, "
            f"above on {(found.auc > found.forest_auc).sum()} of {len(found)}"
        )
    if work == "flips":
        return f"found {found.found.mean():.3f} against CatBoost's {found.catboost_found.mean():.3f}"
    return f"explain / predict at most {(found.explain_ms / found.predict_ms).max():.1f}"


WORK = {
    "coverage": (coverage, None),
    "width": (coverage, catboost_width),
    "abstention": (abstention, None),
    "flips": (flips, catboost_flips),
    "speed": (speed, None),
}


def main() -> None:
    parser = protocol.parser(__doc__)
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--peers-only", action="store_true", help="only run CatBoost, and keep its results")
    options = parser.parse_args()
    split = cache(partial(protocol.split, options.data))

    def result(log: str, measure: Any, name: str) -> dict[str, Any]:
        return once(log, f"{measure.__name__} {name}", lambda: measure(split(name)))

    for work in options.work:
        ours, theirs = WORK[work]
        lines = {}
        for name in chosen(options.data, work, options.tables):
            peer = result("evidence-peers", theirs, name) if theirs else {}
            own = {} if options.peers_only else result("evidence", ours, name)
            lines[name] = own | {f"catboost_{key}": value for key, value in peer.items()}
        found = pd.DataFrame.from_dict(lines, orient="index")
        print(found.to_string(float_format="{:.4g}".format), flush=True)
        if len(found) and not options.peers_only:
            print(f"{work}: {summary(work, found)}\n", flush=True)


if __name__ == "__main__":
    main()
