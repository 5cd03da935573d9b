"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "projects",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("served_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_projects"),
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("hostname", sa.String(), nullable=False),
        sa.Column("pid", sa.BigInteger(), nullable=False),
        sa.Column("build", sa.String(), nullable=False),
        sa.Column("concurrency", sa.BigInteger(), nullable=False),
        sa.Column("isolated", sa.Boolean(), nullable=False),
        sa.Column("draining", sa.Boolean(), nullable=False),
        sa.Column("started_at", sa.DateTime(), nullable=False),
        sa.Column("expires_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_workers"),
    )
    op.create_table(
        "blobs",
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("sha256", sa.String(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("stored", sa.Boolean(), nullable=False),
        sa.Column("touched_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["project"], ["projects.name"], name="fk_blobs_project"),
        sa.PrimaryKeyConstraint("project", "sha256", name="pk_blobs"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("priority", sa.BigInteger(), nullable=False),
        sa.Column("request", sa.JSON(), nullable=False),
        sa.Column("retry_of", sa.String(), nullable=True),
        sa.Column("idempotency_key", sa.String(), nullable=True),
        sa.Column("submission_digest", sa.String(), nullable=False),
        sa.Column("cache_key", sa.String(), nullable=False),
        sa.Column("library_key", sa.String(), nullable=True),
        sa.Column("use_cache", sa.Boolean(), nullable=False),
        sa.Column("reported", sa.Boolean(), nullable=False),
        sa.Column("side_branch", sa.String(), nullable=True),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("attempts", sa.BigInteger(), nullable=False),
        sa.Column("worker", sa.String(), nullable=True),
        sa.Column("lease", sa.String(), nullable=True),
        sa.Column("lease_expires_at", sa.DateTime(), nullable=True),
        sa.Column("progress", sa.JSON(), nullable=True),
        sa.Column("started_at", sa.DateTime(), nullable=True),
        sa.Column("outcome", sa.String(), nullable=True),
        sa.Column("result", sa.JSON(), nullable=True),
        sa.Column("build", sa.String(), nullable=True),
        sa.Column("cached", sa.Boolean(), nullable=False),
        sa.Column("ended_at", sa.DateTime(), nullable=True),
        sa.ForeignKeyConstraint(["project"], ["projects.name"], name="fk_jobs_project"),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
    )
    op.create_index("jobs_by_cache_key", "jobs", ["project", "cache_key", "state", "id"])
    op.create_index("jobs_by_end", "jobs", ["ended_at"])
    op.create_index("jobs_by_idempotency_key", "jobs", ["project", "idempotency_key"], unique=True)
    op.create_index("jobs_by_kind", "jobs", ["project", "kind", "id"])
    op.create_index("jobs_by_library_key", "jobs", ["project", "library_key", "state", "id"])
    op.create_index("jobs_by_name", "jobs", ["project", "name", "id"])
    op.create_index("jobs_by_outcome", "jobs", ["project", "outcome", "id"])
    op.create_index("jobs_by_project", "jobs", ["project", "id"])
    op.create_index("jobs_by_state", "jobs", ["project", "state", "id"])
    op.create_index("jobs_in_turn", "jobs", ["state", "project", "priority", "id"])
    op.create_table(
        "tokens",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("scope", sa.String(), nullable=False),
        sa.Column("note", sa.String(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("revoked_at", sa.DateTime(), nullable=True),
        sa.ForeignKeyConstraint(["project"], ["projects.name"], name="fk_tokens_project"),
        sa.PrimaryKeyConstraint("id", name="pk_tokens"),
    )
    op.create_index("tokens_by_digest", "tokens", ["digest"], unique=True)
    op.create_table(
        "job_files",
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("role", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("sha256", sa.String(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_job_files_job_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["project", "sha256"], ["blobs.project", "blobs.sha256"], name="fk_job_files_project_sha256"
        ),
        sa.PrimaryKeyConstraint("job_id", "position", name="pk_job_files"),
    )
    op.create_index("job_files_by_blob", "job_files", ["project", "sha256"])
    op.create_table(
        "labels",
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("value", sa.String(), nullable=False),
        sa.Column("project", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_labels_job_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "key", name="pk_labels"),
    )
    op.create_index("labels_by_value", "labels", ["project", "key", "value", "job_id"])
    op.create_table(
        "sign_ins",
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("token_id", sa.String(), nullable=False),
        sa.Column("expires_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], name="fk_sign_ins_token_id"),
        sa.PrimaryKeyConstraint("digest", name="pk_sign_ins"),
    )
    _create_run_tables()
    op.execute("INSERT INTO projects (name, served_at) VALUES ('default', '2000-01-01 00:00:00.000000')")


def _create_run_tables() -> None:
    op.create_table(
        "runs",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("suite", sa.String(), nullable=False),
        sa.Column("branch", sa.String(), nullable=False),
        sa.Column("side_branch", sa.String(), nullable=True),
        sa.Column("commit", sa.String(), nullable=True),
        sa.Column("labels", sa.JSON(), nullable=False),
        sa.Column("flags", sa.JSON(), nullable=False),
        sa.Column("matrix", sa.JSON(), nullable=False),
        sa.Column("expected_failures", sa.JSON(), nullable=False),
        sa.Column("partial", sa.Boolean(), nullable=False),
        sa.Column("reported", sa.Boolean(), nullable=False),
        sa.Column("idempotency_key", sa.String(), nullable=True),
        sa.Column("submission_digest", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("cases", sa.BigInteger(), nullable=False),
        sa.Column("pending", sa.BigInteger(), nullable=False),
        sa.Column("counts", sa.JSON(), nullable=False),
        sa.Column("builds", sa.JSON(), nullable=False),
        sa.Column("verdict", sa.String(), nullable=True),
        sa.Column("baseline_id", sa.String(), nullable=True),
        sa.Column("removed", sa.JSON(), nullable=False),
        sa.Column("compile_seconds", sa.Double(), nullable=True),
        sa.Column("latency_seconds", sa.Double(), nullable=True),
        sa.Column("ended_at", sa.DateTime(), nullable=True),
        sa.ForeignKeyConstraint(["baseline_id"], ["runs.id"], name="fk_runs_baseline_id", ondelete="SET NULL"),
        sa.ForeignKeyConstraint(["project"], ["projects.name"], name="fk_runs_project"),
        sa.PrimaryKeyConstraint("id", name="pk_runs"),
    )
    op.create_index("runs_by_baseline", "runs", ["baseline_id"])
    op.create_index("runs_by_idempotency_key", "runs", ["project", "idempotency_key"], unique=True)
    op.create_index("runs_by_project", "runs", ["project", "id"])
    op.create_index("runs_by_suite", "runs", ["project", "suite", "side_branch", "id"])
    op.create_table(
        "deliveries",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("url", sa.String(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("attempts", sa.BigInteger(), nullable=False),
        sa.Column("due_at", sa.DateTime(), nullable=True),
        sa.Column("error", sa.String(), nullable=True),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_deliveries_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_deliveries"),
    )
    op.create_index("deliveries_by_due_time", "deliveries", ["due_at"])
    op.create_index("deliveries_by_run", "deliveries", ["run_id"])
    op.create_table(
        "groups",
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("fingerprint", sa.String(), nullable=False),
        sa.Column("outcome", sa.String(), nullable=False),
        sa.Column("stage", sa.String(), nullable=False),
        sa.Column("operator", sa.String(), nullable=True),
        sa.Column("message", sa.String(), nullable=False),
        sa.Column("missing_operators", sa.JSON(), nullable=False),
        sa.Column("has_other_causes", sa.Boolean(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.Column("daily_counts", sa.JSON(), nullable=False),
        sa.Column("first_seen", sa.DateTime(), nullable=False),
        sa.Column("last_seen", sa.DateTime(), nullable=False),
        sa.Column("first_run_id", sa.String(), nullable=True),
        sa.Column("reduction_id", sa.String(), nullable=True),
        sa.Column("wants_reduction", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["first_run_id"], ["runs.id"], name="fk_groups_first_run_id", ondelete="SET NULL"),
        sa.ForeignKeyConstraint(["project"], ["projects.name"], name="fk_groups_project"),
        sa.ForeignKeyConstraint(["reduction_id"], ["jobs.id"], name="fk_groups_reduction_id", ondelete="SET NULL"),
        sa.PrimaryKeyConstraint("project", "id", name="pk_groups"),
    )
    op.create_index("groups_by_first_run", "groups", ["first_run_id"])
    op.create_index("groups_by_last_seen", "groups", ["project", "last_seen"])
    op.create_index("groups_by_reduction", "groups", ["reduction_id"])
    op.create_index("groups_to_reduce", "groups", ["wants_reduction"])
    op.create_table(
        "run_results",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("split", sa.BigInteger(), nullable=False),
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("suite", sa.String(), nullable=False),
        sa.Column("variant", sa.String(), nullable=False),
        sa.Column("job_id", sa.String(), nullable=True),
        sa.Column("cache_key", sa.String(), nullable=True),
        sa.Column("inputs", sa.JSON(), nullable=False),
        sa.Column("expected", sa.JSON(), nullable=True),
        sa.Column("cached", sa.Boolean(), nullable=False),
        sa.Column("verdict", sa.String(), nullable=True),
        sa.Column("fingerprint", sa.String(), nullable=True),
        sa.Column("build", sa.String(), nullable=True),
        sa.Column("measurement", sa.JSON(), nullable=True),
        sa.Column("change", sa.String(), nullable=True),
        sa.Column("before", sa.JSON(), nullable=True),
        sa.Column("flaky", sa.Boolean(), nullable=False),
        sa.Column("larger", sa.Boolean(), nullable=False),
        sa.Column("slower", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_run_results_job_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_run_results_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "position", "split", name="pk_run_results"),
    )
    op.create_index("run_results_by_cache_key", "run_results", ["project", "cache_key", "build"])
    op.create_index("run_results_by_case", "run_results", ["project", "suite", "name", "variant", "run_id"])
    op.create_index("run_results_by_job", "run_results", ["job_id"])
    op.create_table(
        "sightings",
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("subject", sa.String(), nullable=False),
        sa.Column("group_id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("model", sa.String(), nullable=False),
        sa.Column("cache_key", sa.String(), nullable=False),
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("run_id", sa.String(), nullable=True),
        sa.Column("side_branch", sa.String(), nullable=True),
        sa.Column("fixed", sa.Boolean(), nullable=False),
        sa.Column("seen_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_sightings_job_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["project", "group_id"], ["groups.project", "groups.id"], name="fk_sightings_project_group_id"
        ),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_sightings_run_id", ondelete="SET NULL"),
        sa.PrimaryKeyConstraint("project", "subject", "group_id", name="pk_sightings"),
    )
    op.create_index("sightings_by_cache_key", "sightings", ["project", "cache_key"])
    op.create_index("sightings_by_group", "sightings", ["project", "group_id", "fixed", "model"])
    op.create_index("sightings_by_job", "sightings", ["job_id"])
    op.create_index("sightings_by_run", "sightings", ["run_id"])
    op.create_index("sightings_by_time", "sightings", ["project", "group_id", "seen_at"])
