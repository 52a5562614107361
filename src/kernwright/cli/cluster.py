"""`--ray`: `fit` and `predict` on a Ray cluster. Importing this needs Ray."""

from pathlib import Path
from typing import Any

import kernwright as kw
from kernwright.cli.commands.fit import Settings
from kernwright.cli.files import MODEL, PREDICTIONS, check_output
from kernwright.cli.options import Lines, Roles
from kernwright.cli.tables import ESTIMATORS, find_columns
from kernwright.cli.terminal import working
from kernwright.cluster.datasets import check_for_cluster
from kernwright.cluster.table import Table, files_of
from kernwright.data.rows.targets import infer_task
from kernwright.errors import InputError
from kernwright.fit.settings import Settings as FitSettings

_TASK_ROWS = 100_000  # Whose targets decide between classes and amounts.
_BATCH_ROWS = 200_000


def fit(
    address: str, source: str, roles: Roles, asked: Settings, out: Path | None, force: bool
) -> tuple[Any, int, int]:
    """The model, fitted and saved, and how many rows were used and skipped."""
    check_output(out, MODEL, force, *(files := files_of(source)))
    settings, task = asked.for_estimator(lambda name, _: name), asked.implied_task(roles.task)
    check_for_cluster(FitSettings(**settings))  # Before a cluster is started for nothing.
    with kw.cluster.connect(address, n_jobs=asked.n_jobs), working():
        table = Table.read(files)
        targets = find_columns(roles.target, table.names, "--target")
        ignored = find_columns(roles.ignore, table.names, "--ignore")
        categories = find_columns(roles.categorical, table.names, "--categorical")
        if not targets or set(targets) & set(ignored):
            raise InputError("--target needs a column's name, and one that is not given to --ignore.")
        task = task or ("classification" if set(targets) & set(categories) else None)
        task = task or infer_task(table.sample(targets, _TASK_ROWS).squeeze(axis=1))
        categories = [name for name in categories if name not in targets]
        model = ESTIMATORS[task](ignore=ignored or None, categorical=categories or None, **settings)
        model.fit_dataset(table, targets, weight=roles.weight)
        if out is not None:
            model.save(out)
    used = model.model_.provenance["rows"]
    return model, used, len(table) - used


def predict(address: str, fitted: Any, source: str, keep: list[str] | None, lines: Lines) -> None:
    """Write the predictions."""
    lines.check(PREDICTIONS, *(files := files_of(source)))
    with kw.cluster.connect(address):
        with working():
            table = Table.read(files)
            predictions = fitted.predict_dataset(table, keep=find_columns(keep, table.names, "--keep"))
        batches = predictions.iter_batches(batch_size=_BATCH_ROWS, batch_format="pyarrow")
        frames = (batch.to_pandas(integer_object_nulls=True) for batch in batches)
        lines.write_csv(frames, len(table), PREDICTIONS)
