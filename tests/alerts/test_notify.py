"""The notify sink, against a webhook on loopback."""

import json
import logging
import pickle
import random
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.adapters.loop import Loop
from mlmetrics.cli import main
from tests.support import need, run_script, until

SECRET = "T0k3n@x/s3cr3t"
KILLED = """
    import os, sys, mlmetrics
    mlmetrics.init("j", "r", sinks=sys.argv[1:])
    mlmetrics.log("loss", 1.0, 7)
    mlmetrics.flush()
    os.kill(os.getpid(), 9)
"""


class Webhook(ThreadingHTTPServer):
    """Answers with each of `refusals` first, and repeats the path as servers do."""

    def __init__(self):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = self.server.refusals.pop(0) if self.server.refusals else 200
                self.server.paths.add(self.path)
                self.server.got += [body] * (status == 200)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(f"Cannot POST {self.path}".encode())

            def log_message(self, *arguments):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.got, self.refusals, self.paths = [], [], set()
        self.address = f"127.0.0.1:{self.server_port}"
        self.sink = f"notify=http://{self.address}/{SECRET}/?key=v4lu3"

    def told(self):
        return [(each["event"], [a["message"] for a in each["alerts"]]) for each in self.got]


@pytest.fixture
def hook():
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_each_alert_and_each_end_is_told_once_over_attempts_and_exports(hook):
    with pytest.raises(MemoryError), mlmetrics.init("j", "r", sinks=[hook.sink]) as run:
        run.log("loss", 1.0, 3)
        run.flush()
        assert hook.got == []
        run.alert("one")
        run.flush()
        raise MemoryError("full")
    with mlmetrics.init("j", "r", sinks=[hook.sink]) as run:
        run.flush()
    assert main(["export", ".mlmetrics", "--to", hook.sink]) == 0
    assert hook.told() == [("alert", ["one"]), ("failed", []), ("finished", [])]
    assert (
        hook.got[1]["text"]
        == "Run j/r has failed\nIt reached step 3.\nMemoryError: full (at step 3)"
    )
    assert [each["level"] for each in hook.got] == ["warning", "error", "info"]
    assert hook.paths == {f"/{SECRET}/?key=v4lu3"}


def test_a_burst_is_combined_and_nothing_of_it_is_lost(hook):
    with mlmetrics.init("j", "r", sinks=[hook.sink]) as run:
        for index in range(30):
            run.alert(f"number {index}")
            run.flush()
    assert len(hook.got) == 6
    assert [text for _, texts in hook.told() for text in texts] == [
        f"number {i}" for i in range(30)
    ]
    assert "15 more alerts" in hook.got[-1]["text"]


@pytest.mark.parametrize(("status", "told"), [(503, [("finished", [])]), (404, [])])
def test_an_outage_is_retried_and_the_url_is_shown_nowhere(hook, status, told, caplog, capsys):
    # The end may be offered both just before and on closing. Only a third offer is a retry.
    hook.refusals = [status] * 2
    with mlmetrics.init("j", "r", sinks=[hook.sink], params={"sinks": hook.sink}) as run:
        pass
    assert hook.told() == told and f"HTTP {status}" in caplog.text
    main(["doctor", "--to", hook.sink])
    stored = b"".join(p.read_bytes() for p in Path(".mlmetrics").rglob("*") if p.is_file())
    shown = caplog.text + repr(run.stats()) + "".join(capsys.readouterr())
    assert "s3cr3t" not in shown + stored.decode("latin-1") and "v4lu3" not in shown


def test_the_hidden_url_of_a_message_is_not_taken_for_one(hook):
    hidden = str(pickle.loads(pickle.dumps(mlmetrics.sinks.Notify(hook.sink[7:]))))
    with pytest.raises(ValueError, match="give the URL itself"):
        mlmetrics.init(sinks=[hidden])


def test_users_text_mentions_nobody_and_links_nowhere(hook):
    text = "<!channel> @everyone <http://a|b> [c](http://d) x < y\n\x1b[2J"
    with mlmetrics.init("j", "r", name="<@U1>", sinks=[hook.sink]) as run:
        run.alert(text)
    shown = "\n".join(each["text"] for each in hook.got)
    assert hook.told()[0][1] == [text] and "x < y" in shown
    assert not [each for each in ("<!", "@everyone", "<http", "](", "<@", "\x1b") if each in shown]


def test_mlmetrics_run_tells_of_a_killed_program(hook):
    prefix = [sys.executable, "-m", "mlmetrics", "run", "--"]
    run_script(KILLED, hook.sink, prefix=prefix, status=-9)
    assert hook.told() == [("failed", [])] and "SIGKILL" in hook.got[0]["text"]


def test_the_next_attempt_tells_of_a_lost_one_unless_an_export_has(hook):
    run_script(KILLED, hook.sink, status=-9)
    run_script(KILLED, hook.sink, status=-9)
    for _ in range(2):
        main(["export", ".mlmetrics", "--to", hook.sink])
    with mlmetrics.init("j", "r", sinks=[hook.sink]):
        pass
    assert [event for event, _ in hook.told()] == ["restarted", "lost", "finished"]


def test_an_export_that_follows_a_gateway_tells_of_an_alert_and_a_lost_run(hook, gateway):
    command = [sys.executable, "-m", "mlmetrics", "export", gateway.url, "--to", hook.sink]
    script = KILLED.replace("mlmetrics.flush()", "mlmetrics.alert('hot'); mlmetrics.flush()")
    with subprocess.Popen([*command, "--follow", "--interval", "0.1"]) as export:
        try:
            env = {"MLMETRICS_INTERVAL": "0.1"}
            run_script(script, f"pushgateway={gateway.url}", status=-9, env=env)
            until(lambda: hook.got and hook.got[-1]["event"] == "lost")
        finally:
            export.terminate()
    assert [text for _, texts in hook.told() for text in texts] == ["hot"]
    assert [event for event, _ in hook.told()].count("lost") == 1


def test_other_urls_go_through_apprise(hook):
    need("apprise")
    with mlmetrics.init("j", "r", sinks=[f"notify=json://{hook.address}/s3cr3t"]) as run:
        run.alert("<b>hot</b>", level="error")
    assert "<b>hot</b>" in hook.got[0]["message"] and hook.got[0]["type"] == "failure"
    assert hook.got[-1]["title"] == "Run j/r has finished"
    with pytest.raises(ValueError, match="Apprise does not accept") as refusal:
        mlmetrics.init(sinks=["notify=nosuch://s3cr3t"])
    assert "s3cr3t" not in str(refusal.value)


def test_two_spikes_of_one_record_are_both_told(hook):
    noise = random.Random(0)
    with mlmetrics.init("j", "r", sinks=[hook.sink]):
        loop = Loop(every_n_steps=200)
        for _ in loop.steps(400):
            loop.log(loss=90.0 if loop.step in (250, 333) else noise.gauss(2, 0.05))
    assert [alert["step"] for each in hook.got for alert in each["alerts"]] == [250, 333]


@pytest.mark.parametrize("scheme", ["http", "json"])
def test_no_librarys_debug_log_has_the_url(hook, scheme, caplog):
    need("apprise")
    caplog.set_level(logging.DEBUG)
    with mlmetrics.init("j", "r", sinks=[f"notify={scheme}://{hook.address}/s3cr3t"]):
        pass
    logging.getLogger("urllib3.connectionpool").debug("the program's own")
    assert hook.got and "s3cr3t" not in caplog.text and "the program's own" in caplog.text
