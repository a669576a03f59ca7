"""Running a program of several commands, with its help and its exit codes."""

import contextlib
import io
import os
import re
import signal
import sys
from collections.abc import Callable, Mapping

import fire

from bidaf import __version__
from bidaf.cli.arguments import HELP_FLAGS, quote_arguments
from bidaf.cli.console import print_result
from bidaf.errors import SearchInterrupted, UserError, suggest_closest_name
from bidaf.log import get_logger

logger = get_logger(__name__)

CommandTable = Mapping[str, Callable[..., None]]
_INTERRUPTED_EXIT_CODE, _BROKEN_PIPE_EXIT_CODE = 130, 141


def _print_help(program: str, commands: CommandTable, *command_name: str) -> None:
    """Print fire's help on stdout, with no pager. fire writes it to stderr and exits."""
    with contextlib.redirect_stderr(io.StringIO()) as output, contextlib.suppress(SystemExit):
        fire.Fire(dict(commands), [*command_name, "--", "--help"], program)
    print_result(re.sub(r" +(Type: .*|Default: None)\n", "", output.getvalue()).rstrip())


def _dispatch(program: str, commands: CommandTable, argv: list[str]) -> None:
    name = argv[0] if argv else "--help"
    if name == "--version":
        print_result(__version__)
    elif name in (*HELP_FLAGS, "help"):
        _print_help(program, commands)
    elif name not in commands:
        raise UserError(f"There is no command {name}. {suggest_closest_name(name, commands)}")
    elif (arguments := quote_arguments(commands[name], argv[1:])) is None:
        _print_help(program, commands, name)
    else:
        fire.Fire(commands[name], arguments, program)


def run_cli(program: str, commands: CommandTable) -> None:
    """Run the command that `sys.argv` names. A UserError becomes a message and an exit code."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _dispatch(program, commands, sys.argv[1:])
    except UserError as error:
        logger.error(f"Error: {error}")
        sys.exit(error.exit_code)
    except KeyboardInterrupt as interrupt:
        is_search = isinstance(interrupt, SearchInterrupted)
        logger.warning(interrupt if is_search else "Stopped. The same command resumes from here.")
        sys.exit(_INTERRUPTED_EXIT_CODE)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_BROKEN_PIPE_EXIT_CODE)
