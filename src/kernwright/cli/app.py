"""The list of commands, and what becomes of their errors."""

import errno
import os
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from kernwright import __version__
from kernwright.cli.commands import explain, fit, predict, saved, score, study, suggest
from kernwright.cli.options import with_groups
from kernwright.cli.terminal import complain, reporting
from kernwright.errors import InputError, MachineError
from kernwright.runtime.memory import naming_exhaustion
from kernwright.runtime.signals import orderly_termination

_WINDOWS = os.name == "nt"
_COMMANDS: tuple[Any, ...] = (
    *(fit.demo, fit.fit, predict.predict, predict.forecast, score.evaluate, score.thresholds, score.drift),
    *(suggest.suggest, saved.update, explain.explain, study.audit, study.compare, saved.compress),
    *(saved.report, saved.export, study.playground),
)
# Some releases of Typer use Click and some carry their own copy, so reach its class through Typer.
_UsageError: Any = typer.BadParameter.__base__

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
for _command in _COMMANDS:
    app.command()(with_groups(_command))


@app.callback(invoke_without_command=True)
def _kernwright(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Learned-kernel machines for tables: accurate without tuning, scored on rows they never saw."""
    if version or context.invoked_subcommand is None:
        typer.echo(f"kernwright {__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0, 2 for a user's mistake, 1 if the system fails, 130 for Ctrl-C."""
    try:
        with orderly_termination(), naming_exhaustion(), reporting():
            status = typer.main.get_command(app).main(arguments, "kernwright", standalone_mode=False)
            sys.stdout.flush()
    except _UsageError as error:
        return complain(f"{error.format_message()} See --help.", 2)
    except InputError as error:
        return complain(str(error), 2)
    except OSError as error:
        if not _is_closed_pipe(error):
            return complain(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.", 1)
        # The reader has had enough. Python would complain again when it flushes on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except MemoryError:
        return complain("Out of memory. Use fewer rows, or lower --max-memory.", 1)
    except MachineError as error:
        return complain(str(error), 1)
    except (KeyboardInterrupt, typer.Abort):
        return 130
    return status or 0


def _is_closed_pipe(error: OSError) -> bool:
    """Windows reports one as EINVAL, with no file's name."""
    bare = error.errno == errno.EINVAL and not error.filename and error.strerror == os.strerror(errno.EINVAL)
    return isinstance(error, BrokenPipeError) or (_WINDOWS and bare)
