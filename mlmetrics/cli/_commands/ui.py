"""Look at runs in a browser: the best configuration, a table, live curves and the sweep.

It needs the ui extra. It only reads, and only for whoever has the token in the URL that it prints.
MLMETRICS_UI_TOKEN sets a token that outlasts a restart.

examples:
  mlmetrics ui
  mlmetrics ui lightning_logs
  mlmetrics ui /data/runs http://localhost:9090 --port 8000 --no-browser
"""

from __future__ import annotations

import argparse
import errno
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from mlmetrics._util.env import env
from mlmetrics.cli import _options
from mlmetrics.cli._errors import Failure
from mlmetrics.cli._render.output import note
from mlmetrics.readers import Reader

if TYPE_CHECKING:
    from mlmetrics.ui._server import Server

_PORT = 7337


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_scope(parser)
    about = f"the port; 0 takes any that is free (default: {_PORT}, or any if that is taken)"
    parser.add_argument("--port", type=_port, metavar="N", help=about)
    about = "the address to listen on (default: 127.0.0.1)"
    parser.add_argument("--host", default="127.0.0.1", metavar="ADDRESS", help=about)
    parser.add_argument("--no-browser", action="store_true", help="only print the URL")
    _options.add_event_options(parser)


def _port(text: str) -> int:
    kind = "a port from 0 to 65535"
    return int(_options.number(text, lambda n: 0 <= n < 2**16 and n.is_integer(), kind))


def run(args: argparse.Namespace) -> int:
    import threading
    import webbrowser

    from mlmetrics.ui._extra import require

    require("The page", "plotly", "waitress", "werkzeug")
    server = _listening(_options.open_reader(args, must_exist=False), args)
    view = [("job", args.job)] if args.job else []
    view += [("where", str(test)) for test in args.where]
    fragment = f"#{urlencode(view)}" if view else ""
    print(server.url + fragment, flush=True)
    note("Press Ctrl-C to stop.")
    if not args.no_browser:
        url = server.launch_url() + fragment
        # Some browsers do not return until they are closed.
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
    server.run()
    return 0


def _listening(reader: Reader, args: argparse.Namespace) -> Server:
    from mlmetrics.ui._server import Server

    for port in (_PORT, 0) if args.port is None else (args.port,):
        try:
            return Server(reader, args.host, port, env("MLMETRICS_UI_TOKEN"))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise Failure(f"cannot listen on {args.host}: {error.strerror}") from None
    raise Failure(f"port {args.port} is taken; choose another with --port")
