"""A real Chromium, and `mlmetrics ui` in a process of its own."""

import signal
from contextlib import contextmanager

from tests.support import need, require, wait_for
from tests.support.cli import start_cli
from tests.support.servers import binary

# Chromium would look up its maker's hosts. No name resolves, so nothing leaves the machine.
FLAGS = [
    "--disable-background-networking",
    "--disable-gpu",
    "--disable-3d-apis",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.*",
]


@contextmanager
def chromium():
    program = binary("chromium", "chromium-browser", "google-chrome", target="chromium")
    with require("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def served(*args, port=0, env=None):
    """The URL that the command printed. It must end well at Ctrl-C, with no traceback."""
    need("plotly", "waitress", "werkzeug")
    process = start_cli("ui", *args, "--port", port, "--no-browser", env=env)
    try:
        url = process.stdout.readline().strip()
        assert url.startswith("http://"), process.stderr.read()
        yield url
    finally:
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in wait_for(process).stderr
