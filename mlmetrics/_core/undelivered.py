"""The warning of a run that ends before a sink has all of it."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from mlmetrics._process.children import Address
from mlmetrics._util.log import logger
from mlmetrics.sinks._base import destination_of

if TYPE_CHECKING:
    from mlmetrics._delivery.sender import SinkSender


def report_undelivered(sender: SinkSender, address: Address, root: Path) -> None:
    stats = sender.stats()
    count = stats.pending + stats.given_up
    what = f"{count:,} point{'' if count == 1 else 's'}" if count else "the final state"
    if not address.directory:
        remedy = "There is no journal on disk to send it from later."
    elif not sender.sink.spec:
        remedy = f"mlmetrics.read({str(root)!r}) still has everything."
    else:
        command = ["mlmetrics", "export", str(root), f"--job={address.job}"]
        command += [f"--run={address.run_id}", "--to", stats.name]
        remedy = f"To send the rest later: {shlex.join(command)}"
        if destination_of(sender.sink):
            remedy = f"The next run with this directory and sink tries again. {remedy}"
    logger.warning(
        "Run %r ended without delivering %s to the sink %s (%s). %s",
        address.run_id,
        what,
        stats.name,
        sender.cause(),
        remedy,
    )
