"""Runs' media in a notebook, as the page shows them. This needs no extra."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from itertools import cycle

from mlmetrics._model import NotFound
from mlmetrics._model.identity import short_id
from mlmetrics.readers import RunView
from mlmetrics.ui._catalog import key_of
from mlmetrics.ui._extra import STATIC
from mlmetrics.ui._inline import scripts
from mlmetrics.ui._stored_media import stored_media
from mlmetrics.ui._table import PALETTE

_ORDER = ("image", "text", "table", "histogram")
_PANEL_HEIGHT, _GREATEST_HEIGHT = 350, 720


@dataclass(frozen=True)
class Frame:
    """What a notebook displays."""

    html: str

    def _repr_html_(self) -> str:
        return self.html

    def __repr__(self) -> str:
        return "<media, which a notebook displays>"


def show_media(
    runs: RunView | Iterable[RunView],
    names: str | Iterable[str] | None = None,
    *,
    megabytes: int = 10,
) -> Frame:
    """For a notebook: these media of the runs, or all, side by side and with step sliders.

    The cell holds as many steps as fit in `megabytes`, evenly spaced and always with the last.
    """
    views = [runs] if isinstance(runs, RunView) else list(runs)
    wanted = [names] if isinstance(names, str) else list(names or ())
    known = {name for view in views for name in view.media}
    for name in wanted:
        if name not in known:
            raise NotFound("media name", name, known)
    panels: dict[tuple[str, str], list[dict[str, str]]] = {}
    for view, colour in zip(views, cycle(PALETTE)):
        label = view.name or short_id(view.run_id)
        run = {"key": key_of(view), "label": label, "colour": colour, "version": ""}
        for name, kind in view.media.items():
            if name in wanted or not wanted:
                panels.setdefault((kind, name), []).append(run)
    stored = stored_media(views, megabytes * 10**6, wanted)
    about = {
        "panels": [
            {"kind": kind, "name": name, "runs": panels[kind, name]}
            for kind, name in sorted(panels, key=lambda each: _ORDER.index(each[0]))
        ],
        "note": f"This cell {stored.note}",
    }
    # With no "<", no text can end the element that holds it.
    data = f'{json.dumps(about)[:-1]},"answers":[{",".join(stored.answers)}]}}'.replace(
        "<", r"\u003c"
    )
    styles = "".join((STATIC / f"{n}.css").read_text("utf-8") for n in ("base", "parts", "media"))
    page = (
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        *scripts("media-notebook.js", "media-*.js", "dom.js", "format.js"),
        f'<style>{styles}</style><script type="application/json" id="stored-media">{data}</script>',
    )
    height = min(_PANEL_HEIGHT * len(panels) + 70, _GREATEST_HEIGHT)
    style = f"width:100%;height:{height}px;border:0;resize:vertical;overflow:auto"
    return Frame(
        f'<iframe title="Media" sandbox="allow-scripts" style="{style}" '
        f'srcdoc="{escape("".join(page))}"></iframe>'
    )
