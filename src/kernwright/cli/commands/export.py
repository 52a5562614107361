"""`kernwright export`: a saved model as ONNX."""

from pathlib import Path
from typing import Annotated

import kernwright as kw
from kernwright.cli.options.groups import ModelArgument, file_option
from kernwright.cli.output.files import check_output
from kernwright.cli.output.terminal import say, working


def export(
    model: ModelArgument,
    out: Annotated[Path | None, file_option("The file to write. By default, MODEL with .onnx.")] = None,
) -> None:
    """Write a model as ONNX, to serve it without PyTorch."""
    fitted = kw.load(model)
    out = out or model.with_suffix(".onnx")
    check_output(out, model)
    with working():
        fitted.export_onnx(out)
    say(f"Wrote {out}. It has an input for each column that the model uses.")
