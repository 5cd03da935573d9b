"""Reading groups, each only together with its project."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, NamedTuple

from sqlalchemy import distinct, func, or_, select
from sqlalchemy.orm import Session

from tensorkiln.diagnostics import Outcome
from tensorkiln_workers.groups.tracking import TREND_DAYS, group_of, parts_of
from tensorkiln_workers.refusals import NotFoundError
from tensorkiln_workers.store.database import Database
from tensorkiln_workers.store.run_tables import Group, GroupState, Sighting
from tensorkiln_workers.store.tables import Job, now

GroupOrder = Literal["last_seen", "first_seen", "count"]


@dataclass(frozen=True)
class GroupFilter:
    """Each word of `search` must be in the message or the fingerprint. No `states` means any."""

    states: Sequence[str] = ()
    outcome: str | None = None
    stage: str | None = None
    operator: str | None = None
    search: str = ""


class GroupPage(NamedTuple):
    groups: Sequence[Group]
    total: int


class Facets(NamedTuple):
    """What there is to filter by. `states` counts the groups in each."""

    states: Counter[str]
    stages: list[str]
    operators: list[str]


class MissingOperator(NamedTuple):
    """Of the models that it `blocks`, it alone `unblocks` some."""

    name: str
    unblocks: int
    blocks: int


def load_group(session: Session, project: str, id: str) -> Group:
    group = session.get(Group, (project, id))
    if group is None:
        raise NotFoundError(f"there is no group {id}")
    return group


def find_group(database: Database, project: str, id: str) -> Group:
    with database.reading() as session:
        return load_group(session, project, id)


def list_groups(
    database: Database, project: str, wanted: GroupFilter, order: GroupOrder, offset: int, limit: int
) -> GroupPage:
    """The latest, or the largest, first."""
    columns = {"outcome": wanted.outcome, "stage": wanted.stage, "operator": wanted.operator}
    query = select(Group).filter_by(project=project, **{key: value for key, value in columns.items() if value})
    if wanted.states:
        query = query.where(Group.state.in_(wanted.states))
    for word in wanted.search.split():
        query = query.where(
            or_(*(text.icontains(word, autoescape=True) for text in (Group.message, Group.fingerprint)))
        )
    page = query.order_by(getattr(Group, order).desc(), Group.id).offset(offset).limit(limit)
    with database.reading() as session:
        total = session.scalars(query.with_only_columns(func.count(), maintain_column_froms=True)).one()
        return GroupPage(session.scalars(page).all(), total)


def list_facets(database: Database, project: str) -> Facets:
    kinds = select(Group.state, Group.stage, Group.operator, func.count()).filter_by(project=project)
    with database.reading() as session:
        rows = session.execute(kinds.group_by(Group.state, Group.stage, Group.operator)).all()
    states = Counter[str]()
    for state, *_, count in rows:
        states[state] += count
    stages, operators = {row.stage for row in rows}, {row.operator for row in rows}
    return Facets(states, sorted(filter(None, stages)), sorted(filter(None, operators)))


def list_sightings(database: Database, project: str, id: str, limit: int) -> Sequence[Sighting]:
    """The latest first."""
    latest = select(Sighting).filter_by(project=project, group_id=id).order_by(Sighting.seen_at.desc())
    with database.reading() as session:
        return session.scalars(latest.limit(limit)).all()


def count_models(database: Database, project: str, id: str) -> int:
    with database.reading() as session:
        models = select(func.count(distinct(Sighting.model))).filter_by(project=project, group_id=id)
        return session.scalars(models).one()


def group_ids_of(job: Job) -> list[str]:
    """An MLIR file may fail in several ways, one for each split."""
    return list(dict.fromkeys(filter(None, map(group_of, parts_of(job)))))


def trend(group: Group) -> list[int]:
    """The failures on each of the last days, up to today, in UTC."""
    days = (now().date() - timedelta(days=age) for age in reversed(range(TREND_DAYS)))
    return [group.daily_counts.get(day.isoformat(), 0) for day in days]


def rank_missing_operators(database: Database, project: str) -> list[MissingOperator]:
    """Models count by content, and only while they still fail so."""
    failing = select(func.count(distinct(Sighting.model))).where(
        Sighting.project == project, Sighting.group_id == Group.id, Sighting.fixed.is_(False)
    )
    groups = select(Group.missing_operators, Group.has_other_causes, failing.scalar_subquery()).where(
        Group.project == project, Group.outcome == Outcome.UNSUPPORTED, Group.state != GroupState.RESOLVED
    )
    blocks, unblocks = Counter[str](), Counter[str]()
    with database.reading() as session:
        for operators, has_other_causes, models in session.execute(groups):
            blocks.update(dict.fromkeys(operators, models))
            if len(operators) == 1 and not has_other_causes:
                unblocks[operators[0]] += models
    ranked = (MissingOperator(name, unblocks[name], count) for name, count in blocks.items() if count)
    return sorted(ranked, key=lambda operator: (-operator.unblocks, -operator.blocks, operator.name))
