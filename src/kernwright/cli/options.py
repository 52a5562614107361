"""The options that commands share, in groups. A command takes a group as one parameter."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

import typer

import kernwright as kw
from kernwright.cli.files import check_output, write_table
from kernwright.cli.terminal import print_json, records, remark
from kernwright.errors import InputError

if TYPE_CHECKING:
    from kernwright.cli.tables import InputTable

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file written by fit.")]
Task = StrEnum("Task", ["regression", "classification"])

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

    @wraps(command)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group({key: values.pop(key) for key in get_type_hints(group)})
        command(**values)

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


def number_or_text(text: str | None) -> Any:
    """A number as a number. Anything else is for the estimator to take or refuse."""
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def tabular(fitted: Any, what: str, advice: str) -> Any:
    """A loaded model, unless it is a forecaster, for which `what` is refused."""
    if isinstance(fitted, kw.KernelForecaster):
        raise InputError(f"{what} cannot serve a model with --series or --horizon. {advice}")
    return fitted


SEED = option("N", "The same seed gives the same result.", 0, "--seed", min=0, max=2**32 - 1)
JSON = option(None, "Print the result as JSON.", False, "--json")
FORCE = option(None, "Replace a file that this command did not write.", False, "--force")
RAY = in_panel("On a cluster")(
    "ADDRESS", "Work on a Ray cluster: local, auto or HOST:PORT. TABLE is Parquet, as in 'parts/*.parquet'."
)
POSITIVE_HELP = "The class of interest. At a fit it is otherwise 1, true or yes, or else the rarer."
THRESHOLD_HELP = "Predict the class of interest from this probability; or f1, balanced."

reading, columns, fitting = in_panel("Reading the table"), in_panel("Columns"), in_panel("Fitting")
deciding = in_panel("Deciding between two classes")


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
        from kernwright.cli.tables import InputTable
        from kernwright.data.files.reading import read_page

        file, sheet = (self.table, self.sheet) if other is None else (other, None)
        separator = _SEPARATOR_NAMES.get(self.separator or "", self.separator)
        return InputTable(read_page(file, sheet, separator, self.decimal, self.dayfirst))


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


class Solving(Options):
    """The estimator's settings that `fit` and `compare` both take."""

    alpha: float | None = fitting("A", "The ridge; learned if not given.")
    scale: bool = fitting(None, "Standardize numbers for the plain kernels.", True)
    random_state: int = SEED
    max_memory: str | None = fitting("SIZE", "A memory budget, such as 4GB.")
    n_jobs: int | None = fitting("N", "Threads; every core if not given.")


class Decision(Options):
    """How a saved model of two classes is to decide."""

    positive: str | None = deciding("CLASS", POSITIVE_HELP)
    threshold: str | None = deciding("P", THRESHOLD_HELP)
    costs: str | None = deciding("false_alarm=1,miss=5", "What each mistake costs; they set the threshold.")

    def prices(self) -> Any:
        """`costs` as Python takes them: named, or as a pair."""
        if self.costs is None:
            return None
        parts = [part.rpartition("=") for part in self.costs.split(",")]
        try:
            names, costs = [name.strip() for name, _, _ in parts], [float(cost) for _, _, cost in parts]
        except ValueError:
            raise InputError(f"--costs takes false_alarm=1,miss=5, or 1,5; not {self.costs!r}.") from None
        return dict(zip(names, costs, strict=True)) if any(names) else costs

    def load(self, path: Path) -> Any:
        """The saved model, deciding as these options say."""
        fitted = kw.load(path)
        if not self.given():
            return fitted
        if not hasattr(fitted, "with_threshold"):
            raise InputError(f"{self.flag(next(iter(self.given())))} is for a model of two classes.")
        threshold = number_or_text(self.threshold)
        return fitted.with_threshold(threshold, costs=self.prices(), pos_label=self.positive)


class Truth(Options):
    """Where a table has the true values for a saved model."""

    target: list[str] | None = option("COL", "The true values, if named otherwise than in training.")
    event: str | None = option("COL", "Survival: the event, if named otherwise.")
    weight: str | None = option("COL", "Each row's weight.")

    def rows_of(self, table: "InputTable", fitted: Any) -> tuple[Any, Any, Any]:
        """X, y and the weights of the rows that have a target."""
        weight, names, event = table.find(self.weight, "--weight"), fitted.target_names_, self.event
        if isinstance(fitted, kw.KernelSurvival):
            names, event = names[:1], table.find(event or names[1], "the event (--event names another)")
        elif event is not None:
            raise InputError("--event is for a survival model.")
        targets = table.columns(self.target or names, "the true values (--target names another)")
        if len(targets) != len(names):
            raise InputError(f"The model predicts {len(names)} target(s), but --target names {len(targets)}.")
        X, y = table.labelled(fitted.model_.inputs, fitted.model_.classes, targets, event, weight)
        return X, y, None if weight is None else table.weights(X[weight])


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
