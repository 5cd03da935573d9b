from datetime import timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from tensorkiln_workers.jobs.retention import apply_retention
from tensorkiln_workers.refusals import ConflictError, NotFoundError
from tensorkiln_workers.store.tables import Row, now


def finished(queue, model, library, days_ago=0):
    queue.submit(model)
    queue.commit(job := queue.claim(), library=library)
    queue.alter(job, ended_at=now() - timedelta(days=days_ago))
    return job


def stored_contents(queue):
    return {path.read_bytes() for path in (queue.deployment.settings.data / "blobs").rglob("*") if path.is_file()}


def test_the_migrations_build_the_declared_tables(queue):
    with queue.deployment.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Row.metadata) == []


def test_a_database_of_a_newer_release_is_left_alone(queue):
    with queue.deployment.database.writing(None) as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(ConflictError, match="newer"):
        queue.deployment.database.migrate()


def test_retention_by_age_keeps_the_blobs_that_others_use(queue):
    old = finished(queue, b"old model", b"shared library", days_ago=10)
    finished(queue, b"new model", b"shared library")
    queue.alter(queue.submit(b"queued model"), created_at=now() - timedelta(days=10))
    queue.configure(retention_days=7, blob_grace_seconds=0)
    apply_retention(queue.deployment)
    assert stored_contents(queue) == {b"new model", b"shared library", b"queued model"}
    with pytest.raises(NotFoundError):
        queue.refresh(old)


def test_retention_by_size_forgets_the_oldest_and_no_more(queue):
    for age in (1, 3, 2):
        finished(queue, b"%d" % age, b"%d" % age * 100, days_ago=age)
    queue.configure(retention_bytes=250, blob_grace_seconds=0)
    apply_retention(queue.deployment)
    assert stored_contents(queue) == {b"1", b"2", b"1" * 100, b"2" * 100}


def test_an_upload_has_its_grace_and_can_return_after_removal(queue):
    queue.store(b"awaiting its job")
    apply_retention(queue.deployment)
    assert stored_contents(queue) == {b"awaiting its job"}
    queue.deployment.blobs.collect(now())
    assert stored_contents(queue) == set()
    queue.submit(b"awaiting its job")
    assert stored_contents(queue) == {b"awaiting its job"}
