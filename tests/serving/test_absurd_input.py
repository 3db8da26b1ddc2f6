"""Absurd input gets a quick refusal that names its cause."""

import tracemalloc
from datetime import UTC, date, datetime
from fractions import Fraction
from pathlib import Path

import pytest

from liveband import Experiment, InvalidInput, experiments
from liveband.operations import backup, copy, verify

HUGE = 10**5000
NUMBERS = {"whole": HUGE, "negative": -HUGE, "fraction": Fraction(HUGE, 3), "list": [HUGE]}


@pytest.fixture
def shop(sqlite_db):
    return Experiment("shop", ["a", "b"], db=sqlite_db)


@pytest.mark.parametrize("kind", NUMBERS)
def test_a_huge_number_anywhere(shop, kind):
    for keyword in ("goal", "window", "warmup", "fallback", "seed", "timeout", "policy"):
        with pytest.raises(InvalidInput):
            Experiment("other", ["a", "b"], db=shop.database, **{keyword: NUMBERS[kind]})
    for keyword in ("unit", "force"):
        with pytest.raises(InvalidInput):
            shop.choose(**{keyword: NUMBERS[kind]})
    for keyword in ("key", "at"):
        with pytest.raises(InvalidInput):
            shop.choose().record(1, **{keyword: NUMBERS[kind]})


@pytest.mark.parametrize(
    "at", [datetime.min, datetime.max, datetime.min.replace(tzinfo=UTC), date.min, "9999-01-01"]
)
def test_the_ends_of_the_calendar(shop, at):
    with pytest.raises(InvalidInput, match=r"^at "):
        shop.choose().record(1, at=at)


def test_the_word_no_is_not_taken_for_yes(shop):
    db = shop.database
    calls = {
        "sync": lambda: Experiment("shop", db=db, sync="no"),
        "create": lambda: Experiment("other", ["a"], db=db, create="no"),
        "replace": lambda: shop.choose().record(1, replace="no"),
        "overwrite": lambda: backup("copy.db", db=db, overwrite="no"),
        "live": lambda: copy("copy.db", db=db, live="no"),
        "repair": lambda: verify(db, repair="no"),
    }
    for name, call in calls.items():
        with pytest.raises(InvalidInput, match=f"{name} must be true or false"):
            call()
    assert experiments(db) == ["shop"] and not Path("copy.db").exists()


@pytest.mark.parametrize("path", ["x" * 100_000, "\ud800"], ids=["long", "surrogate"])
def test_an_impossible_path(shop, path):
    for call in (lambda: experiments(path), lambda: backup(path, db=shop.database)):
        with pytest.raises(InvalidInput, match="cannot be a file's path"):
            call()


@pytest.mark.parametrize("line", ["{} = 1", "[{}]", "world = {{ {} = 1 }}"])
@pytest.mark.parametrize("part", ["a", ' "a\\"." ', "'a'"])
def test_a_spec_with_a_key_of_thousands_of_parts(line, part):
    Path("deep.toml").write_text(line.format(".".join([part] * 3000)))
    tracemalloc.start()
    try:
        with pytest.raises(InvalidInput, match="dots"):
            Experiment.from_file("deep.toml")
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
