"""The tables of runs and of failure groups. A `side_branch` is None for the main branch."""

from __future__ import annotations

from datetime import datetime
from enum import StrEnum

from sqlalchemy import ForeignKey, ForeignKeyConstraint, Index
from sqlalchemy.orm import Mapped, mapped_column

from tensorkiln.triage.results.verdicts import case_of
from tensorkiln_workers.store.tables import Document, Row, now


class RunState(StrEnum):
    RUNNING = "running"
    DONE = "done"
    CANCELLED = "cancelled"


class RunVerdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"


class GroupState(StrEnum):
    OPEN = "open"
    RESOLVED = "resolved"
    IGNORED = "ignored"
    REGRESSED = "regressed"


class DeliveryState(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"


class Run(Row):
    """`cases` and `pending` count each case once for each variant. `counts` is of results, by what befell them."""

    __tablename__ = "runs"
    __table_args__ = (
        Index("runs_by_project", "project", "id"),
        Index("runs_by_suite", "project", "suite", "side_branch", "id"),
        Index("runs_by_idempotency_key", "project", "idempotency_key", unique=True),
        Index("runs_by_baseline", "baseline_id"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    project: Mapped[str] = mapped_column(ForeignKey("projects.name"))
    suite: Mapped[str]
    branch: Mapped[str]
    side_branch: Mapped[str | None]
    commit: Mapped[str | None]
    labels: Mapped[Document]
    flags: Mapped[list[str]]
    matrix: Mapped[list[str]]
    expected_failures: Mapped[list[Document]] = mapped_column(deferred=True)
    partial: Mapped[bool]
    reported: Mapped[bool]
    idempotency_key: Mapped[str | None]
    submission_digest: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)

    state: Mapped[str]
    cases: Mapped[int]
    pending: Mapped[int]
    counts: Mapped[Document]
    builds: Mapped[list[str]]

    verdict: Mapped[str | None]
    baseline_id: Mapped[str | None] = mapped_column(ForeignKey("runs.id", ondelete="SET NULL"))
    removed: Mapped[list[str]] = mapped_column(deferred=True, default=list)
    # The sum over its cases, and the geometric mean of their medians.
    compile_seconds: Mapped[float | None]
    latency_seconds: Mapped[float | None]
    ended_at: Mapped[datetime | None]

    @property
    def has_ended(self) -> bool:
        return self.state != RunState.RUNNING


class RunResult(Row):
    """A case under one variant, or one split of it. Without a `verdict` it waits for its job.

    A result from the cache names the earlier job itself. A case that could not be admitted has no job.
    """

    __tablename__ = "run_results"
    __table_args__ = (
        Index("run_results_by_job", "job_id"),
        Index("run_results_by_case", "project", "suite", "name", "variant", "run_id"),
        Index("run_results_by_cache_key", "project", "cache_key", "build"),
    )

    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True)
    name: Mapped[str]
    position: Mapped[int] = mapped_column(primary_key=True)
    split: Mapped[int] = mapped_column(primary_key=True, default=0)
    project: Mapped[str]
    suite: Mapped[str]
    variant: Mapped[str]
    job_id: Mapped[str | None] = mapped_column(ForeignKey("jobs.id"))
    cache_key: Mapped[str | None]
    # Digests of its `model`, `data` and `flags`, by which a history tells what changed.
    inputs: Mapped[Document]
    expected: Mapped[Document | None]
    cached: Mapped[bool]

    verdict: Mapped[str | None]
    fingerprint: Mapped[str | None]
    build: Mapped[str | None]
    measurement: Mapped[Document | None]

    change: Mapped[str | None]
    before: Mapped[Document | None]
    flaky: Mapped[bool] = mapped_column(default=False)
    larger: Mapped[bool] = mapped_column(default=False)
    slower: Mapped[bool] = mapped_column(default=False)

    @property
    def case(self) -> str:
        return case_of(self.name, self.split)


class Delivery(Row):
    """A webhook's message. It is due from the end of its run."""

    __tablename__ = "deliveries"
    __table_args__ = (Index("deliveries_by_run", "run_id"), Index("deliveries_by_due_time", "due_at"))

    id: Mapped[str] = mapped_column(primary_key=True)
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"))
    project: Mapped[str]
    url: Mapped[str]
    state: Mapped[str] = mapped_column(default=DeliveryState.PENDING)
    attempts: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[datetime | None]
    error: Mapped[str | None]


class Group(Row):
    """The failures of one fingerprint. `daily_counts` is by ISO date, for the last days on which there were any."""

    __tablename__ = "groups"
    __table_args__ = (
        Index("groups_by_last_seen", "project", "last_seen"),
        Index("groups_by_first_run", "first_run_id"),
        Index("groups_by_reduction", "reduction_id"),
        Index("groups_to_reduce", "wants_reduction"),
    )

    project: Mapped[str] = mapped_column(ForeignKey("projects.name"), primary_key=True)
    id: Mapped[str] = mapped_column(primary_key=True)
    fingerprint: Mapped[str]
    outcome: Mapped[str]
    stage: Mapped[str]
    operator: Mapped[str | None]
    message: Mapped[str]
    missing_operators: Mapped[list[str]]
    has_other_causes: Mapped[bool]
    state: Mapped[str]
    count: Mapped[int]
    daily_counts: Mapped[Document]
    first_seen: Mapped[datetime]
    last_seen: Mapped[datetime]
    first_run_id: Mapped[str | None] = mapped_column(ForeignKey("runs.id", ondelete="SET NULL"))
    reduction_id: Mapped[str | None] = mapped_column(ForeignKey("jobs.id", ondelete="SET NULL"))
    wants_reduction: Mapped[bool]


class Sighting(Row):
    """The last time that a `subject` failed so: a case of a suite, or the equal jobs that are outside any run."""

    __tablename__ = "sightings"
    __table_args__ = (
        ForeignKeyConstraint(["project", "group_id"], ["groups.project", "groups.id"]),
        Index("sightings_by_group", "project", "group_id", "fixed", "model"),
        Index("sightings_by_time", "project", "group_id", "seen_at"),
        Index("sightings_by_cache_key", "project", "cache_key"),
        Index("sightings_by_job", "job_id"),
        Index("sightings_by_run", "run_id"),
    )

    project: Mapped[str] = mapped_column(primary_key=True)
    subject: Mapped[str] = mapped_column(primary_key=True)
    group_id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    model: Mapped[str]
    cache_key: Mapped[str]
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"))
    run_id: Mapped[str | None] = mapped_column(ForeignKey("runs.id", ondelete="SET NULL"))
    side_branch: Mapped[str | None]
    fixed: Mapped[bool]
    seen_at: Mapped[datetime]
