"""Check the settings and every sink, and say how to fix what is wrong.

Run it in the environment that training runs in. It stores nothing, here or on a
server, and shows no credentials. The exit status is 1 if it finds a problem.

A sink is tried with a request such as a write of no series, which the server may log. That finds a
dead server, refused credentials, TLS faults, a wrong path or port, another kind of server, and a
file that cannot be written. --prometheus asks whether that server has series of any run, whether it
scrapes a Pushgateway, and whether that scrape lacks `honor_labels: true`.

examples:
  mlmetrics doctor
  mlmetrics doctor --to pushgateway=localhost:9091 --prometheus localhost:9090
"""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from mlmetrics._core import config
from mlmetrics._net.endpoint import endpoint
from mlmetrics._util.log import without_credentials
from mlmetrics.cli import _options
from mlmetrics.cli._commands.doctor import undelivered
from mlmetrics.cli._commands.doctor.settings import Setting, findings, in_force
from mlmetrics.cli._errors import UsageError
from mlmetrics.cli._render import format
from mlmetrics.cli._render.output import print_json, safe
from mlmetrics.cli._render.table import Cell, Column, table
from mlmetrics.cli._render.terminal import BOLD, DIM, GREEN, RED, YELLOW, Terminal
from mlmetrics.sinks import _registry
from mlmetrics.sinks._base import BaseSink, Finding
from mlmetrics.sinks._checks import writable

_STYLES = {"ok": GREEN, "warning": YELLOW, "problem": RED}
_NO_SINK = Finding(
    "warning",
    "none is set, so runs stay in their directory unless the code names a sink",
    "For Prometheus, set MLMETRICS_PUSHGATEWAY=HOST:9091 or MLMETRICS_SINKS=remote-write=URL.",
)


@dataclass(frozen=True)
class _Check:
    subject: str
    source: str | None
    findings: list[Finding]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--to",
        action="append",
        default=[],
        metavar="SINK",
        help="also check this sink, such as one that the code names; may be repeated",
    )
    parser.add_argument(
        "--prometheus", metavar="URL", help="also check that runs can show up in this Prometheus"
    )
    parser.add_argument(
        "--timeout",
        type=_options.seconds,
        default=5.0,
        metavar="SECONDS",
        help="how long to wait for each answer (default: 5)",
    )
    _options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    try:
        prometheus = args.prometheus and endpoint(args.prometheus, None, None).url
    except ValueError as error:
        raise UsageError(f"--prometheus: {error}") from None
    faults: dict[str, str] = {}
    settings = config.resolve(faults=faults)
    rows, terminal, checks = in_force(settings, faults), Terminal.detect(), []
    if not args.json:
        _print_settings(terminal, rows)
    for check in _checks(settings, faults, prometheus, args):
        checks.append(check)
        if not args.json:
            _print_check(terminal, check)
    levels = [finding.level for check in checks for finding in check.findings]
    if args.json:
        print_json({"ok": "problem" not in levels, "settings": rows, "checks": checks})
    else:
        counts = (format.count(levels.count(n), n) for n in ("problem", "warning") if n in levels)
        print(f"\n{', '.join(counts) or 'No problems'}.")
    return int("problem" in levels)


def _checks(
    settings: config.Settings,
    faults: dict[str, str],
    prometheus: str | None,
    args: argparse.Namespace,
) -> Iterator[_Check]:
    if found := list(findings(settings, faults)):
        yield _Check("environment", None, found)
    yield _Check(f"directory {settings.root}", None, [writable(settings.root, directory=True)])
    if found := list(undelivered.findings(settings.root)):
        yield _Check("undelivered runs", None, found)
    specs: list[str] = []
    described = [*_registry.in_environment(), *((text, "--to") for text in args.to)]
    for description, source in described:
        try:
            sink = _registry.make(description)
        except (ValueError, ImportError) as error:
            yield _Check("sink", source, [Finding("problem", str(error))])
            continue
        if sink.spec not in specs:
            specs.append(sink.spec)
            yield _Check(sink.spec, source, [_check_sink(sink, args.timeout)])
    if not described:
        yield _Check("sinks", None, [_NO_SINK])
    if prometheus:
        # Imported here, since it loads requests, which other commands may not need.
        from mlmetrics.cli._commands.doctor import scraping

        found = list(scraping.check(args.prometheus, specs, args.timeout))
        yield _Check(f"Prometheus {prometheus}", "--prometheus", found)


def _check_sink(sink: BaseSink, timeout: float) -> Finding:
    try:
        return sink.check(timeout)
    except Exception as error:  # A plug-in's fault must not hide the other checks.
        reason = without_credentials(f"{type(error).__name__}: {error}")
        return Finding("problem", f"its check failed: {reason}")


def _print_settings(terminal: Terminal, rows: Sequence[Setting]) -> None:
    styles = [DIM * (row.source == "default") for row in rows]
    columns = [
        Column(header, [Cell(getattr(r, field), s) for r, s in zip(rows, styles, strict=True)])
        for header, field in (("setting", "variable"), ("from", "source"), ("value", "value"))
    ]
    print(*table(replace(terminal, columns=None), columns).lines, sep="\n", flush=True)


def _print_check(terminal: Terminal, check: _Check) -> None:
    source = f" (from {check.source})" if check.source else ""
    print(f"\n{terminal.paint(safe(check.subject), BOLD)}{source}")
    for finding in check.findings:
        label = terminal.paint(f"{finding.level:<7}", _STYLES[finding.level])
        for text in filter(None, (finding.text, finding.fix)):
            room = max((terminal.columns or 1_000_000) - 11, 20)
            for line in textwrap.wrap(
                safe(text), room, break_long_words=False, break_on_hyphens=False
            ):
                print(f"  {label}  {line}", flush=True)
                label = " " * 7
