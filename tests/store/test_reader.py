import re

import numpy as np
import pytest
from support import ROOT

from liveband import Experiment
from liveband.experiment import ledger_of
from liveband.store import reader

WINDOW, DEFAULT = 60, 2


@pytest.fixture
def shop(db, clock):
    """Orders, some late and some further ones, and what each decision should have earned."""
    options = {"policy": "epsilon-greedy:epsilon=0.5", "rewards": "number", "seed": 1}
    shop = Experiment(
        "shop", ["a", "b"], db=db, window=WINDOW, default_reward=DEFAULT, clock=clock, **options
    )
    rng, made, times, orders = np.random.default_rng(8), [], [], {}
    for step in range(200):
        if step == 100:
            shop.add_arm("c")
        made.append(shop.choose(f"u{step}" if step % 3 else None))
        times.append(clock())
        clock.advance(5)
        row, value = step - int(rng.integers(min(step + 1, 20))), int(rng.integers(1, 4))
        late = clock() > times[row] + WINDOW
        if not (late and row in orders):
            shop.record(value, decision=made[row].id, key=str(step))
            orders.setdefault(row, []).append((value, late, clock()))
    ledger = ledger_of(shop)
    source = ledger.id, ledger.settings, ledger.snapshot().marks
    return ledger.database, source, made, times, orders


@pytest.mark.parametrize("rows", [range(200), range(51, 140)])
def test_pages_hold_what_was_recorded(shop, rows):
    database, source, made, times, orders = shop
    between = times[rows[0]] - 5, times[rows[-1]]
    pages = list(reader.pages(database, *source, between=between, size=64))

    def column(name):
        return reader.with_none(np.concatenate([getattr(page, name) for page in pages]) * 1.0)

    given = [orders.get(row, []) for row in rows]
    assert column("time") == [times[row] for row in rows]
    assert column("probability") == [made[row].probability for row in rows]
    assert column("unpinned") == [bool(row % 3) for row in rows]
    assert column("reported") == [bool(own) for own in given]
    assert column("reward") == [sum(order[0] for order in own) or None for own in given]
    assert column("timely") == [
        sum(v for v, late, _ in own if not late) or DEFAULT for own in given
    ]
    assert column("at") == [own[0][2] if own else None for own in given]


def test_changes_add_up_to_each_decisions_score(shop):
    database, source, _, times, orders = shop
    totals = dict.fromkeys(times, 0.0)
    with database.read() as session:
        for changes in reader.changes(session, *source, size=50):
            changes.after.whole[changes.revised] -= changes.before.whole
            for time, gain in zip(changes.time, changes.after.whole, strict=True):
                totals[time] += gain
    assert list(totals.values()) == [sum(o[0] for o in orders.get(row, ())) for row in range(200)]


def test_shared_code_never_asks_which_database_it_has():
    asks = re.compile(
        r"postgres: b|\.postgres\b(?!\.)|isinstance\(.*(Sqlite|Postgres)|\.name == \"(postg|sql)"
    )
    own = {"sqlite", "postgres"}
    files = [path for path in (ROOT / "liveband").rglob("*.py") if path.parent.name not in own]
    assert len(files) > 100 and not [path for path in files if asks.search(path.read_text())]
