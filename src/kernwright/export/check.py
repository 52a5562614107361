"""Running an exported graph beside its model, so that a file which disagrees is never written."""

from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
import torch

from kernwright.errors import InputError, one_warning
from kernwright.export.columns import Input
from kernwright.export.graph import STRING
from kernwright.model import Model
from kernwright.model.outline import typical_rows
from kernwright.model.variants import routed_raw
from kernwright.uncertainty.conformal import ask, encoded_with_exposure

_ROWS = 64
_TOLERANCE = {"raw": 1e-5, "upper": 1e-3}  # Of their spread. A posterior variance is a small difference.


def require_agreement(
    content: bytes, model: Model, inputs: list[Input], outputs: list[str], coverage: float | None
) -> None:
    """Compare the raw predictions, and the upper ends of any intervals, on typical rows."""
    table = model.schema.decode(typical_rows(model)[:_ROWS].numpy())
    if exposure := model.schema.exposure_column:
        table[exposure] = 1.0
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    cells = {each.name: _cells(table[each.name], each) for each in inputs}
    found = dict(zip(outputs, session.run(None, cells), strict=True))
    unused = {name: np.nan for name in model.schema.columns if name not in table}
    with one_warning(silent=True):  # These rows are our own.
        x, ones = encoded_with_exposure(model, table.assign(**unused)[list(model.schema.columns)])
    expected = {"raw": routed_raw(model, x)}
    if "upper" in found:
        expected["upper"] = ask(model, x, ones, lambda it, *_: it.interval(coverage or 0)[:, 1])
    for name, each in expected.items():
        values = each.numpy()
        miss = np.abs(found[name].reshape(values.shape) - values)
        if not (miss <= _TOLERANCE[name] * values.std(0) + 1e-9 * np.abs(values).max(0) + 1e-12).all():
            raise InputError(
                f"This model cannot be exported to ONNX: under onnxruntime {onnxruntime.__version__} its "
                f"output {name!r} would be off by up to {miss.max():.2g}. Nothing was written."
            )


def _cells(column: pd.Series, wanted: Input) -> np.ndarray:
    """A decoded column in the form that the input describes."""
    if wanted.kind == STRING:
        return np.array(["" if pd.isna(cell) else str(cell) for cell in column], dtype=object)
    if column.dtype.kind == "M":
        column = column - pd.Timestamp(0, tz=column.dt.tz)
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(np.float64)
    return np.array([_number(cell) for cell in column])


def _number(cell: Any) -> float:
    if hasattr(cell, "hour") and not pd.isna(cell):
        return (3600 * cell.hour + 60 * cell.minute + cell.second) / 3600
    return np.nan if pd.isna(cell) else float(cell)
