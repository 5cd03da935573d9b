"""Keeps groups in step with results: a failure is counted in its group, and a later pass takes it back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import exists, select, update
from sqlalchemy.orm import Session

from tensorkiln.diagnostics import Outcome, Severity
from tensorkiln.diagnostics.rendering import printable
from tensorkiln.triage.results.fingerprints import operator_of
from tensorkiln.triage.results.measurements import Measurement
from tensorkiln_workers.build import compiler_build
from tensorkiln_workers.digests import digest
from tensorkiln_workers.kinds.reduce import Reduce
from tensorkiln_workers.records import Result
from tensorkiln_workers.store.database import in_batches
from tensorkiln_workers.store.run_tables import Group, GroupState, Sighting
from tensorkiln_workers.store.tables import Job, now

TREND_DAYS = 30
_MAX_MESSAGE = 500
# A failure in this stage is one of the worker or its stores, which no model reproduces.
_SERVICE_STAGE = "job"


@dataclass(frozen=True)
class Observation:
    """How a subject fared in `job`. Without a job, it is gone from its suite."""

    subject: str
    side_branch: str | None
    name: str = ""
    job: Job | None = None
    parts: Sequence[Measurement] = ()
    run_id: str | None = None

    @property
    def failures(self) -> list[tuple[str, Measurement]]:
        return [(mark, part) for part in self.parts if (mark := part.fingerprint)]

    def can_fix(self, seen: Sighting) -> bool:
        """Runs may end out of turn, and a pass at an earlier commit fixes nothing."""
        is_earlier = self.run_id is not None and seen.run_id is not None and self.run_id < seen.run_id
        return self.side_branch == seen.side_branch and not is_earlier

    @property
    def went_unchecked(self) -> bool:
        return any(part.is_unchecked or part.compile_only for part in self.parts)


def group_id(fingerprint: str) -> str:
    return digest(fingerprint)[:16]


def group_of(part: Measurement) -> str | None:
    return part.fingerprint and group_id(part.fingerprint)


def parts_of(job: Job) -> Sequence[Measurement]:
    """What passed or failed in it. A reduction's own failure says nothing of a model."""
    return Result.model_validate(job.result).parts() if job.result and job.kind != Reduce.name else ()


def observe_job(session: Session, job: Job) -> None:
    """A job outside any run speaks for every subject that had its very inputs, which is how a retry fixes a case."""
    if not (parts := parts_of(job)):
        return
    alike = session.scalars(select(Sighting).filter_by(project=job.project, cache_key=job.cache_key))
    subjects = {seen.subject: seen for seen in alike if job.retry_of or seen.side_branch == job.side_branch}
    observations = [
        Observation(subject, seen.side_branch, seen.name, job, parts, seen.run_id) for subject, seen in subjects.items()
    ]
    observe(session, job.project, observations or [Observation(job.cache_key, job.side_branch, job.name, job, parts)])


def observe(session: Session, project: str, observations: Sequence[Observation]) -> None:
    earlier: dict[str, dict[str, Sighting]] = defaultdict(dict)
    for batch in in_batches(observation.subject for observation in observations):
        for seen in session.scalars(select(Sighting).where(Sighting.project == project, Sighting.subject.in_(batch))):
            earlier[seen.subject][seen.group_id] = seen
    groups = _groups_for(session, project, observations)
    relieved: set[str] = set()
    for observation in observations:
        sightings, failing = earlier[observation.subject], set()
        for mark, part in observation.failures:
            group = groups[mark]
            _count(group, observation, part)
            if group.id not in sightings:
                sightings[group.id] = Sighting(project=project, subject=observation.subject, group_id=group.id)
            _note(sightings[group.id], observation)
            session.add(sightings[group.id])
            failing.add(group.id)
        for seen in sightings.values():
            if seen.group_id not in failing and not seen.fixed and observation.can_fix(seen):
                if observation.went_unchecked and _shows_only_when_run(session, seen):
                    continue
                seen.fixed = True
                relieved.add(seen.group_id)
    _resolve_if_all_fixed(session, project, relieved)


def _shows_only_when_run(session: Session, seen: Sighting) -> bool:
    group = session.get_one(Group, (seen.project, seen.group_id))
    return group.outcome in (Outcome.MISMATCH, Outcome.UNCHECKED) or (group.outcome, group.stage) == (
        Outcome.CRASH,
        "validate",
    )


def _groups_for(session: Session, project: str, observations: Iterable[Observation]) -> dict[str, Group]:
    examples = {mark: part for observation in observations for mark, part in observation.failures}
    groups: dict[str, Group] = {}
    for batch in in_batches(map(group_id, examples)):
        known = session.scalars(select(Group).where(Group.project == project, Group.id.in_(batch)))
        groups |= {group.fingerprint: group for group in known}
    if new := {mark: _new_group(project, mark, part) for mark, part in examples.items() if mark not in groups}:
        session.add_all(new.values())
        session.flush()
    return groups | new


def _new_group(project: str, mark: str, part: Measurement) -> Group:
    errors = [found for found in part.most_telling() if found.severity is Severity.ERROR]
    missing = [printable(operator_of(found)) for found in errors if found.code == "unsupported-operator"]
    return Group(
        project=project,
        id=group_id(mark),
        fingerprint=mark,
        outcome=part.outcome,
        stage=printable(errors[0].stage[:_MAX_MESSAGE]) if errors else "",
        operator=(printable(operator_of(errors[0])) or None) if errors else None,
        message=printable(errors[0].message.partition("\n")[0][:_MAX_MESSAGE]) if errors else mark,
        missing_operators=sorted(set(filter(None, missing))),
        has_other_causes=len(missing) < len(errors),
        state=GroupState.OPEN,
        count=0,
        daily_counts={},
        first_seen=now(),
        last_seen=now(),
        wants_reduction=False,
    )


def _count(group: Group, observation: Observation, part: Measurement) -> None:
    assert observation.job is not None
    group.count, group.last_seen = group.count + 1, now()
    today = group.last_seen.date().isoformat()
    counts = group.daily_counts | {today: group.daily_counts.get(today, 0) + 1}
    group.daily_counts = dict(sorted(counts.items())[-TREND_DAYS:])
    if group.state == GroupState.RESOLVED and observation.side_branch is None:
        group.state, group.first_run_id = GroupState.REGRESSED, None
    group.first_run_id = group.first_run_id or observation.run_id
    # What another build reported need not fail on ours.
    is_reproducible = observation.job.build == compiler_build() and group.stage != _SERVICE_STAGE
    if part.outcome in (Outcome.CRASH, Outcome.MISMATCH) and is_reproducible and group.reduction_id is None:
        group.wants_reduction = group.state != GroupState.IGNORED


def _note(seen: Sighting, observation: Observation) -> None:
    job = observation.job
    assert job is not None
    # While a subject fails on the main branch, only a pass there fixes it.
    fails_on_main = seen.fixed is False and seen.side_branch is None
    if fails_on_main and observation.side_branch is not None:
        return
    seen.name, seen.model, seen.cache_key, seen.job_id = observation.name, job.files[0].sha256, job.cache_key, job.id
    seen.run_id, seen.side_branch, seen.fixed, seen.seen_at = observation.run_id, observation.side_branch, False, now()


def _resolve_if_all_fixed(session: Session, project: str, group_ids: Iterable[str]) -> None:
    still_fails = exists().where(Sighting.project == project, Sighting.group_id == Group.id, ~Sighting.fixed)
    unresolved = update(Group).where(Group.project == project, Group.state != GroupState.IGNORED, ~still_fails)
    for batch in in_batches(group_ids):
        session.execute(unresolved.where(Group.id.in_(batch)).values(state=GroupState.RESOLVED))
