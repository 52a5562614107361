"""`kernwright update` and `compress`: a new model from a saved one."""

from pathlib import Path

import kernwright as kw
from kernwright.cli.options.groups import FORCE, JSON, ModelArgument, Options, Source, option
from kernwright.cli.options.saved import Truth, tabular
from kernwright.cli.output.files import MODEL, check_output
from kernwright.cli.output.summary import legend, print_ledger, say_saved
from kernwright.cli.output.terminal import number, print_json, say, working


class NewModel(Options):
    out: Path = option("FILE", "Where to save the new model.", ...)
    as_json: bool = JSON
    force: bool = FORCE


def update(model: ModelArgument, truth: Truth, source: Source, new: NewModel) -> None:
    """Score a model on new labelled rows, and then add them to it. Its kernels stay as they are."""
    check_output(new.out, MODEL, new.force, model, source.table)
    table, fitted = source.read(), kw.load(model)
    X, y, weights = truth.rows_of(table, fitted)
    if training := fitted.model_.training:  # Witnesses go on counting from the first file's rows.
        X.index = y.index = X.index + training.table_rows
    with working():
        updated = fitted.with_rows(X, y, weights)
    updated.save(new.out)
    if new.as_json:
        print_json(updated.update_ | {"model": new.out}, table.names)
        return
    found, measure = updated.update_, legend(updated)["error"]
    met, expected = number(found["error"]), number(updated.ledger_.loc["fused", "error"])
    say(f"Added {found['rows']:,} rows.", "bold")
    say(f"Before they joined, its {measure} on them was {met}; the ledger expects {expected}.")
    say_saved(updated, new.out)


def compress(
    model: ModelArgument,
    new: NewModel,
    n_centers: int = option("N", "How many centers to learn.", 256, min=1),
) -> None:
    """Replace a model's training rows by a few learned centers, and score the result afresh."""
    check_output(new.out, MODEL, new.force, model)
    fitted = kw.load(model)
    tabular(fitted, "compress", "Its forecasts need the history, so it cannot drop its rows.")
    with working():
        small = fitted.compress(n_centers)
    small.save(new.out)
    before = fitted.ledger_.loc["fused", "query"]
    if new.as_json:
        print_json({"ledger": small.ledger_.to_dict("index"), "query_before": before, "model": new.out})
        return
    print_ledger(small)
    say(f"Before compression the query score was {before:.3f}.")
    say_saved(small, new.out)
