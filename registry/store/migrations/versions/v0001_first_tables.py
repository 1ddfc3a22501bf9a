"""Workloads, tasks and trials."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    row_id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    uid = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "workloads",
        sa.Column("id", row_id, primary_key=True),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("namespace", sa.Text, nullable=False),
        sa.Column("op", sa.Text, nullable=False),
        sa.Column("params", sa.Text, nullable=False),
        sa.Column("sizes", sa.Text, nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("device", sa.Text, nullable=False),
        sa.Column("threads", sa.Integer, nullable=False),
        sa.UniqueConstraint("key", name="workloads_key"),
    )
    op.create_index("workloads_by_op", "workloads", ["op", "namespace", "device"])

    op.create_table(
        "tasks",
        sa.Column("id", row_id, primary_key=True),
        sa.Column(
            "workload_id",
            row_id,
            sa.ForeignKey("workloads.id", name="tasks_workload"),
            nullable=False,
        ),
        sa.Column("template", sa.Text, nullable=False),
        sa.Column("compute_hash", sa.Text, nullable=False),
        sa.UniqueConstraint("workload_id", "template", "compute_hash", name="tasks_key"),
    )

    op.create_table(
        "trials",
        sa.Column("id", row_id, primary_key=True),
        sa.Column("uid", uid, nullable=False),
        sa.Column("task_id", row_id, sa.ForeignKey("tasks.id", name="trials_task"), nullable=False),
        sa.Column("config", sa.Text, nullable=False),
        sa.Column("config_key", sa.Text, nullable=False),
        sa.Column("is_default", sa.Boolean, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("seconds", sa.Double),
        sa.Column("error", sa.Text),
        sa.Column("code_hash", sa.Text),
        sa.Column("flops", sa.Double),
        sa.Column("final_round", sa.Text),
        sa.Column("run", sa.Text),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("extra", sa.Text, nullable=False),
        sa.UniqueConstraint("uid", name="trials_uid"),
    )
    op.create_index("trials_by_time", "trials", ["task_id", "status", "seconds", "created"])
    op.create_index("trials_by_config", "trials", ["task_id", "config_key", "created", "uid"])
    op.create_index("trials_by_round", "trials", ["task_id", "final_round", "created"])
    op.create_index(
        "defaults",
        "trials",
        ["task_id"],
        sqlite_where=sa.text("is_default = 1"),
        postgresql_where=sa.text("is_default"),
    )
    op.create_index(
        "finalists_by_age",
        "trials",
        ["task_id", "status", "created"],
        sqlite_where=sa.text("final_round IS NOT NULL"),
        postgresql_where=sa.text("final_round IS NOT NULL"),
    )
