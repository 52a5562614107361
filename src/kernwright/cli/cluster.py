"""`--ray`: `fit` and `predict` on a Ray cluster."""

import io
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer

import kernwright as kw
from kernwright.cli import options
from kernwright.cli.outputs import check_output, write_table
from kernwright.cli.summary import print_summary, summarize
from kernwright.cli.terminal import collecting_warnings, print_json, remark, say, working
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

_SETTINGS = ("solver", "alpha", "scale", "refit", "threshold", "max_memory", "n_jobs", "device")
_FIT = {"target", "as_json", "task", "ignore", "categorical", "weight", "kernel", "seed", *_SETTINGS}
_TASK_ROWS = 100_000  # Whose targets decide between classes and amounts.
_BATCH_ROWS = 200_000


def fit(context: typer.Context) -> None:
    """`kernwright fit`, from the options that it was given."""
    given, files, out = _checked(context, _FIT)
    from kernwright.cluster.datasets import check_for_cluster
    from kernwright.cluster.table import Table
    from kernwright.tables import infer_task

    settings = {name: given[name] for name in _SETTINGS if name in given}
    settings |= {
        "random_state": given.get("seed", 0),
        "kernel": options.split_commas(given.get("kernel")) or "auto",
    }
    task = given.get("task") or ("classification" if "threshold" in given else None)
    if "threshold" in given and task != "classification":
        raise InputError(f"--threshold is for classification, but the task is {task}.")
    usual = kw.KernelClassifier().get_params()
    check_for_cluster("classification", usual | settings, usual)  # Before a cluster is started for nothing.
    with collecting_warnings() as messages, kw.cluster.connect(given["ray"], n_jobs=given.get("n_jobs")):
        with working():
            table = Table.read(files)
            targets, ignored, categories = (
                _columns(table, given, name) for name in ("target", "ignore", "categorical")
            )
            if not targets or set(targets) & set(ignored):
                raise InputError("--target needs a column's name, and one that is not given to --ignore.")
            task = task or ("classification" if set(targets) & set(categories) else None)
            task = task or infer_task(table.sample(targets, _TASK_ROWS).squeeze(axis=1))
            kind = kw.KernelClassifier if task == "classification" else kw.KernelRegressor
            categories = [name for name in categories if name not in targets]
            model = kind(ignore=ignored or None, categorical=categories or None, **settings)
            model.fit_dataset(table, targets, weight=given.get("weight"))
        if out is not None:
            model.save(out)
    used = model.model_.provenance["rows"]
    with working():
        summary = summarize(model, used)
    if "as_json" in given:
        print_json(
            summary | {"skipped": len(table) - used, "warnings": messages, "model": out, "report": None}
        )
        return
    print_summary(summary)
    say(f"Saved the model as {out}." if out else "The model was not saved; pass --out FILE to keep it.")
    if out is not None and (cells := Path(f"{out}.cells")).expanduser().is_dir():
        say(f"Its cells are in {cells}; keep the two together.")


def predict(context: typer.Context) -> None:
    """`kernwright predict`, from the options that it was given."""
    given, files, out = _checked(context, {"model", "keep"})
    from kernwright.cluster.table import Table
    from kernwright.io.writing import write_csv

    fitted = kw.load(given["model"])
    with collecting_warnings(), kw.cluster.connect(given["ray"]):
        with working():
            table = Table.read(files)
            predictions = fitted.predict_dataset(table, keep=_columns(table, given, "keep"))
        if out is None and sys.stdout.isatty():
            write_table(predictions.to_pandas(), None)
            return
        with _opened(out) as stream:
            for at, batch in enumerate(
                predictions.iter_batches(batch_size=_BATCH_ROWS, batch_format="pyarrow")
            ):
                frame, header, lines = (
                    batch.to_pandas(integer_object_nulls=True),
                    io.StringIO(),
                    io.StringIO(),
                )
                write_csv(frame[:0], header)
                write_csv(frame, lines)
                stream.write(lines.getvalue()[header.tell() if at else 0 :])
    if out is not None:
        remark(f"Wrote {len(table):,} {'prediction' if len(table) == 1 else 'predictions'} to {out}.")


def _checked(context: typer.Context, known: Collection[str]) -> tuple[dict[str, Any], list[str], Path | None]:
    """The options that differ from their defaults, the table's files, and the output."""
    from kernwright.cluster.session import require_ray

    given = {}
    for parameter in context.command.params:
        name = str(parameter.name)
        if (value := context.params[name]) in (None, (), []) or value == parameter.default:
            continue
        if name not in (*known, "table", "out", "ray"):
            flag = (parameter.secondary_opts if value is False else parameter.opts)[0]
            raise InputError(f"{flag} is not supported with --ray. Leave one of the two out.")
        given[name] = value
    require_ray()
    from kernwright.cluster.files import files_of

    files, out = files_of(given["table"]), given.get("out")
    out = None if out is None or (str(out) == "-" and "model" in given) else Path(out)
    check_output(out, *files, *filter(None, [given.get("model")]))
    return given, files, out


def _columns(table: "Table", given: dict[str, Any], option: str) -> list[str]:
    from kernwright.tables.names import find_column

    names = options.split_commas(given.get(option), table.names)
    return [table.names[find_column(name, table.names, f"--{option}")] for name in names]


@contextmanager
def _opened(out: Path | None) -> Iterator[IO[str]]:
    """Standard output, or a file that is written whole or not at all."""
    from kernwright.io import atomic_write

    if out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        yield sys.stdout
        return
    with atomic_write(out) as temporary, temporary.open("w", encoding="utf-8", newline="") as stream:
        yield stream
