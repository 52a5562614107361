"""A fitted model as a file that other runtimes serve."""

import os
from importlib.util import find_spec
from pathlib import Path

from kernwright.errors import InputError
from kernwright.model import Model
from kernwright.runtime.threads import run_tasks, thread_count


class ExportMixin:
    """`export_onnx`."""

    n_jobs: int | None

    @property
    def _model(self) -> Model:
        raise NotImplementedError

    def export_onnx(self, path: str | os.PathLike[str]) -> Path:
        """Write the model as ONNX, with an input named after each column that it uses.

        The outputs are `prediction`, for a classifier `probabilities`, and `raw`. Like a model file, it
        holds the training rows that the machines are solved on.
        """
        model = self._model
        if absent := [name for name in ("onnx", "onnxruntime") if find_spec(name) is None]:
            raise InputError(f"Exporting needs the extra [onnx]. Run: pip install {' '.join(absent)}")
        from kernwright.export import write_onnx

        return run_tasks([lambda: write_onnx(model, path)], threads=thread_count(self.n_jobs))[0]
