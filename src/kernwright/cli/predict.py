"""`kernwright predict`: a line of predictions for each row of a table."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import kernwright as kw
from kernwright.cli import options
from kernwright.cli.outputs import check_output, write_table
from kernwright.cli.terminal import collecting_warnings, remark
from kernwright.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def predict(
    model: options.ModelArgument,
    table: options.TableArgument,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where to write the CSV; standard output if not given."),
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="Columns to copy into the output, such as an id.")
    ] = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    dayfirst: options.DayFirst = None,
) -> None:
    """Predict each row of a table, in order, with probabilities for classes."""
    from kernwright.cli.inputs import InputTable

    out = None if str(out) == "-" else out
    check_output(out, model, table)
    with collecting_warnings():
        source = InputTable.read(table, sheet, separator, decimal, dayfirst)
        kept = source.page.frame[source.columns(keep, "--keep")]
        fitted = kw.load(model)
        columns = _predictions(fitted, source.typed_like(fitted.model_.schema))
    if clash := [name for name in kept.columns if name in columns]:
        raise InputError(f"Cannot keep the column {clash[0]!r}: the output has one of that name. Rename it.")
    write_table(kept.assign(**columns), out)
    if out is not None:
        remark(f"Wrote {len(kept):,} {'prediction' if len(kept) == 1 else 'predictions'} to {out}.")


def _predictions(fitted: Any, X: "pd.DataFrame") -> dict[str, Any]:
    if hasattr(fitted, "classes_"):
        # The predicted class is the likeliest, so one pass over the rows gives both.
        chances = fitted.predict_proba(X)
        named = {f"probability_{label}": chances[:, at] for at, label in enumerate(fitted.classes_.tolist())}
        return {"prediction": fitted.classes_[chances.argmax(axis=1)], **named}
    values = fitted.predict(X).reshape(len(X), -1)
    if values.shape[1] == 1:
        return {"prediction": values[:, 0]}
    return {f"prediction_{name}": values[:, at] for at, name in enumerate(fitted.target_names_)}
