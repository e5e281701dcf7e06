from mlmetrics._core.config import Settings
from mlmetrics._core.run import Run, handle_on
from mlmetrics._process.children import Address


def _unpickle(settings: Settings, address: Address) -> Run:
    return handle_on(address, settings.group)
