"""`kernwright report`, `export` and `playground`: files to hand on."""

from pathlib import Path
from typing import Any

import kernwright as kw
from kernwright.cli.options.groups import FORCE, ModelArgument, Options, check_share, option
from kernwright.cli.options.saved import tabular
from kernwright.cli.output.files import ONNX, PLAYGROUND, REPORT, check_output
from kernwright.cli.output.terminal import say, working

_PLAYGROUND_FILE = option("FILE", "The page to write.", Path("playground.html"))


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
    tabular(fitted, "export", "ONNX cannot hold their history; serve the saved model.")
    check_share("--interval", asked.interval or None)
    check_share("--rate", asked.rate or None)
    with working():
        fitted = fitted.compress() if asked.compress and fitted.model_.holds_rows else fitted
        fitted.export_onnx(out, rows=asked.rows, coverage=asked.interval or None, rate=asked.rate or None)
    if cost := cost_sentence(fitted.model_):
        say(cost)
    say(f"Wrote {out}, with an input for each column that is used. {_holding(fitted.model_.holds_rows)}")


def playground(out: Path = _PLAYGROUND_FILE, force: bool = FORCE) -> None:
    """Write an offline page on which to fit small kernel machines by hand."""
    check_output(out, PLAYGROUND, force)
    say(f"Wrote {kw.playground(out)}. Open it in a browser.")


def _load_for(model: Path, out: Path | None, kind: str, suffix: str, force: bool) -> tuple[Any, Path]:
    """The saved model, and where its page or export may go."""
    fitted = kw.load(model)
    about = "" if out else fitted.model_.provenance["data_sha256"][:16]
    check_output(out := out or model.with_suffix(suffix), kind, force, model, about=about)
    return fitted, out


def _holding(rows: bool) -> str:
    return "It holds rows of the data, so only you may read it." if rows else "It holds no row of the data."
