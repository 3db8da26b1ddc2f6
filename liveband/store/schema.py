"""The tables as they are today. The migrations build the same, and a test compares the two.

Times are Unix seconds. An arm is its place in the experiment's list of arms. Rows are keyed by
(experiment, id), so each experiment's rows lie together and need no second index.
"""

import sqlalchemy as sa

REVISION = "0002"
VERSION_TABLE = "liveband_alembic_version"

metadata = sa.MetaData()

# PostgreSQL only. SQLite has one writer at a time, so there each table counts up by itself.
ids = sa.Sequence("liveband_ids", metadata=metadata)


def _keyed(name: str, *columns: sa.schema.SchemaItem) -> sa.Table:
    return sa.Table(
        name,
        metadata,
        sa.Column("experiment", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        *columns,
        sqlite_with_rowid=False,
    )


experiments = sa.Table(
    "liveband_experiments",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    sa.Column("config", sa.Text, nullable=False),  # JSON: the latest one in the log
    sa.Column("stamp", sa.BigInteger, nullable=False),  # random, and new with each config
    sa.Column("streams", sa.BigInteger, nullable=False),  # seeded random streams handed out
    sqlite_autoincrement=True,
)

log = _keyed(
    "liveband_log",
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("detail", sa.Text, nullable=False),  # JSON
    sa.Column("reason", sa.Text),
    sa.Column("version", sa.Text),  # JSON: the configuration that this entry made, if it made one
)

allocations = _keyed(
    "liveband_allocations",
    # Little-endian doubles, one for each arm that existed then.
    sa.Column("chances", sa.LargeBinary, nullable=False),
    # How long other processes may reuse these chances. A cache: safe to clear.
    sa.Column("lease", sa.LargeBinary),
)

decisions = _keyed(
    "liveband_decisions",
    sa.Column("token", sa.BigInteger, nullable=False),  # the random part of the public id
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("arm", sa.Integer, nullable=False),
    sa.Column("allocation", sa.BigInteger),  # NULL with `chances`, or if imported without any
    sa.Column("probability", sa.Double),  # only for imported rows without an allocation
    sa.Column("unit", sa.Text),
    sa.Column("turn", sa.Integer),  # 0 for a unit's first decision, 1 for its second, ...
    sa.Column("pinned", sa.SmallInteger),  # 1 if the unit keeps this arm even when withdrawn
    sa.Column("round", sa.Text),
    sa.Column("stratum", sa.Text),
    sa.Column("context", sa.Text),  # JSON
    # As in `allocations`, where they depend on the visitor. They outlast an erased context.
    sa.Column("chances", sa.LargeBinary),
    sa.Column("unit_type", sa.SmallInteger),  # NULL for text: see `inputs.unit_types`
)
sa.Index(
    "liveband_decisions_unit",
    decisions.c.experiment,
    decisions.c.unit,
    decisions.c.turn,
    unique=True,
    sqlite_where=decisions.c.unit.is_not(None),
    postgresql_where=decisions.c.unit.is_not(None),
)

rewards = _keyed(
    "liveband_rewards",
    sa.Column("decision", sa.BigInteger, nullable=False),
    sa.Column("revision", sa.Integer, nullable=False),  # 0 for a decision's first reward, ...
    sa.Column("value", sa.Double, nullable=False),
    sa.Column("at", sa.Double, nullable=False),  # when the event happened
    sa.Column("key", sa.Text),
    sa.Column("corrects", sa.SmallInteger),  # 1 for replace=True
    sa.Column("received", sa.Double),  # when it was recorded; NULL if imported, or before 0002
)
sa.Index(
    "liveband_rewards_decision",
    rewards.c.experiment,
    rewards.c.decision,
    rewards.c.revision,
    unique=True,
)

# Derived from the ledger, and safe to delete.
summaries = sa.Table(
    "liveband_summaries",
    metadata,
    sa.Column("experiment", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("recipe", sa.Text, primary_key=True),  # the settings that shaped it
    sa.Column("decision_mark", sa.BigInteger, nullable=False),  # the last ids that it covers
    sa.Column("reward_mark", sa.BigInteger, nullable=False),
    sa.Column("state", sa.LargeBinary, nullable=False),
)

# The unfinished permuted block of each stratum of a trial.
blocks = sa.Table(
    "liveband_blocks",
    metadata,
    sa.Column("experiment", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("stratum", sa.Text, primary_key=True),
    sa.Column("state", sa.Text, nullable=False),
)

imports = sa.Table(
    "liveband_imports",
    metadata,
    sa.Column("experiment", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("rows_done", sa.BigInteger, nullable=False),
    sa.Column("time", sa.Double),  # when a file of outcomes without times was first loaded
)

# The HTTP service's keys. A revoked one stays, so that the service goes on asking for a key.
keys = sa.Table(
    "liveband_keys",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),  # the SHA-256 of the secret
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),  # "client" or "server"
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("revoked", sa.Double),
)

# Ids that are one person.
links = sa.Table(
    "liveband_links",
    metadata,
    sa.Column("experiment", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("unit", sa.Text, primary_key=True),
    sa.Column("person", sa.Text, nullable=False),  # the id whose decisions stand for the unit
    sa.Column("superseded", sa.Double),  # when the unit's own decision gave way, if it had one
    sa.Column("used", sa.Double),  # when a choice or a reward first went through this link
    sqlite_with_rowid=False,
)
sa.Index("liveband_links_person", links.c.experiment, links.c.person)

OF_EXPERIMENTS = [table for table in metadata.sorted_tables if "experiment" in table.c]
# In these, that column holds the number of one metric's ledger: see `ledgers`.
OF_LEDGERS = (rewards, summaries, imports)
