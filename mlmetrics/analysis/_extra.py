"""The stats extra, which intervals, contenders and importance need."""

from importlib.util import find_spec

INSTALL = "pip install 'mlmetrics-sdk[stats]'"


def require(module: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise ModuleNotFoundError(f"{purpose} needs the stats extra: {INSTALL}", name=module)
