"""The command line: it parses, calls the library and prints.

Commands import the library lazily, so that `--help` responds at once.
"""

import gc
import os
import sys
from typing import Annotated, NoReturn

import typer

from coachable.cli import (
    compare,
    demo,
    evaluate,
    explain,
    export,
    inspect,
    options,
    refine,
    train,
    transfer,
)
from coachable.errors import CoachableError, escape_control_characters
from coachable.version import __version__
lazy from coachable.cli.console import configure_logging

EXIT_USER_ERROR = 2
EXIT_SYSTEM_ERROR = 1
_PATH_ERRORS = (FileExistsError, FileNotFoundError, IsADirectoryError, NotADirectoryError)

app = typer.Typer(
    help="Reinforcement learning that takes advice and transfers what it has learned.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for command in (
    demo.demo,
    inspect.tasks,
    inspect.check,
    train.train,
    evaluate.evaluate,
    explain.explain,
    evaluate.watch,
    refine.refine,
    export.export,
    transfer.transfer,
    transfer.draw,
    compare.compare,
    compare.experiment,
    compare.reproduce,
):
    # The list of commands would otherwise truncate each summary at the terminal's width.
    app.command(short_help=str(command.__doc__).partition("\n")[0])(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"coachable {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    configure_logging()


def main(arguments: list[str] | None = None) -> None:
    # Gymnasium renders with SDL, which otherwise requires a display and a sound card.
    for variable in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        os.environ.setdefault(variable, "dummy")
    # The collector would rescan numba's modules many times as they load.
    gc.set_threshold(50_000)
    try:
        with options.resources:
            app(arguments, prog_name="coachable")
    except CoachableError as error:
        _exit_with_error(str(error), EXIT_USER_ERROR)
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        status = EXIT_USER_ERROR if isinstance(error, _PATH_ERRORS) else EXIT_SYSTEM_ERROR
        _exit_with_error(f"{prefix}{error.strerror or error}", status)
    except MemoryError as error:
        _exit_with_error(f"out of memory. {error}", EXIT_SYSTEM_ERROR)


def _exit_with_error(message: str, status: int) -> NoReturn:
    print(f"error: {escape_control_characters(message)}", file=sys.stderr)
    sys.exit(status)
