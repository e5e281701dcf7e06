import pytest


@pytest.fixture(scope="session")
def task():
    from tests.adapters.digits import Task

    return Task()
