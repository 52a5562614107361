"""`--ray`: `fit` and `predict` on a Ray cluster."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import kernwright as kw
from kernwright.cli.options.groups import Options, Roles, split_commas
from kernwright.cli.options.settings import Settings
from kernwright.cli.output.files import MODEL, PREDICTIONS, check_output, write_table
from kernwright.cli.output.terminal import working
from kernwright.errors import InputError

if TYPE_CHECKING:
    from kernwright.cluster.table import Table

Address = Annotated[
    str | None,
    typer.Option(
        "--ray",
        metavar="ADDRESS",
        help="Work on a Ray cluster: local, auto or HOST:PORT. TABLE is Parquet, as in 'parts/*.parquet'.",
        rich_help_panel="On a cluster",
    ),
]

_SUPPORTED = {
    "table",
    "out",
    "keep",
    "target",
    "task",
    "ignore",
    "categorical",
    "weight",
    "threshold",
    "pos_label",
} | {"kernel", "solver", "alpha", "scale", "refit", "random_state", "max_memory", "n_jobs", "device"}
_TASK_ROWS = 100_000  # Whose targets decide between classes and amounts.
_BATCH_ROWS = 200_000


def refuse_unsupported(*groups: Options) -> None:
    """Refuse, before a cluster is started, the first option that it cannot honour."""
    from kernwright.cluster.session import require_ray

    for group in groups:
        if others := [name for name in group.given() if name not in _SUPPORTED]:
            raise InputError(
                f"{group.flag(others[0])} is not supported with --ray. Leave one of the two out."
            )
    require_ray()


def fit(
    address: str, source: str, roles: Roles, asked: Settings, out: Path | None, force: bool
) -> tuple[Any, int, int]:
    """The model, fitted and saved, and how many rows were used and skipped."""
    from kernwright.cluster.datasets import check_for_cluster
    from kernwright.cluster.files import files_of
    from kernwright.cluster.table import Table
    from kernwright.data.rows.targets import infer_task
    from kernwright.fit.settings import Settings as FitSettings

    check_output(out, MODEL, force, *(files := files_of(source)))
    settings, task = asked.for_estimator(lambda name, _: name), asked.implied_task(roles.task)
    check_for_cluster(FitSettings(**settings))  # Before a cluster is started for nothing.
    with kw.cluster.connect(address, n_jobs=asked.n_jobs), working():
        table = Table.read(files)
        targets, ignored = (
            _columns(table, roles.target, "--target"),
            _columns(table, roles.ignore, "--ignore"),
        )
        categories = _columns(table, roles.categorical, "--categorical")
        if not targets or set(targets) & set(ignored):
            raise InputError("--target needs a column's name, and one that is not given to --ignore.")
        task = task or ("classification" if set(targets) & set(categories) else None)
        task = task or infer_task(table.sample(targets, _TASK_ROWS).squeeze(axis=1))
        kind = kw.KernelClassifier if task == "classification" else kw.KernelRegressor
        categories = [name for name in categories if name not in targets]
        model = kind(ignore=ignored or None, categorical=categories or None, **settings)
        model.fit_dataset(table, targets, weight=roles.weight)
        if out is not None:
            model.save(out)
    used = model.model_.provenance["rows"]
    return model, used, len(table) - used


def predict(
    address: str, fitted: Any, source: str, keep: list[str] | None, out: Path | None, force: bool
) -> int:
    """Write the predictions, and count them."""
    from kernwright.cluster.files import files_of
    from kernwright.cluster.table import Table

    check_output(out, PREDICTIONS, force, *(files := files_of(source)))
    with kw.cluster.connect(address):
        with working():
            table = Table.read(files)
            predictions = fitted.predict_dataset(table, keep=_columns(table, keep, "--keep"))
        batches = predictions.iter_batches(batch_size=_BATCH_ROWS, batch_format="pyarrow")
        write_table((batch.to_pandas(integer_object_nulls=True) for batch in batches), out, PREDICTIONS)
    return len(table)


def _columns(table: "Table", given: list[str] | None, flag: str) -> list[str]:
    from kernwright.data.names import find_column

    return [table.names[find_column(name, table.names, flag)] for name in split_commas(given, table.names)]
