"""What users stored with a release opens whole. Each archive here was written by the release that it is named for."""

import hashlib
import json
import platform
import tarfile

import numpy as np
import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import JSON, MetaData, create_engine, make_url, select
from tests.released.recordings import FOLDER, TARGET, submit_once
from tests.support.services import WAIT, Api, adder, serving
from tests.support.stores import Postgres, running

import tensorkiln

runs_here = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="the libraries are for x86-64 Linux"
)


@pytest.fixture(params=["cd47bc2"])
def stored(request, tmp_path):
    with tarfile.open(FOLDER / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path / "stored", filter="data")
    return tmp_path / "stored"


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, stored):
    if request.param == "sqlite":
        yield {"data": stored, **TARGET}
        return
    with running(Postgres) as [postgres]:
        copy_database(stored / "tensorkiln.db", url := postgres.new_database())
        yield {"data": stored, "database_url": url, **TARGET}


def copy_database(file, url):
    """The same rows in PostgreSQL, at the same revision."""
    source = create_engine(f"sqlite:///{file}")
    target = create_engine(make_url(url).set(drivername="postgresql+psycopg"))
    with source.connect() as reading, target.begin() as writing:
        config = Config(attributes={"connection": writing})
        config.set_main_option("script_location", "tensorkiln_workers.store:migrations")
        command.upgrade(config, reading.exec_driver_sql("SELECT version_num FROM alembic_version").scalar_one())
        (tables := MetaData()).reflect(writing, only=lambda name, _: name != "alembic_version")
        writing.exec_driver_sql("DELETE FROM projects")
        for table in tables.sorted_tables:
            for column in table.columns:
                column.type = JSON(none_as_null=True) if isinstance(column.type, JSON) else column.type
            for row in reading.execute(select(table)):
                writing.execute(table.insert(), row._asdict())
    source.dispose()
    target.dispose()


def as_far_as(now, then):
    """Today's answer without the keys that were added since, and with the `trend` of then, which ends on that day."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: then[key] if key == "trend" else as_far_as(now[key], then[key]) for key in now.keys() & then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(as_far_as, now, then))
    return now


def test_a_released_database_and_its_blobs_open_whole(stored, settings, tmp_path):
    token, answers = json.loads((stored / "answers.json").read_text()).values()
    jobs = answers["/v1/jobs"]["items"]
    assert {job["kind"] for job in jobs} == {"compile", "test", "reduce"}
    with serving(tmp_path, **settings) as server:
        api = Api(server.url, token)
        assert server.api.get("/v1/jobs").status_code == 401
        for path, then in answers.items():
            assert as_far_as(api.get(path).json(), then) == then, path
        for file in (file for job in jobs for role in ("inputs", "artifacts", "dumps") for file in job[role]):
            assert hashlib.sha256(api.download(file)).hexdigest() == file["sha256"]
        pages = [path.removeprefix("/v1") for path in answers if path.count("/") == 3]
        for page in ("/", "/jobs", "/runs", *pages, *(f"/jobs/{job['id']}/passes" for job in jobs)):
            assert api.get(page).status_code == 200, page

        assert submit_once(api)["id"] == jobs[-1]["id"]
        fresh = api.compile(adder(1), flags="--validate-seed=1")
        assert (fresh["outcome"], fresh["cached"], fresh["library_cached"]) == ("ok", False, False)
        # A retry is known for the same subject, which is how it can fix a failure of the release.
        [failed] = (job for job in jobs if job["outcome"] == "unsupported")
        api.post(f"/v1/jobs/{failed['id']}/retry", headers=WAIT).raise_for_status()
        group = f"/v1/groups/{failed['groups'][0]}"
        assert len(api.get(group).json()["sightings"]) == len(answers[group]["sightings"])


@runs_here
@pytest.mark.parametrize("name", ["whole.so", "apart.so"])
def test_a_released_library_loads_and_runs(stored, name):
    model, x = tensorkiln.load(stored / name, threads=2), np.float32([[1, 0], [0, 1], [1, 1]])
    assert (model.input_names, model.output_names) == (["x", "rows"], ["y"])
    assert model.run({"x": x, "rows": [2, 0]})[0].tolist() == [[5, 7, 9], [1, 2, 3]]
    with pytest.raises(tensorkiln.RunError, match="Gather"):
        model.run([x, [3]])
    assert bool(model.profile()) == (name == "whole.so")
