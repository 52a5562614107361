"""`kernwright suggest`: from a table of finished experiments to the next ones."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import kernwright as kw
from kernwright.cli.files import SUGGESTIONS
from kernwright.cli.options import SEED, Lines, Options, Source, columns, number_or_text, option, split_commas
from kernwright.cli.terminal import remark, working
from kernwright.errors import InputError, NoRowsError

if TYPE_CHECKING:
    import pandas as pd

    from kernwright.cli.tables import InputTable


class Campaign(Options):
    target: str = option("COL", "The outcome to improve. Rows without one are pending.", ...)
    candidates: str | None = option("TABLE", "The runs to choose among.")
    vary: list[str] | None = option("COL=LOW:HIGH", "Or a range, or COL=A,B,C, for each column.")
    n: int = option("N", "How many runs to suggest.", 5, "--n -n", min=1)
    goal: str = option("max|min|VALUE", "The highest outcome, the lowest, or the nearest to a value.", "max")
    limit: list[str] | None = option("COL=LOW:HIGH", "A limit on another outcome; leave out an end for none.")
    pending: str | None = option("TABLE", "Runs that are under way.")
    repeats: bool = option(None, "Allow a finished run again.", False, "--repeats")
    ignore: list[str] | None = columns("COL", "Columns that are no settings, such as notes.")
    categorical: list[str] | None = columns("COL", "Columns that are categories.")
    random_state: int = SEED


def suggest(asked: Campaign, lines: Lines, source: Source) -> None:
    """Choose the next experiments, from a table of those that are finished."""
    import pandas as pd

    lines.check(SUGGESTIONS, source.table, asked.candidates, asked.pending)
    if (asked.candidates is None) == (not asked.vary):
        raise InputError("Give either --candidates TABLE, or --vary for each column.")
    model = kw.KernelRegressor(random_state=asked.random_state)
    pending, aims = list[pd.DataFrame](), dict[str, Any]()
    with suppress(NoRowsError):
        waiting, aims = _fit(model, source.read(), asked)
        pending.append(waiting)
    if not (fitted := hasattr(model, "model_")):
        remark("Fewer than two different runs are finished, so these are spread out and have no predictions.")

    def typed(table: "InputTable") -> "pd.DataFrame":
        if fitted:
            return table.typed_like(model.model_.schema)
        return table.typed(text=table.columns(asked.categorical, "--categorical"))

    with suppress(NoRowsError):
        pending += [typed(source.read(asked.pending))] if asked.pending else []
    listed = source.read(asked.candidates) if asked.candidates else None
    candidates = typed(listed) if listed else dict(_setting(item, "--vary") for item in asked.vary or ())
    goal = number_or_text(asked.goal)
    under_way = pd.concat([each for each in pending if len(each)] or [pd.DataFrame()])
    found = model.suggest(candidates, asked.n, goal, under_way, repeats=asked.repeats, **aims)
    if listed is not None:  # The rows go back as they were written.
        written, width = listed.as_written(listed.names).loc[found.index], len(listed.names)
        found = written.set_axis(found.columns[:width], axis=1).join(found.iloc[:, width:])
    lines.write(found, SUGGESTIONS)


def _fit(model: Any, table: "InputTable", asked: Campaign) -> "tuple[pd.DataFrame, dict[str, Any]]":
    """Fit the model if enough runs are finished. Returns the other runs, and the target and limits."""
    given = (_setting(item, "--limit") for item in asked.limit or ())
    limits = {table.find(name, "--limit"): ends for name, ends in given}
    targets = list(dict.fromkeys([table.find(asked.target, "--target"), *limits]))
    ignored = table.columns(asked.ignore, "--ignore")
    categories = table.columns(asked.categorical, "--categorical")
    runs = table.typed(text=categories, optional=ignored, numbers=targets).drop(columns=ignored)
    X, finished = runs.drop(columns=targets), runs[targets].notna().all(axis=1)
    if len(X[finished].drop_duplicates()) < 2:
        return X, {}
    with working():
        model.set_params(categorical=categories or None).fit(X[finished], runs.loc[finished, targets])
    return X[~finished], {"target": targets[0], "limits": limits}


def _setting(item: str, flag: str) -> tuple[str, Any]:
    """COL=LOW:HIGH as a tuple, or COL=A,B,C as a list."""
    name, _, given = item.partition("=")
    ends = tuple(number_or_text(end) if end.strip() else None for end in given.split(":"))
    allowed = (float, type(None)) if flag == "--limit" else float
    if name and len(ends) == 2 and all(isinstance(end, allowed) for end in ends):
        return name, ends
    if not name or not given or flag == "--limit":
        raise InputError(f"{flag} takes COL=LOW:HIGH, such as cost=0:5, not {item!r}.")
    return name, [number_or_text(choice) for choice in split_commas([given])]
