"""False alarms and planted shifts found: `model.drift` against a Kolmogorov-Smirnov test of each column.

    python benchmarks/drift.py --data FOLDER [--tables NAME ...] [--no-rows]

Each table's model is fitted on 1,000 rows, and batches of 500 are drawn from the others. The peer takes the
smallest of its columns' p-values (χ² for a category). Its cut is set on the undrifted batches themselves, to
give as many false alarms as ours did, and no fewer than 5%. Finished tables are kept, so a run can resume.
"""

import json

import numpy as np
import pandas as pd
import protocol
from scipy import stats
from sklearn.model_selection import ShuffleSplit

import kernwright as kw

TRAIN, BATCH, QUIET, SHIFTED = 1_000, 500, 20, 5
KINDS = ("column", "subgroup", "link", "outliers")


def ranks(column):
    """A number's rank, or whether a category is its commonest level, standardized."""
    numeric = pd.api.types.is_numeric_dtype(column)
    values = column.rank() if numeric else (column == column.mode()[0]).astype(float)
    return ((values - values.mean()) / (values.std() or 1)).fillna(0).to_numpy()


def draw(pool, generator):
    return pool.iloc[generator.choice(len(pool), BATCH, replace=False)].reset_index(drop=True)


def planted(kind, pool, leading, generator):
    """A batch with a shift that involves the model's `leading` columns, or None if none suits."""
    if kind == "outliers":  # The leading column of many numbers is 100 times too large in 10 of 200 rows.
        batch, numbers = draw(pool, generator)[:200], pool[leading].select_dtypes("number")
        name = (numbers.nunique() > 10).idxmax() if numbers.shape[1] else None
        return batch.assign(**{name: batch[name] * np.where(batch.index < 10, 100.0, 1)}) if name else None
    first, second = generator.choice(leading[:3], 2, replace=False)
    if kind == "column":  # An eighth of the rows get a value from the column's upper half.
        batch, rows = draw(pool, generator), np.arange(BATCH // 8)
        score = ranks(pool[first])
        batch.loc[rows, first] = generator.choice(pool[first][score > 0].to_numpy(), len(rows))
        return batch
    if kind == "subgroup":  # Rows that are high in one leading column and in any other are 70% likelier.
        other = generator.choice(pool.columns.drop(first))
        odds = np.where((ranks(pool[first]) > 0) & (ranks(pool[other]) > 0), 1.7, 1.0)
        keys = generator.exponential(size=len(pool)) / odds
        return pool.iloc[keys.argsort()[:BATCH]].reset_index(drop=True)
    # Half of the rows trade one column's values, to follow another column. No column alone changes.
    batch = draw(pool, generator)
    half, sign = batch[: BATCH // 2], -np.sign(ranks(pool[first]) @ ranks(pool[second])) or 1
    order = (sign * ranks(half[first]) + 2 * generator.normal(size=len(half))).argsort()
    batch.loc[order, second] = half[second].to_numpy()[ranks(half[second]).argsort()]
    return batch


def peer(train, batch):
    """The smallest p-value, times the number of columns."""
    found = []
    for name in train:
        old, new = train[name].dropna(), batch[name].dropna()
        if not len(old) or not len(new):
            continue
        if pd.api.types.is_numeric_dtype(old):
            found.append(stats.ks_2samp(old.astype(float), new.astype(float), method="asymp").pvalue)
        else:
            counts = pd.concat([side.astype(str).value_counts() for side in (old, new)], axis=1).fillna(0)
            found.append(stats.chi2_contingency(counts).pvalue)
    return min(found) * len(found)


def measure(frame, entry, keep_rows):
    frame = frame.dropna(subset=entry["target"])
    frame = frame.sample(min(len(frame), 20_000), random_state=1).reset_index(drop=True)
    X, y = frame.drop(columns=entry["target"]), frame[entry["target"]]
    kind = kw.KernelRegressor if entry["task"] == "regression" else kw.KernelClassifier
    model = kind(cv=ShuffleSplit(1, test_size=0.2, random_state=0), keep_rows=keep_rows).fit(
        X[:TRAIN], y[:TRAIN]
    )
    pool, generator = X[TRAIN:], np.random.default_rng(0)
    leading = X.columns[np.argsort(-model.feature_importances_)]
    batches = {"none": [draw(pool, generator) for _ in range(QUIET)]}
    batches |= {kind: [planted(kind, pool, leading, generator) for _ in range(SHIFTED)] for kind in KINDS}
    return {
        kind: [[model.drift(batch).p_value, peer(X[:TRAIN], batch)] for batch in own if batch is not None]
        for kind, own in batches.items()
    }


def main():
    parser = protocol.parser(__doc__)
    parser.add_argument("--no-rows", action="store_true", help="Fit with keep_rows=False.")
    options = parser.parse_args()
    path = protocol.RESULTS / f"drift{'_no_rows' if options.no_rows else ''}.json"
    path.parent.mkdir(exist_ok=True)
    results = json.loads(path.read_text()) if path.exists() else {}
    for name in options.tables or protocol.baselines(options.data):
        if name not in results and protocol.manifest(options.data)[name]["rows"] >= TRAIN + 4 * BATCH:
            results[name] = measure(*protocol.load(options.data, name), not options.no_rows)
            path.write_text(json.dumps(results))
    for name, own in results.items():
        print(
            f"{name:16}",
            *(f"{kind} {(np.array(p)[:, 0] <= 0.05).mean():4.0%}" for kind, p in own.items() if p),
        )
    found = {kind: np.array([p for own in results.values() for p in own[kind]]) for kind in ("none", *KINDS)}
    cut = np.quantile(found["none"][:, 1], max(0.05, (found["none"][:, 0] <= 0.05).mean()))
    rates = {kind: (p <= [0.05, cut]).mean(0) for kind, p in found.items()}
    print(f"\nShare of batches flagged, over {len(results)} tables")
    print(pd.DataFrame(rates, ["kernwright", "Kolmogorov-Smirnov"]).round(3))


if __name__ == "__main__":
    main()
