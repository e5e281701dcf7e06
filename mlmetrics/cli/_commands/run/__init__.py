"""Run a program, and end the runs that it leaves open with their true state.

examples:
  mlmetrics run -- python train.py --lr 0.1
  mlmetrics run --wandb -- torchrun --nproc-per-node 4 train.py

The program has this command's input, output and signals, and its exit status is this command's. If
it dies without finishing a run, as by os._exit(), a segfault or the out-of-memory killer, the run
gets its state and cause, and its sinks get the rest of its points.

A process that the program starts, as a shell script does, shows its exit status only to its own
parent. Its open run takes the program's failure, and stays `lost` if the program succeeds. Sinks
that keep no record of what they have had (console, katib, jsonl to a stream) get nothing more.

--wandb puts a module named wandb first on PYTHONPATH. So the program's Python needs mlmetrics, and
must not be given -E, -I or another PYTHONPATH.
"""

from __future__ import annotations

import argparse
import os
import tempfile
from contextlib import closing
from pathlib import Path

from mlmetrics import compat
from mlmetrics._process.supervisor import Supervisor
from mlmetrics.cli._commands.run import child
from mlmetrics.cli._errors import UsageError
from mlmetrics.cli._render.output import note

# A shell's statuses for a command that cannot be run, and for one that is not found.
_CANNOT_RUN, _NOT_FOUND = 126, 127


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--wandb] -- COMMAND ..."
    parser.add_argument(
        "--wandb",
        action="store_true",
        help="make `import wandb` give mlmetrics.compat.wandb, in the program, its libraries and "
        "its child processes",
    )
    about = "the program and its arguments"
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="COMMAND", help=about)


def run(args: argparse.Namespace) -> int:
    command = args.words[1:] if args.words[:1] == ["--"] else args.words
    if not command:
        raise UsageError("give the command to run, as in: mlmetrics run -- python train.py")
    environment = dict(os.environ)
    if args.wandb:
        folders = str(Path(compat.__file__).with_name("_path")), environment.get("PYTHONPATH")
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    temporary = tempfile.TemporaryDirectory(prefix="mlmetrics-run-", ignore_cleanup_errors=True)
    with temporary as folder, closing(Supervisor(folder)) as supervisor:
        try:
            ended = child.run(command, environment | supervisor.variables)
        except OSError as error:
            advice = f"; try: python {command[0]}" if command[0].endswith(".py") else ""
            note(f"mlmetrics run: cannot run {command[0]!r}: {error.strerror}{advice}")
            return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
        if left := list(supervisor.open_runs()):
            from mlmetrics.cli._commands.run.ending import end_runs

            end_runs(left, ended)
    return child.exit_like(ended)
