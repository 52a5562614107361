"""Tables with text, and a large sparse matrix.

    python benchmarks/text.py --data FOLDER/text [tables] [sparse]
    python benchmarks/text.py --data FOLDER/text meaning    # needs the extra [text], and downloads a model

The split is the suite's, with at most 3,000 test rows. The peers' errors are read from baselines.json.
"""

from argparse import Namespace
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import peers
import protocol
from accuracy import ours
from protocol import Split
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import train_test_split

import kernwright as kw

once = partial(protocol.once, "text")
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ROWS, COLUMNS = 20_000, 100_000


def on_tables(given: Namespace) -> None:
    lines = {}
    for name in given.tables or protocol.baselines(given.data):
        table = protocol.split(given.data, name, given.permutation, test_cap=3_000)
        texts = protocol.manifest(given.data)[name]["text_columns"]
        bare = replace(table, X=table.X.drop(columns=texts), X_test=table.X_test.drop(columns=texts))
        key = f"{name} {given.permutation}"
        found, without = once(key, partial(ours, table)), once(f"{key} bare", partial(ours, bare))
        lines[name] = {"error": found["error"], **protocol.baselines(given.data)[name]}
        lines[name]["time ÷ ours without the text"] = found["seconds"] / without["seconds"]
    frame = pd.DataFrame(lines).T.drop(columns="prototype")
    frame["÷ the better peer"] = frame["error"] / frame[["skrub", "catboost"]].min(axis=1)
    print(frame.to_string(float_format="{:.4g}".format))
    print(f"Geometric mean: {protocol.geometric_mean(frame['÷ the better peer']):.3f}")


def on_meaning(given: Namespace) -> None:
    kernels: list[Any] = ["in_context", "leaf", "words"]
    for name in given.tables or protocol.baselines(given.data):
        table = protocol.split(given.data, name, test_cap=3_000)
        plain = once(f"{name} listed", partial(ours, table, None, kernels))
        found = once(f"{name} meaning", partial(ours, table, None, [*kernels, kw.kernels.Embedding(MODEL)]))
        ratios = [found[key] / plain[key] for key in ("error", "seconds")]
        print(f"{name}: {found['error']:.4g}, {ratios[0]:.3f} of that without, in {ratios[1]:.1f}× the time")


def sparse_table(folder: Any) -> Split:
    """The reviews' runs of one to three words. Titles serve as further rows, to reach 20,000."""
    frame, entry = protocol.load(folder, "clothing_reviews")
    train, test = train_test_split(frame, test_size=3_000, random_state=0)
    texts = pd.concat([train["Review Text"], train["Title"]]).dropna()[:ROWS]
    words = TfidfVectorizer(ngram_range=(1, 3), max_features=COLUMNS).fit(texts)
    y = pd.Series(pd.factorize(frame[entry["target"]], sort=True)[0], frame.index)
    X, X_test = words.transform(texts), words.transform(test["Review Text"].fillna(""))
    return Split("sparse", "binary", X, y[texts.index].to_numpy(), X_test, y[test.index].to_numpy())


def on_matrix(folder: Any, model: Any) -> dict[str, float]:
    table = sparse_table(folder)
    with protocol.measured() as cost:
        predicted = table.predict(model.fit(table.X, table.y))
    accuracy = float(np.mean(predicted.argmax(1) == table.y_test))
    return {"rows": table.X.shape[0], "error": table.error(predicted), "accuracy": accuracy, **cost}


def on_sparse(given: Namespace) -> None:
    models = {"kernwright": kw.KernelClassifier(), "logistic": LogisticRegressionCV(scoring="neg_log_loss")}
    for name, model in models.items():
        print(name, once(f"sparse {name}", partial(peers.apart, on_matrix, given.data, model)))


PARTS = {"tables": on_tables, "sparse": on_sparse, "meaning": on_meaning}


def main() -> None:
    parser = protocol.parser(__doc__)
    parser.add_argument("parts", nargs="*", default=["tables", "sparse"])
    parser.add_argument("--permutation", type=int, default=0, help="the peers' errors are for 0 alone")
    given = parser.parse_args()
    for part in given.parts:
        PARTS[part](given)


if __name__ == "__main__":
    main()
