"""`kernwright update`, `compress`, `report` and `export`: a new file from a saved model."""

from pathlib import Path
from typing import Any

import kernwright as kw
from kernwright.cli import options
from kernwright.cli.files import MODEL, ONNX, REPORT, check_output
from kernwright.cli.options import FORCE, JSON, ModelArgument, Options, Source, Truth, option
from kernwright.cli.summary import legend, print_ledger, say_saved
from kernwright.cli.terminal import number, print_json, say, working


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
    options.tabular(fitted, "compress", "Its forecasts need the history, so it cannot drop its rows.")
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


class Page(Options):
    out: Path | None = option("FILE", "The page to write. By default, MODEL with .html.")
    rows: bool = option(None, "Show some rows of the data as evidence.", False)


def report(model: ModelArgument, asked: Page, force: bool = FORCE) -> None:
    """Write a model's report: one HTML file that works offline."""
    fitted, out = _load_for(model, asked.out, REPORT, ".html", force)
    with working():
        fitted.report(out, rows=asked.rows)
    say(f"Wrote {out}. {_holding(asked.rows and fitted.model_.holds_rows)}")


class Graph(Options):
    out: Path | None = option("FILE", "The file to write. By default, MODEL with .onnx.")
    rows: bool = option(None, "Export a model that holds its training rows.", False, "--rows")
    compress: bool = option(None, "Export a small copy that holds no row.", False, "--compress")
    interval: float = option("P", "How often lower to upper holds; 0 for none.", 0.9)
    rate: float = option("P", "The share of ordinary rows to abstain on; 0 for none.", 0.01)


def export(model: ModelArgument, asked: Graph, force: bool = FORCE) -> None:
    """Write a model as ONNX, to serve it without PyTorch."""
    from kernwright.edit.compression import cost_sentence

    fitted, out = _load_for(model, asked.out, ONNX, ".onnx", force)
    options.tabular(fitted, "export", "ONNX cannot hold their history; serve the saved model.")
    options.check_share("--interval", asked.interval or None)
    options.check_share("--rate", asked.rate or None)
    with working():
        fitted = fitted.compress() if asked.compress and fitted.model_.holds_rows else fitted
        fitted.export_onnx(out, rows=asked.rows, coverage=asked.interval or None, rate=asked.rate or None)
    if cost := cost_sentence(fitted.model_):
        say(cost)
    say(f"Wrote {out}, with an input for each column that is used. {_holding(fitted.model_.holds_rows)}")


def _load_for(model: Path, out: Path | None, kind: str, suffix: str, force: bool) -> tuple[Any, Path]:
    """The saved model, and where its page or export may go."""
    fitted = kw.load(model)
    about = "" if out else fitted.model_.provenance["data_sha256"][:16]
    check_output(out := out or model.with_suffix(suffix), kind, force, model, about=about)
    return fitted, out


def _holding(rows: bool) -> str:
    return "It holds rows of the data, so only you may read it." if rows else "It holds no row of the data."
