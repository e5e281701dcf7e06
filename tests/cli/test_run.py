"""`mlmetrics run`, as the parent of real programs."""

import os
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics._journal import files
from mlmetrics.cli._commands.run.child import Ended
from mlmetrics.cli._commands.run.ending import end_of
from tests.support import need, pairs, until, wait_for

RUN = [sys.executable, "-m", "mlmetrics", "run"]
TRAIN = """
import ctypes, os, signal, sys, mlmetrics
run = mlmetrics.init("job", "a", sinks=sys.argv[1:])
for step in (1, 2, 3):
    mlmetrics.log("loss", step, step)
"""


@pytest.fixture
def start():
    """Starts a script under the command, in a process group of its own."""
    started = []

    def start(script, *arguments, options=(), launcher=(sys.executable,), **env):
        Path("train.py").write_text(textwrap.dedent(script))
        command = [*RUN, *options, "--", *launcher, "train.py", *arguments]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = {**os.environ, "MLMETRICS_INTERVAL": "1000", **env}
        started.append(
            subprocess.Popen(command, env=env, text=True, start_new_session=True, **pipes)
        )
        return started[-1]

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def view():
    return mlmetrics.read().run("a")


def shell(line):
    """A launcher that stays the script's parent."""
    return "sh", "-c", line.replace("TRAIN", f'{sys.executable} "$0"')


def test_arguments_streams_and_the_status_pass_through(start):
    script = "import sys; print(input(), sys.argv[1:]); print('oh', file=sys.stderr); sys.exit(7)"
    process = start(script, "--wandb", "--", "-h", "a b")
    assert process.communicate("in\n") == ("in ['--wandb', '--', '-h', 'a b']\n", "oh\n")
    assert process.returncode == 7


@pytest.mark.parametrize(
    ("command", "status", "text"),
    [
        ([], 2, "give the command"),
        (["absent"], 127, "'absent'"),
        (["./a.py"], 126, "python ./a.py"),
    ],
)
def test_a_command_that_cannot_run(command, status, text):
    Path("a.py").touch()
    done = subprocess.run([*RUN, "--", *command], capture_output=True, text=True)
    assert (done.returncode, text in done.stderr) == (status, True)


@pytest.mark.parametrize(
    ("last_line", "status", "state", "error"),
    [
        ("os._exit(0)", 0, "finished", None),
        ("run.stop('enough'); os._exit(0)", 0, "stopped", None),
        ("os._exit(3)", 3, "failed", "SystemExit: exit status 3 (at step 3)"),
        ("ctypes.string_at(0)", -11, "failed", "SIGSEGV: Segmentation fault (at step 3)"),
        ("os.kill(os.getpid(), 9)", -9, "failed", "SIGKILL: Killed (at step 3)"),
        ("os.kill(os.getpid(), signal.SIGHUP)", -1, "terminated", None),
        ("1 / 0", 1, "failed", "ZeroDivisionError: division by zero (at step 3)"),
        ("run.finish(); os._exit(3)", 3, "finished", None),
    ],
)
def test_a_run_gets_its_true_end_and_its_sinks_every_point_once(
    start, gateway, last_line, status, state, error
):
    sinks = "jsonl=out.jsonl", f"pushgateway={gateway.url}"
    script = TRAIN.replace("\n    mlmetrics.log", "\n    run.flush()\n    mlmetrics.log")
    wait_for(start(script + last_line, *sinks), status=status)
    assert (view().state, view().error and str(view().error)) == (state, error)
    assert pairs(mlmetrics.read("out.jsonl").run("a").history("loss")) == [(1, 1), (2, 2), (3, 3)]
    sent = mlmetrics.read(gateway.url).run("a")
    assert (sent.state, sent.metrics["loss"].last) == (state, 3)


@pytest.mark.parametrize("has_glibc", [True, False])
@pytest.mark.parametrize(("status", "state"), [(0, "finished"), (3, "failed")])
def test_sinks_get_an_exit_status_that_python_hides_from_the_run(start, has_glibc, status, state):
    Path("early.py").write_text("from sys import exit\ndef end(status): exit(status)")
    script = f"import early\n{TRAIN}{'' if has_glibc else 'del ctypes.CDLL'}\nearly.end({status})"
    assert wait_for(start(script, "jsonl=out.jsonl"), status=status).stderr == ""
    sent = mlmetrics.read("out.jsonl").run("a")
    assert (sent.state, sent.metrics["loss"].count, view().state) == (state, 3, state)
    assert (view().error and view().error.message) == ("exit status 3" if status else None)


def test_a_run_that_was_ended_for_its_program_can_be_resumed(start):
    wait_for(start(TRAIN + "os._exit(3)"), status=3)
    with mlmetrics.init("job", "a"):
        assert view().state == "running"
        mlmetrics.log("loss", 4, 4)
    assert (view().state, view().error, view().metrics["loss"].count) == ("finished", None, 4)


def test_a_sink_that_is_down_is_named_and_the_status_still_passes(start, gateway):
    url = gateway.url
    gateway.stop()
    process = start(TRAIN + "os._exit(3)", f"pushgateway={url}", MLMETRICS_EXIT_TIMEOUT="0.2")
    assert "To send it later: mlmetrics export" in wait_for(process, status=3).stderr


def test_a_process_below_the_command_takes_its_failure_but_not_its_success(start):
    wait_for(start(TRAIN + "ctypes.string_at(0)", launcher=shell("TRAIN; exit $?")), status=139)
    assert (view().state, view().error.type) == ("failed", "SIGSEGV")
    done = wait_for(start(TRAIN + "ctypes.string_at(0)", launcher=shell("TRAIN; true")))
    assert (view().state, "'a' is lost" in done.stderr) == ("lost", True)


def test_a_run_that_outlives_the_command_is_left_alone(start):
    script = TRAIN + "open('ready', 'w').close(); signal.pause()"
    line = "TRAIN >/dev/null 2>&1 & until [ -e ready ]; do sleep 0.05; done; exit 1"
    wait_for(start(script, launcher=shell(line)), status=1)
    assert view().state == "running"


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_the_program_gets_each_signal_once(start, send):
    script = """
        import signal
        wanted = {signal.SIGINT, signal.SIGUSR1, signal.SIGTERM, signal.SIGUSR2}
        signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
        print("ready", flush=True)
        while (number := signal.sigwait(wanted)) != signal.SIGUSR2:
            print(number.name, flush=True)
    """
    process = start(script)
    assert process.stdout.readline() == "ready\n"
    for number in (signal.SIGINT, signal.SIGUSR1):
        send(process.pid, number)
        assert process.stdout.readline() == f"{number.name}\n"
    process.send_signal(signal.SIGUSR2)  # It is passed on after any second copy of the others.
    assert (process.stdout.read(), process.wait()) == ("", 0)


def test_sigterm_terminates_a_run_that_has_no_handler(start):
    process = start(TRAIN + "print(flush=True); signal.pause()", MLMETRICS_SIGNALS="0")
    process.stdout.readline()
    process.terminate()
    wait_for(process, status=-signal.SIGTERM)
    assert view().state == "terminated"


def test_killing_the_command_kills_the_program(start):
    process = start(TRAIN + "print(flush=True); signal.pause()")
    process.stdout.readline()
    process.kill()
    until(lambda: not files.is_held(Path(".mlmetrics/job/a")))
    wait_for(process, status=-signal.SIGKILL)


def test_a_kill_of_the_whole_group_leaves_no_secret_in_a_file(start, tmp_path, gateway):
    script = """
        import pickle, signal, wandb
        run = wandb.init(config={"api_key": "made-up-" + "key"})
        assert pickle.loads(pickle.dumps(run)).config.api_key == run.config.api_key
        print(flush=True)
        signal.pause()
    """
    (temporary := tmp_path / "tmp").mkdir()
    url = gateway.url.replace("//", "//me:made-up-password@")
    process = start(script, options=["--wandb"], TMPDIR=str(temporary), MLMETRICS_PUSHGATEWAY=url)
    assert process.stdout.readline() == "\n"
    os.killpg(process.pid, signal.SIGKILL)
    assert list(temporary.glob("mlmetrics-run-*/*.run"))
    left = [path.read_bytes() for path in temporary.rglob("*") if path.is_file()]
    assert not any(b"made-up" in content for content in left)


@pytest.mark.parametrize(
    ("status", "is_own", "cause"),
    [
        (-9, True, "OutOfMemory"),
        (137, False, "OutOfMemory"),
        (1, False, "OutOfMemory"),  # as from torchrun
        (-11, True, "SIGSEGV"),
        (137, True, "SystemExit"),
    ],
)
def test_a_kill_for_lack_of_memory_explains_only_what_it_can_have_caused(status, is_own, cause):
    ended = Ended(pid=1, status=status, was_asked_to_end=False, memory_ran_out=True)
    assert end_of(ended, is_own=is_own).error[0] == cause


def test_with_wandb_libraries_and_child_processes_import_ours(start):
    script = """
        import importlib.metadata, importlib.util, multiprocessing, subprocess, sys
        assert importlib.util.find_spec("wandb")
        from wandb.sdk.lib.config_util import ConfigError
        import wandb.errors, wandb.sdk.wandb_run
        from wandb.wandb_run import Run
        import mlmetrics.compat.wandb

        def work(attach_id):
            wandb._attach(attach_id).log({"loss": 2})

        if __name__ == "__main__":
            assert wandb is mlmetrics.compat.wandb and issubclass(ConfigError, wandb.errors.Error)
            assert importlib.metadata.version("wandb") == wandb.__version__
            run = wandb.init(id="a")
            assert isinstance(run, Run) and wandb.run is run
            spawn = multiprocessing.get_context("spawn")
            child = spawn.Process(target=work, args=(run._attach_id,))
            child.start()
            child.join()
            subprocess.run([sys.executable, "-c", "import wandb; wandb.init(id='b')"], check=True)
    """
    wait_for(start(script, options=["--wandb"]))
    assert [each.run_id for each in mlmetrics.read().runs()] == ["a", "b"]
    assert pairs(view().history("loss")) == [(0, 2)]


def test_a_wandb_script_that_dies_keeps_its_open_row_and_its_event_files(start, tmp_path):
    need("tensorboardX")
    script = """
        import os, wandb
        from tensorboardX import SummaryWriter
        wandb.init(id="a", sync_tensorboard=True)
        with SummaryWriter() as writer:
            writer.add_scalar("reward", 5, 100)
        for step in (1, 2):
            wandb.log({"loss": step}, step=step)
        os.kill(os.getpid(), 9)
    """
    (temporary := tmp_path / "tmp").mkdir()
    wait_for(start(script, options=["--wandb"], TMPDIR=str(temporary)), status=-9)
    found = {name: pairs(history) for name, history in view().histories().items()}
    assert found == {"loss": [(1, 1), (2, 2)], "reward": [(100, 5)]}
    assert not list(temporary.glob("mlmetrics-[rw]*"))
