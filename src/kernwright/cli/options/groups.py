"""Options in groups. A command takes a group as one parameter. To add an option, add a line to its group."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

import typer

from kernwright.cli.output.files import check_output, write_table
from kernwright.cli.output.terminal import print_json, records, remark
from kernwright.errors import InputError

if TYPE_CHECKING:
    from kernwright.cli.inputs import InputTable

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file written by fit.")]

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_ON_A_CLUSTER = {
    *("table", "out", "keep", "as_json", "verbose", "force"),
    *("target", "task", "ignore", "categorical", "weight", "threshold", "pos_label"),
    *("kernel", "solver", "alpha", "scale", "refit", "random_state", "max_memory", "n_jobs", "device"),
}


def option(metavar: str | None, text: str, default: Any = None, flag: str = "", **checks: Any) -> Any:
    """Declare an option. Its flag is its name, unless `flag` gives another."""
    return typer.Option(default, *flag.split(), metavar=metavar, help=text, **checks)


def in_panel(title: str) -> Callable[..., Any]:
    """`option`, for those that the help lists under `title`."""
    return partial(option, rich_help_panel=title)


def seed(declare: Callable[..., Any]) -> Any:
    """The option that sets `random_state`."""
    return declare("N", "The same seed gives the same result.", 0, "--seed", min=0, max=2**32 - 1)


class Options:
    """A group of options. The class declares each as `name: type = option(...)`; an instance has values."""

    def __init__(self, values: dict[str, Any]) -> None:
        vars(self).update(values)

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return {k: it for k, it in vars(self).items() if it not in (getattr(type(self), k).default, [])}

    def flag(self, name: str) -> str:
        """How the user wrote an option that was given."""
        usual = ("--no-" if getattr(self, name) is False else "--") + name.replace("_", "-")
        flags = (getattr(type(self), name).param_decls or [usual])[0].split("/")
        return flags[-1 if getattr(self, name) is False else 0]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer takes it: with a parameter for each option of each of its groups."""
    parameters, groups = [], {}
    for parameter in inspect.signature(command).parameters.values():
        if inspect.isclass(group := parameter.annotation) and issubclass(group, Options):
            groups[parameter.name] = group
            parameters += [
                inspect.Parameter(name, parameter.KEYWORD_ONLY, default=getattr(group, name), annotation=kind)
                for name, kind in get_type_hints(group).items()
            ]
        else:
            parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY))

    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group({key: values.pop(key) for key in get_type_hints(group)})
        command(**values)

    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run


def check_share(flag: str, share: float | None) -> None:
    """Refuse an option that is given and is no probability."""
    if share is not None and not 0 < share < 1:
        raise InputError(f"{flag} must be above 0 and below 1, such as 0.9, not {share:g}.")


def check_for_ray(*groups: Options) -> None:
    """Refuse, before a cluster is started, the first option that it cannot honour."""
    from kernwright.cluster.session import require_ray

    for group in groups:
        if flags := [group.flag(name) for name in group.given() if name not in _ON_A_CLUSTER]:
            raise InputError(f"{flags[0]} is not supported with --ray. Leave one of the two out.")
    require_ray()


def split_commas(values: Sequence[str] | None, whole: Sequence[str] = ()) -> list[str]:
    """Flatten a repeatable option's comma-separated values. Those in `whole` keep their commas."""
    parts = [[value] if value in whole else value.split(",") for value in values or ()]
    return [item.strip() for part in parts for item in part if item.strip()]


JSON = option(None, "Print the result as JSON.", False, "--json")
FORCE = option(None, "Replace a file that this command did not write.", False, "--force")
RAY = in_panel("On a cluster")(
    "ADDRESS", "Work on a Ray cluster: local, auto or HOST:PORT. TABLE is Parquet, as in 'parts/*.parquet'."
)

reading, columns = in_panel("Reading the table"), in_panel("Columns")


class Source(Options):
    """A table's file, and what settles how it is read."""

    table: str = typer.Argument(
        metavar="TABLE", help="CSV, TSV, aligned text, Parquet, JSON Lines or Excel; - is standard input."
    )
    sheet: str | None = reading("NAME", "A workbook's sheet, by name or number.")
    separator: str | None = reading("CHAR", "What stands between cells; also tab or space.")
    decimal: str | None = reading(".|,", "The decimal mark, if 1,234 reads two ways.")
    dayfirst: bool | None = reading(
        None, "How dates start, if 01/02/2024 reads two ways.", flag="--dayfirst/--monthfirst"
    )

    def read(self, other: str | None = None) -> "InputTable":
        """The table, or an `other` file that is written as it is."""
        from kernwright.cli.inputs import InputTable
        from kernwright.data.files.reading import read_page

        file, sheet = (self.table, self.sheet) if other is None else (other, None)
        separator = _SEPARATOR_NAMES.get(self.separator or "", self.separator)
        return InputTable(read_page(file, sheet, separator, self.decimal, self.dayfirst))


class Task(StrEnum):
    regression = "regression"
    classification = "classification"


class Roles(Options):
    """What each column of a training table is for."""

    target: list[str] = option("COL", "The column to predict; repeat for several.", ...)
    task: Task | None = option(None, "Inferred from the target, unless it could be either.")
    ignore: list[str] | None = columns("COL", "Columns to leave out.")
    categorical: list[str] | None = columns("COL", "Columns that are categories.")
    exact: list[str] | None = columns("COL", "Labels to keep apart that differ only in case or a full stop.")
    weight: str | None = columns("COL", "Each row's weight.")
    group: str | None = columns("COL", "Rows that share it are held out together.")
    time: str | None = columns("COL", "Score forward in this date or number.")


class Lines(Options):
    """Where a command's rows go: as CSV, as JSON, or as both."""

    out: Path | None = option("FILE", "Where to write the CSV; standard output if not given.")
    as_json: bool = JSON
    force: bool = FORCE

    @property
    def file(self) -> Path | None:
        return None if str(self.out) == "-" else self.out

    def check(self, kind: str, *inputs: str | Path | None) -> None:
        check_output(self.file, kind, self.force, *inputs)

    def write(self, frame: Any, kind: str) -> None:
        if self.as_json:
            print_json({kind: records(frame)})
        if self.file or not self.as_json:
            self.write_csv([frame], len(frame), kind)

    def write_csv(self, frames: Iterable[Any], count: int, kind: str) -> None:
        write_table(frames, self.file, kind)
        if self.file:
            remark(f"Wrote {count:,} {kind.removesuffix('s') if count == 1 else kind} to {self.file}.")
