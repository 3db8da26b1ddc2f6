"""Create the ledger."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _keyed(name: str, required: dict[str, type], optional: dict[str, type]) -> None:
    op.create_table(
        name,
        sa.Column("experiment", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        *(sa.Column(column, kind(), nullable=False) for column, kind in required.items()),
        *(sa.Column(column, kind()) for column, kind in optional.items()),
        sqlite_with_rowid=False,
    )


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        op.execute(sa.schema.CreateSequence(sa.Sequence("liveband_ids")))
    op.create_table(
        "liveband_experiments",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("config", sa.Text, nullable=False),
        sa.Column("stamp", sa.BigInteger, nullable=False),
        sa.Column("streams", sa.BigInteger, nullable=False),
        sqlite_autoincrement=True,
    )
    _keyed(
        "liveband_log",
        {"time": sa.Double, "action": sa.Text, "detail": sa.Text},
        {"reason": sa.Text, "config": sa.Text},
    )
    _keyed("liveband_allocations", {"chances": sa.LargeBinary}, {"lease": sa.LargeBinary})
    _keyed(
        "liveband_decisions",
        {"token": sa.BigInteger, "time": sa.Double, "arm": sa.Integer},
        {
            "allocation": sa.BigInteger,
            "probability": sa.Double,
            "unit": sa.Text,
            "turn": sa.Integer,
            "pinned": sa.SmallInteger,
            "round": sa.Text,
            "stratum": sa.Text,
        },
    )
    op.create_index(
        "liveband_decisions_unit",
        "liveband_decisions",
        ["experiment", "unit", "turn"],
        unique=True,
        sqlite_where=sa.text("unit IS NOT NULL"),
        postgresql_where=sa.text("unit IS NOT NULL"),
    )
    _keyed(
        "liveband_rewards",
        {"decision": sa.BigInteger, "revision": sa.Integer, "value": sa.Double, "at": sa.Double},
        {"key": sa.Text, "corrects": sa.SmallInteger},
    )
    op.create_index(
        "liveband_rewards_decision",
        "liveband_rewards",
        ["experiment", "decision", "revision"],
        unique=True,
    )
    op.create_table(
        "liveband_summaries",
        sa.Column("experiment", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("recipe", sa.Text, primary_key=True),
        sa.Column("decision_mark", sa.BigInteger, nullable=False),
        sa.Column("reward_mark", sa.BigInteger, nullable=False),
        sa.Column("state", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "liveband_blocks",
        sa.Column("experiment", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("stratum", sa.Text, primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
    )
    op.create_table(
        "liveband_imports",
        sa.Column("experiment", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("rows_done", sa.BigInteger, nullable=False),
    )
