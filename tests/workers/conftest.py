import pytest
from tests.support.queues import open_queue
from tests.support.runs import Bot
from tests.support.stores import Postgres, running


@pytest.fixture(scope="session")
def postgres():
    with running(Postgres) as [server]:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def queue(request, tmp_path):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    with open_queue(data=tmp_path, database_url=url) as queue:
        yield queue


@pytest.fixture
def bot(queue):
    return Bot(queue)
