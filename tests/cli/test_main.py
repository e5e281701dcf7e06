import argparse
import contextlib
import pkgutil
import shlex
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics import cli as package
from tests.support import wait_for
from tests.support.cli import cli, start_cli
from tests.support.servers import free_port


def test_the_version_is_the_installed_one():
    out = wait_for(start_cli("--version")).stdout
    assert out == f"mlmetrics {metadata.version('mlmetrics-sdk')}\n"


def test_no_command_gives_the_list_of_commands():
    err = cli(status=2).err
    assert all(name in err for name in package._COMMANDS)


@pytest.mark.parametrize("name", package._COMMANDS)
def test_the_examples_in_help_are_valid_and_nothing_else_is_public(name):
    lines = cli(name, "--help").out.splitlines()
    examples = [line.strip() for line in lines if line.startswith(f"  mlmetrics {name}")]
    assert examples
    for example in examples:
        command = example.split("  ")[0].split(" > ")[0]
        assert package._parser().parse_args(shlex.split(command)[1:]).command == name
    assert package.__all__ == ["main"]
    assert all(found.name.startswith("_") for found in pkgutil.iter_modules(package.__path__))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("rnus", 2, "invalid choice"),
        ("runs --state done", 2, "invalid choice"),
        ("runs --json --csv", 2, "not allowed with"),
        ("watch --interval 0", 2, "'0' is not a number of seconds above 0"),
        ("plot --smooth 1", 2, "not a weight from 0 to under 1"),
        ("plot --top inf", 2, "not a whole number"),
        ("plot -o loss.jpg", 2, "must end in .png, .svg or .pdf"),
        ("runs typo", 1, "there is no directory typo"),
        ("show wins", 1, "a run is chosen with --run"),
        ("runs --job swep", 1, "no job 'swep'; the jobs are 'sweep'"),
        ("runs --run lost", 1, "no run 'lost'; the runs are 'diverges', 'overfits'"),
        ("runs --sort loss", 1, "no metric 'loss'; the metrics are 'epoch', 'val/accuracy'"),
        ("runs -p rate", 1, "no param 'rate'; the params are 'lr', 'seed'"),
        ("show --run ins", 1, "no run 'ins'"),
        ("show -m 'train/*'", 1, "no metric 'train/*'"),
        ("plot --state lost", 1, "there are no lost runs at .mlmetrics"),
        ("runs http://", 1, "the URL must look like"),
    ],
)
def test_a_mistake_gives_a_message_and_no_traceback(sweep, arguments, status, message):
    out, err = cli(*shlex.split(arguments), status=status)
    assert message in err
    assert not out


def test_with_no_runs_yet_the_message_says_how_to_name_a_place():
    assert "set MLMETRICS_DIR" in cli("runs", status=1).err


@pytest.mark.parametrize("command", ["runs", "show", "plot", "summarize", "export --to console"])
def test_an_empty_directory_is_explained_once(command):
    Path("empty").mkdir()
    err = cli(*command.split(), "empty", status=int(command != "runs")).err
    assert "no runs at empty: the directory is empty" in err
    assert err.count("no runs") == 1


@pytest.mark.parametrize("command", ["runs", "show", "plot", "watch"])
def test_a_dead_server_is_named_without_its_password(command):
    address = f"127.0.0.1:{free_port()}"
    err = cli(command, f"http://ada:hunter22@{address}", status=1).err
    assert f"http://{address}: Connection refused" in err
    assert "hunter22" not in err


def test_a_bug_keeps_its_traceback(sweep, monkeypatch):
    monkeypatch.setattr("mlmetrics.cli._render.runs_table.trend", lambda *arguments: {}["missing"])
    with pytest.raises(KeyError):
        cli("runs")


def test_the_packages_warnings_go_to_standard_error(sweep):
    Path(".mlmetrics/sweep/wins/run.json").write_text("{")
    result = cli("runs", "--json")
    assert result.err.startswith("warning: ")
    assert "run.json is damaged" in result.err
    assert len(result.json()) == 4


@pytest.mark.skipif(sys.platform == "win32", reason="a closed pipe is another error there")
def test_a_reader_that_leaves_early_causes_no_noise():
    with mlmetrics.Run("wide") as run:
        run.log_many({f"metric{number}": number for number in range(2000)})
    process = start_cli("runs", "--json")
    process.stdout.readline()
    process.stdout.close()
    assert process.stderr.read() == ""
    assert process.wait() == 141


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
@pytest.mark.parametrize(
    ("redirection", "status", "err"),
    [(">/dev/full", 1, "mlmetrics runs: [Errno 28] No space left on device\n"), (">&-", 0, "")],
)
def test_output_that_cannot_be_written_gives_no_traceback(sweep, redirection, status, err):
    command = f"PYTHONUNBUFFERED= {shlex.quote(sys.executable)} -m mlmetrics runs {redirection}"
    result = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (status, err)


def test_tables_and_charts_need_no_optional_package(sweep):
    script = """
import sys
sys.modules.update(dict.fromkeys(["matplotlib", "numpy", "pandas", "rich"]))
from mlmetrics.cli import main
commands = [["runs"], ["show"], ["plot"], ["watch", "--until-done"], ["doctor"]]
assert [main(command) for command in commands] == [0] * 5
sys.exit(main(["plot", "-o", "loss.png"]))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr.endswith("needs the matplotlib package: pip install matplotlib\n")
    assert result.returncode == 1


@pytest.mark.parametrize("name", package._COMMANDS)
def test_no_option_keeps_only_its_last_value(name):
    command = package._parser()._subparsers._group_actions[0].choices[name]
    for action in command._actions:
        if action.option_strings and action.nargs != 0:
            args = argparse.Namespace()
            action(command, args, ["first"])
            with contextlib.suppress(argparse.ArgumentError):
                action(command, args, ["second"])
            assert "first" in repr(getattr(args, action.dest)), action.option_strings


def test_a_second_value_is_refused_by_name_and_the_same_one_is_not():
    with mlmetrics.init("a"):
        mlmetrics.log("loss", 1)
    assert "--job: it takes one value" in cli("runs", "--job", "a", "--job=b", status=2).err
    cli("runs", "--job", "a", "--job", "a")
