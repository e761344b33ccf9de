"""The ``adpkit`` command. Nothing heavy is imported until a command runs."""

import atexit
import gc
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from adpkit._errors import InputError, LearningError
from adpkit.cli import console
from adpkit.cli.demo import demo
from adpkit.cli.export import export
from adpkit.cli.inspect import inspect
from adpkit.cli.learn import learn
from adpkit.cli.verify import verify

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (demo, inspect, learn, verify, export):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _adpkit(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Near-optimal controllers from a rig's log, checked and exported to C.

    \b
    Examples:
      adpkit demo
      adpkit inspect run.csv
      adpkit learn run.csv --time t --positions angle --inputs volts -Q 10,0.1 -R 1 --region 1,8 -o rig.json
      adpkit export rig.json firmware/

    Exit codes: 0 done, 2 bad input, 3 refused or failed its checks.
    """
    if version:
        from importlib.metadata import version as installed

        console.say(f"adpkit {installed('adpkit')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        console.say(context.get_help())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    if arguments is None:
        # The process is ours and short-lived: searching the libraries' objects for cycles is wasted time.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        return typer.main.get_command(app).main(arguments, "adpkit", standalone_mode=False) or console.DONE
    except typer.TyperException as error:
        return console.reject(f"{error.format_message()} (See --help.)", "--json" in arguments)
    except InputError as error:
        return console.reject(str(error), "--json" in arguments)
    except LearningError as error:
        return console.refuse(error, "--json" in arguments)
