"""Add contexts, and date the withdrawals of arms, the loads of files and rewards' arrival."""

import json
import secrets
from itertools import accumulate
from typing import Any

import sqlalchemy as sa
from alembic import op

from liveband import policies

revision = "0002"
down_revision = "0001"

_experiments = sa.table("liveband_experiments", *map(sa.column, ("id", "config", "stamp")))
_log = sa.table("liveband_log", *map(sa.column, ("experiment", "id", "time", "version")))


def upgrade() -> None:
    # A process of format 0001 that is still running would pause an arm without noting when. Under
    # the new name its changes fail, while it can still choose and record.
    _rename_config()
    op.add_column("liveband_imports", sa.Column("time", sa.Double))
    op.add_column("liveband_rewards", sa.Column("received", sa.Double))
    op.add_column("liveband_decisions", sa.Column("context", sa.Text))
    op.add_column("liveband_decisions", sa.Column("chances", sa.LargeBinary))
    op.add_column("liveband_decisions", sa.Column("unit_type", sa.SmallInteger))
    _add_keys()
    _add_links()
    for experiment in op.get_bind().scalars(sa.select(_experiments.c.id)).all():
        _add_withdrawals(experiment)


def _add_keys() -> None:
    op.create_table(
        "liveband_keys",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("revoked", sa.Double),
    )


def _add_links() -> None:
    op.create_table(
        "liveband_links",
        sa.Column("experiment", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("unit", sa.Text, primary_key=True),
        sa.Column("person", sa.Text, nullable=False),
        sa.Column("superseded", sa.Double),
        sa.Column("used", sa.Double),
        sqlite_with_rowid=False,
    )
    op.create_index("liveband_links_person", "liveband_links", ["experiment", "person"])


def _rename_config() -> None:
    if op.get_bind().dialect.name != "sqlite":
        op.execute("ALTER TABLE liveband_log RENAME COLUMN config TO version")
        return
    # SQLite's RENAME goes through a host's whole schema: it rewrites quotes there, and fails on
    # collations and functions that only the host has.
    created = "SELECT sql FROM sqlite_master WHERE name = 'liveband_log'"
    definition = op.get_bind().exec_driver_sql(created).scalar_one()
    op.execute("CREATE TEMP TABLE liveband_kept AS SELECT * FROM liveband_log")
    op.execute("DROP TABLE liveband_log")
    op.execute(definition.replace("config", "version"))
    op.execute("INSERT INTO liveband_log SELECT * FROM temp.liveband_kept")
    op.execute("DROP TABLE temp.liveband_kept")


def _add_withdrawals(experiment: int) -> None:
    """To the latest version. One that needs none is left alone, and its running processes too."""
    connection, own = op.get_bind(), _log.c.experiment == experiment
    entries = sa.select(_log.c.id, _log.c.time, _log.c.version).order_by(_log.c.id)
    logged = connection.execute(entries.where(own, _log.c.version.is_not(None))).all()
    try:
        versions = [(time, json.loads(text)) for _, time, text in logged]
        withdrawals = _withdrawals(versions)
    except (ValueError, LookupError, TypeError):
        return  # a damaged log must not lock every other experiment out
    if withdrawals:
        latest = versions[-1][1]
        latest["lineup"]["withdrawals"] = withdrawals
        text = json.dumps(latest)
        connection.execute(_log.update().where(own, _log.c.id == logged[-1].id), {"version": text})
        this = _experiments.update().where(_experiments.c.id == experiment)
        connection.execute(this, {"config": text, "stamp": secrets.randbits(63)})


def _withdrawals(versions: list[tuple[float, Any]]) -> list[list[Any]]:
    """The arm (None for a rollout), start and end of each."""
    weightless = [_weightless(version["settings"]) for _, version in versions]
    # A weight of 0 left an arm its visitors until now, so it counts only if it still stands.
    standing = list(accumulate(reversed(weightless), lambda later, own: later & own))[::-1]
    found: list[list[Any]] = []
    lasting: dict[int | None, list[Any]] = {}
    before: list[int | None] = []
    for (time, version), without_weight in zip(versions, standing, strict=True):
        lineup, arms = version["lineup"], range(len(version["settings"]["arms"]))
        available = [arm for arm in arms if arm not in lineup["paused"] + lineup["retired"]]
        served = [arm for arm in available if arm not in without_weight] or available
        # None stands for the draw itself, which a rollout withdraws.
        now: list[int | None] = [*served, *[None] * (lineup["rollout"] is None)]
        for arm in lasting.keys() & now:
            ended = lasting.pop(arm)
            ended[2] = max(time, ended[1])
        for arm in before:
            if arm not in now:
                lasting[arm] = [arm, time, None]
                found.append(lasting[arm])
        before = now
    return found


def _weightless(settings: Any) -> set[int]:
    if not settings["policy"].startswith("fixed:"):
        return set()
    policy = policies.parse(settings["policy"])
    assert isinstance(policy, policies.Fixed)
    return {arm for arm, weight in enumerate(policy.in_order(settings["arms"])) if not weight}
