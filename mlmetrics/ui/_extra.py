"""The ui extra, and the files that a page is made of."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

STATIC = Path(__file__).with_name("static")


def require(purpose: str, *modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            message = f"{purpose} needs the ui extra: pip install 'mlmetrics-sdk[ui]'"
            raise ModuleNotFoundError(message, name=module)


def plotly_script() -> Path:
    """The JavaScript in plotly's wheel. It is found without importing plotly, which takes long."""
    spec = find_spec("plotly")
    assert spec and spec.origin
    return Path(spec.origin).with_name("package_data") / "plotly.min.js"
