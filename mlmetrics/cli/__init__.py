"""The `mlmetrics` command."""

from __future__ import annotations

import argparse
import gc
import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from importlib import import_module

from mlmetrics import __version__
from mlmetrics._util.log import logger
from mlmetrics.cli._errors import UsageError, is_expected
from mlmetrics.cli._parser import Parser
from mlmetrics.cli._render.output import note

__all__ = ["main"]

# Modules of _commands/, with `add_arguments(parser)` and `run(args)`, which gives the exit status.
# The first line of its docstring is its entry in --help, and the rest follows its own options.
_COMMANDS: tuple[str, ...] = (
    "run",
    "runs",
    "show",
    "watch",
    "plot",
    "ui",
    "report",
    "compare",
    "importance",
    "diff",
    "check",
    "annotate",
    "doctor",
    "summarize",
    "export",
    "clean",
)  # fmt: skip

# What a shell reports for a process that SIGINT or SIGPIPE ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line. The result is the exit status: 0, 1 for a failure, 2 for bad usage."""
    if argv is None:
        # The process is ours, and frequent collections slow a listing of thousands of runs.
        # `runs` soon ends, and keeps nearly all that it makes until then.
        gc.set_threshold(2_000_000 if sys.argv[1:2] == ["runs"] else 100_000)
    try:
        # A process that was started with its standard output closed has None there.
        with _warnings_on_stderr(), redirect_stdout(sys.stdout or io.StringIO()):
            return _dispatch(argv)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        return _PIPE_CLOSED
    finally:
        _drop_unwritable_output()


def _drop_unwritable_output() -> None:
    """Discard output that cannot be flushed, or Python reports the error again at exit."""
    try:
        print(end="", flush=True)
    except OSError:
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _dispatch(argv: Sequence[str] | None) -> int:
    words = sys.argv[1:] if argv is None else argv
    # Importing every command would take longer than most of them do.
    parser = _parser(words[:1] if words and words[0] in _COMMANDS else _COMMANDS)
    try:
        args, rest = parser.parse_known_args(argv)
        # argparse takes no further location once an option has come between.
        if hasattr(args, "location") and not any(word.startswith("-") for word in rest):
            args.location = [*args.location, *rest]
        elif rest:
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
    except SystemExit as stop:
        return 2 if stop.code else 0
    if args.command is None:
        parser.print_help(sys.stderr)
        return 2
    try:
        status: int = args.execute(args)
        sys.stdout.flush()
        return status
    except Exception as error:
        if not is_expected(error):
            raise
        note(f"mlmetrics {args.command}: {error}")
        return 2 if isinstance(error, UsageError) else 1


def _parser(names: Sequence[str] = _COMMANDS) -> argparse.ArgumentParser:
    parser = Parser(
        prog="mlmetrics",
        description="Look at training runs, and send them where they are needed.",
        epilog="`mlmetrics COMMAND --help` gives a command's options and examples.",
    )
    parser.add_argument("--version", action="version", version=f"mlmetrics {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name in names:
        module = import_module(f"._commands.{name}", __name__)
        summary, _, rest = (module.__doc__ or "").strip().partition("\n")
        command = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=rest.strip("\n"),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(execute=module.run)
    return parser


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            for line in f"{record.levelname.lower()}: {self.format(record)}".split("\n"):
                note(line)


@contextmanager
def _warnings_on_stderr() -> Iterator[None]:
    handler = _Stderr(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
