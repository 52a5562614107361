"""A fitted model's report, as a file and in a notebook."""

import os
from pathlib import Path
from typing import Any

from sklearn.utils import estimator_html_repr

from kernwright.model import Model
from kernwright.runtime import memory
from kernwright.runtime.threads import run_tasks, thread_count


class ReportMixin:
    """`report`, and the compact view that a notebook shows."""

    max_memory: float | str
    n_jobs: int | None

    @property
    def _model(self) -> Model:
        raise NotImplementedError

    def report(self, path: str | os.PathLike[str], rows: bool = True) -> Path:
        """Write one HTML file, which works offline, for someone who must decide whether to trust the model.

        It shows some rows of the data, unless `rows` is false.
        """
        from kernwright.report.summary import write_report  # Matplotlib is slow to import.

        model, budget = self._model, memory.budget(self.max_memory)
        tasks = [lambda: write_report(model, path, rows=bool(rows), budget=budget)]
        return run_tasks(tasks, threads=thread_count(self.n_jobs))[0]

    def _repr_html_inner(self) -> str:
        """What scikit-learn's `_repr_html_` calls. Until it is fitted, an estimator shows its settings."""
        if not hasattr(self, "model_"):
            return estimator_html_repr(self)
        from kernwright.report.notebook import notebook_view

        return notebook_view(self._model, type(self).__name__)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        shown = {"text/html": self._repr_html_inner()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self), **shown}
