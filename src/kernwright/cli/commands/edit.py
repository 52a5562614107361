"""`kernwright update` and `compress`: a new model from a saved one."""

from pathlib import Path
from typing import Annotated

import typer

import kernwright as kw
from kernwright.cli.options.groups import Force, Json, ModelArgument, Source, file_option
from kernwright.cli.options.saved import Truth, tabular
from kernwright.cli.output.files import MODEL, check_output
from kernwright.cli.output.summary import legend, print_ledger, say_saved
from kernwright.cli.output.terminal import number, print_json, say, working


def update(
    model: ModelArgument,
    truth: Truth,
    source: Source,
    out: Annotated[Path, file_option("Where to save the new model.")],
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Score a model on new labelled rows, and then add them to it. Its kernels stay as they are."""
    check_output(out, MODEL, force, model, source.table)
    table, fitted = source.read(), kw.load(model)
    X, y, weights = truth.rows_of(table, fitted)
    if training := fitted.model_.training:  # Witnesses go on counting from the first file's rows.
        X.index = y.index = X.index + training.table_rows
    with working():
        updated = fitted.with_rows(X, y, weights)
    updated.save(out)
    found, measures = updated.update_, legend(updated)
    if as_json:
        print_json(found | {"model": out}, table.names)
        return
    expected = updated.ledger_.loc["fused"]
    say(f"Added {found['rows']:,} rows.", "bold")
    say(
        f"Before they joined, its {measures['error']} on them was {number(found['error'])}; "
        f"the ledger expects {number(expected['error'])}."
    )
    say_saved(updated, out)


def compress(
    model: ModelArgument,
    out: Annotated[Path, file_option("Where to save the small model.")],
    n_centers: Annotated[int, typer.Option(metavar="N", min=1, help="How many centers to learn.")] = 256,
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Replace a model's training rows by a few learned centers, and score the result afresh."""
    check_output(out, MODEL, force, model)
    fitted = tabular(
        kw.load(model), "compress", "Its forecasts need the history, so it cannot drop its rows."
    )
    with working():
        small = fitted.compress(n_centers)
    small.save(out)
    ledger, before = small.ledger_.to_dict("index"), fitted.ledger_.loc["fused", "query"]
    if as_json:
        print_json({"ledger": ledger, "query_before": before, "model": out})
        return
    print_ledger(ledger, legend(small), error=len(small.target_names_) == 1)
    say(f"Before compression the query score was {before:.3f}.")
    say_saved(small, out)
