import pytest

from tests.support import require
from tests.support.browser import chromium
from tests.ui.sweep import record_sweep


@pytest.fixture(scope="session")
def sweep(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sweep")
    record_sweep(directory)
    return directory


# Not for the session: while it is open, its thread can run no other event loop.
@pytest.fixture(scope="module")
def browser():
    require("playwright.sync_api").expect.set_options(timeout=60_000)
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """A tab. An error in its console fails the test, and so does a request to another machine."""
    tab = browser.new_page(viewport={"width": 1280, "height": 900})
    tab.set_default_timeout(60_000)
    tab.errors, tab.requested = [], []
    tab.on("pageerror", lambda error: tab.errors.append(error.stack))
    tab.on(
        "console", lambda each: each.type in ("error", "warning") and tab.errors.append(each.text)
    )
    tab.on("request", lambda request: tab.requested.append(request.url))
    yield tab
    tab.close()
    assert tab.errors == []
    local = ("http://127.0.0.", "file:", "data:", "blob:")
    assert [url for url in tab.requested if not url.startswith(local)] == []
