"""How Katib's file collector reads lines, with stop rules on: its strictest way."""

import json
import re
from datetime import datetime

FILTER = re.compile(r"([\w|-]+)\s*=\s*([+-]?\d*(\.\d+)?([Ee][+-]?\d+)?)", re.ASCII)
_RFC3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)")


def seconds(stamp):
    assert _RFC3339.fullmatch(stamp), stamp
    return datetime.fromisoformat(stamp.replace("Z", "+00:00")).timestamp()


def collect_text(content, names):
    """(name, value, time) of each observation. What would kill the collector raises."""
    found = []
    for line in content.split("\n"):
        if any(name in line for name in names):
            for name, value in [(m[1], float(m[2])) for m in FILTER.finditer(line)]:
                if name in names:
                    found.append((name, value, seconds(line.split(" ")[0])))
    return found


def collect_json(content, names):
    assert not content or content.endswith("\n")
    return [
        (name, float(row[name]), seconds(row["timestamp"]))
        for row in map(json.loads, content.split("\n")[:-1])
        for name in names
        if isinstance(row.get(name), str)
    ]
