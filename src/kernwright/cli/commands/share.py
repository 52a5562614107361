"""`kernwright report`, `export` and `playground`: files to hand on."""

from pathlib import Path
from typing import Annotated, Any

import typer

import kernwright as kw
from kernwright.cli.options.groups import Force, ModelArgument, check_share, file_option
from kernwright.cli.options.saved import tabular
from kernwright.cli.output.files import ONNX, PLAYGROUND, REPORT, check_output
from kernwright.cli.output.terminal import say, working


def report(
    model: ModelArgument,
    out: Annotated[Path | None, file_option("The page to write. By default, MODEL with .html.")] = None,
    rows: Annotated[bool, typer.Option(help="Show some rows of the data as evidence.")] = False,
    force: Force = False,
) -> None:
    """Write a model's report: one HTML file that works offline."""
    fitted, out = _load_for(model, out, REPORT, ".html", force)
    with working():
        fitted.report(out, rows=rows)
    say(f"Wrote {out}. {_holding(rows and fitted.model_.holds_rows)}")


def export(
    model: ModelArgument,
    out: Annotated[Path | None, file_option("The file to write. By default, MODEL with .onnx.")] = None,
    rows: Annotated[
        bool, typer.Option("--rows", help="Export a model that holds its training rows.")
    ] = False,
    compress: Annotated[
        bool, typer.Option("--compress", help="Export a small copy that holds no row.")
    ] = False,
    interval: Annotated[
        float, typer.Option(metavar="P", help="How often lower to upper holds; 0 for none.")
    ] = 0.9,
    rate: Annotated[
        float, typer.Option(metavar="P", help="The share of ordinary rows to abstain on; 0 for none.")
    ] = 0.01,
    force: Force = False,
) -> None:
    """Write a model as ONNX, to serve it without PyTorch."""
    from kernwright.edit.compression import cost_sentence

    fitted, out = _load_for(model, out, ONNX, ".onnx", force)
    tabular(fitted, "export", "ONNX cannot hold their history; serve the saved model.")
    check_share("--interval", interval or None)
    check_share("--rate", rate or None)
    with working():
        fitted = fitted.compress() if compress and fitted.model_.holds_rows else fitted
        fitted.export_onnx(out, rows=rows, coverage=interval or None, rate=rate or None)
    if cost := cost_sentence(fitted.model_):
        say(cost)
    say(f"Wrote {out}, with an input for each column that is used. {_holding(fitted.model_.holds_rows)}")


def playground(
    out: Annotated[Path, file_option("The page to write.")] = Path("playground.html"), force: Force = False
) -> None:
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
