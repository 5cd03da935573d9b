"""A result whose validation decided nothing was stored as a pass. It gets the verdict that says so."""

from collections import Counter, defaultdict

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_RUNS = sa.table("runs", sa.column("id"), sa.column("counts", sa.JSON))
_RESULTS = sa.table(
    "run_results",
    *map(sa.column, ("run_id", "position", "split", "verdict")),
    sa.column("measurement", sa.JSON),
)
# Each is as good or as bad as the one that it replaces, so no run's own verdict changes.
_VERDICTS = {"passed": "unchecked-as-allowed", "passed-unexpectedly": "unchecked"}


def upgrade() -> None:
    connection = op.get_bind()
    # PostgreSQL's JSON operators refuse some text that it stores, so this only narrows the search.
    text = sa.cast(_RESULTS.c.measurement, sa.Text)
    suspects = sa.select(_RESULTS).where(text.contains("not-run") | text.contains("inconclusive"))
    moved: dict[str, Counter[str]] = defaultdict(Counter)
    for row in connection.execute(suspects.where(_RESULTS.c.verdict.in_(_VERDICTS))).all():
        if (row.measurement.get("validation") or {}).get("status") in ("not-run", "inconclusive"):
            measurement = row.measurement | {"unchecked_allowed": row.verdict == "passed"}
            own = sa.update(_RESULTS).filter_by(run_id=row.run_id, position=row.position, split=row.split)
            connection.execute(own.values(verdict=_VERDICTS[row.verdict], measurement=measurement))
            moved[row.run_id].update({row.verdict: -1, _VERDICTS[row.verdict]: 1})
    for run_id, changes in moved.items():
        counts = Counter(connection.scalars(sa.select(_RUNS.c.counts).filter_by(id=run_id)).one()) + changes
        connection.execute(sa.update(_RUNS).filter_by(id=run_id).values(counts=dict(counts)))
