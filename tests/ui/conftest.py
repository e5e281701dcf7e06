from functools import partial
from types import SimpleNamespace

import pytest

import mlmetrics
from tests.support import need, require
from tests.support.browser import chromium, served
from tests.ui.jobs import record_jobs
from tests.ui.sweep import record_sweep


@pytest.fixture(scope="session")
def sweep(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sweep")
    record_sweep(directory)
    return directory


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    """One server of the jobs in jobs.py. A test may add a job of its own to its `directory`."""
    need("scipy", "sklearn", "optuna")
    directory = tmp_path_factory.mktemp("jobs")
    record_jobs(directory)
    with served(directory) as url:
        yield SimpleNamespace(url=url, directory=directory, read=partial(mlmetrics.read, directory))


# Not for the session: while it is open, its thread can run no other event loop.
@pytest.fixture(scope="module")
def browser():
    require("playwright.sync_api").expect.set_options(timeout=20_000)
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """A tab. An error in its console fails the test, and so does a request to another machine."""
    tab = browser.new_page(viewport={"width": 1280, "height": 900})
    tab.set_default_timeout(20_000)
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
