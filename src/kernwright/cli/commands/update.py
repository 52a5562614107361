"""`kernwright update`: a saved model with more rows."""

from pathlib import Path
from typing import Annotated

import kernwright as kw
from kernwright.cli.options.groups import Json, ModelArgument, Source, file_option
from kernwright.cli.options.truth import Truth
from kernwright.cli.output.files import check_output
from kernwright.cli.output.summary import legend
from kernwright.cli.output.terminal import number, print_json, say, working


def update(
    model: ModelArgument,
    truth: Truth,
    source: Source,
    out: Annotated[Path, file_option("Where to save the new model.")],
    as_json: Json = False,
) -> None:
    """Score a model on new labelled rows, and then add them to it. Its kernels stay as they are."""
    check_output(out, model, source.table)
    table, fitted = source.read(), kw.load(model)
    X, y, weights = truth.rows_of(table, fitted)
    if (
        training := fitted.model_.training
    ) is not None:  # Witnesses go on counting from the first file's rows.
        X.index = y.index = X.index + training.table_rows
    with working():
        taught = fitted.with_rows(X, y, weights)
    taught.save(out)
    found, measures = taught.update_, legend(taught)
    if as_json:
        print_json(found | {"model": out})
        return
    expected = taught.ledger_.loc["fused"]
    say(f"Added {found['rows']:,} rows, and saved the model as {out}.", "bold")
    say(
        f"Before they joined, its {measures['error']} on them was {number(found['error'])}; "
        f"the ledger expects {number(expected['error'])}."
    )
