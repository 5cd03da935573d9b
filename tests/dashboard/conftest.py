import pytest
from tests.support.browsers import chromium, open_tab
from tests.support.services import serving


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("dashboard"), concurrency=1, lease_seconds=5, auto_reduce=True) as server:
        yield server


@pytest.fixture
def tab(browser, server):
    with open_tab(browser, server.url) as tab:
        yield tab
