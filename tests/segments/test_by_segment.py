"""`verdict(by=...)` and `stats(by=...)`, and the segment that a plain verdict warns of."""

import json
import pickle
from collections import Counter
from pathlib import Path

import pytest
from support import liveband

from liveband import Experiment, InvalidInput, Metric, Trial, operations


def coin(rng, rate):
    return lambda arm, context: int(rng.random() < rate(arm, context))


def countries(rng, count, names=("DE", "FR", "US", "JP")):
    return [{"country": name} for name in rng.choice(names, count).tolist()]


def hurts_germany(arm, context):
    return 0.3 if arm == "a" else 0.15 if context.get("country") == "DE" else 0.45


def test_each_segment_has_its_own_winner_and_the_plain_reason_names_the_loser(
    start, serve, rng, db
):
    shop = start(db=db)
    serve(shop, countries(rng, 6_000), coin(rng, hurts_germany))
    by = shop.verdict(by="country")
    assert [(name, each.winner) for name, each in by.items()] == [
        *zip(["DE", "FR", "JP", "US"], "abbb", strict=True)
    ]
    low, high = by["DE"].differences[0].interval
    assert low < -0.15 < high < 0 and "where country is 'DE'" in by["DE"].reason
    plain = shop.verdict()
    assert sum(each.decisions for each in by.values()) == plain.decisions == 6_000
    assert (plain.winner, plain.action) == ("b", "ship")
    assert "'a' is proven better where country is 'DE'" in plain.reason
    assert (plain.worse_in.key, plain.worse_in.value, plain.worse_in.better) == (
        "country",
        "DE",
        "a",
    )
    assert pickle.loads(pickle.dumps(by)) == by


def test_a_winner_that_hurts_nobody_is_simply_rolled_out(start, serve, rng):
    shop = start()
    rate = lambda arm, context: 0.45 if arm == "b" and context["country"] != "DE" else 0.3  # noqa: E731
    serve(shop, countries(rng, 6_000), coin(rng, rate))
    plain = shop.verdict()
    assert plain.reason.endswith("roll it out.") and plain.worse_in is None


def test_the_worse_segment_follows_the_goal_among_many_arms(start, serve, rng):
    shop = start("abcde", goal="min", default_reward=None)
    rate = lambda arm, c: 0.5 if arm != "d" else 0.8 if c["country"] == "DE" else 0.1  # noqa: E731
    serve(shop, countries(rng, 8_000), coin(rng, rate))
    plain = shop.verdict()
    assert (plain.winner, plain.worse_in.value) == ("d", "DE")


def test_segments_share_the_risk(start, serve, rng):
    """One segment's sums are those of an experiment that had only its visitors."""
    shop = start()
    serve(shop, countries(rng, 3_000, ["DE"]), coin(rng, lambda *_: 0.3))
    alone = shop.verdict(0.01).differences[0].interval
    assert shop.verdict(0.01, by="country")["DE"].differences[0].interval == pytest.approx(
        alone, 0.02
    )
    serve(shop, countries(rng, 400, ["FR", "US", "JP", "BR"]), coin(rng, lambda *_: 0.3))
    assert shop.verdict(0.05, by="country")["DE"].differences[0].interval == pytest.approx(
        alone, 0.02
    )


def test_values_keep_their_type_and_many_numbers_are_banded(start, serve, rng):
    shop = start()
    contexts = [
        {
            "member": bool(i % 2),
            "flag": int(i % 3 == 0),
            "shop": i % 20,
            "age": float(rng.uniform(20, 100)),
            "town": "Bonn" if i % 2 else f"village {i}",
            "site": "main",
            "visitor": f"v{i}",
            "serial": i,
            f"own key {i}": 1,
        }
        | ({"coupon": "spring"} if i % 4 == 0 else {})
        for i in range(3_000)
    ]
    serve(shop, contexts, coin(rng, lambda *_: 0.3))
    assert shop.context_keys() == ["age", "coupon", "flag", "member", "shop", "town"]
    for ask in (shop.stats, shop.verdict):
        assert [repr(value) for value in ask(by="member")] == ["False", "True"]
        assert [repr(value) for value in ask(by="flag")] == ["0", "1"]
        assert list(ask(by="shop")) == list(range(20))
        assert list(ask(by="age")) == ["under 40", "40 to under 60", "60 to under 80", "80 or more"]
        assert list(ask(by="town")) == ["Bonn", "(other)"]
        assert list(ask(by="coupon")) == ["spring", "(missing)"]
        for key in ("visitor", "serial"):
            with pytest.raises(InvalidInput, match="as an id does"):
                ask(by=key)
        with pytest.raises(InvalidInput, match="Did you mean 'member'"):
            ask(by="membr")
    with pytest.raises(KeyError, match="no segment 'Paris'"):
        shop.stats(by="town")["Paris"]


def test_without_contexts_there_are_no_segments(start):
    shop = start()
    shop.choose_many(10)
    assert shop.context_keys() == []
    with pytest.raises(InvalidInput, match="no decision has a context"):
        shop.verdict(by="country")
    with pytest.raises(InvalidInput, match="must be text"):
        shop.stats(by=["country"])


def test_a_trial_has_no_segments(sqlite_db):
    trial = Experiment("t", ["a", "b"], db=sqlite_db, trial=Trial("1d", looks=[100]))
    assert trial.context_keys() == []
    for ask in (trial.stats, trial.verdict):
        with pytest.raises(InvalidInput, match="is a trial"):
            ask(by="site")


def test_stats_count_every_decision_as_time_passes(start, serve, rng, clock, db):
    shop = start(db=db, rewards="number", window="1h", estimator="constant-alpha")
    rows = []
    for _ in range(4):
        contexts, now = [*countries(rng, 300, ["DE", "FR"]), {}], clock.now
        made, rewards = serve(shop, contexts, lambda *_: rng.choice([None, 5.0, 20.0]))
        rows += [
            [context.get("country", "(missing)"), each.arm, now, reward]
            for context, each, reward in zip(contexts, made, rewards, strict=True)
        ]
        shop.record(1e12, decision=made[0], key="typo")
        shop.stats(by="country")
        shop.record(7, decision=made[0], key="typo", replace=True)
        rows[-len(made)][3] = (rewards[0] or 0) + 7
        clock.advance(1_500)
        for name, stats in shop.stats(by="country").items():
            for arm in stats:
                own = [row for row in rows if row[:2] == [name, arm.arm]]
                told = [reward for *_, reward in own if reward is not None]
                waiting = [t for *_, t, reward in own if reward is None and t > clock.now - 3_600]
                assert (arm.decisions, arm.rewards, arm.pending) == (
                    *map(len, (own, told, waiting)),
                )
                assert arm.total == pytest.approx(sum(told))


def test_a_small_segment_knows_that_silence_is_failure(start, serve, rng, clock):
    shop = start()
    contexts = countries(rng, 2_000, ["DE"] * 99 + ["LU"])
    serve(shop, contexts, lambda *_: 1 if rng.random() < 0.3 else None)
    clock.advance(3_600)
    for arm in shop.stats(by="country")["LU"]:
        assert arm.mean == pytest.approx(arm.total / arm.decisions, abs=0.1)


def test_a_value_or_a_key_that_comes_late_gets_its_segment(start, serve, rng, drop_sums):
    shop = start()
    serve(shop, countries(rng, 5_000), coin(rng, lambda *_: 0.3))
    assert len(shop.verdict(by="country")) == 4
    serve(shop, [{"country": "BR", "app": i % 2} for i in range(100)], coin(rng, lambda *_: 0.3))
    assert shop.verdict(by="country")["BR"].decisions == 100
    apps = shop.verdict(by="app")
    assert {value: each.decisions for value, each in apps.items()} == {
        0: 50,
        1: 50,
        "(missing)": 5_000,
    }
    drop_sums(shop, stored=True)
    assert list(shop.verdict(by="app")) == list(apps)


def test_a_sorted_list_gets_even_bands(start, rng):
    shop = start()
    shop.choose_many(contexts=[{"spend": x} for x in sorted(rng.lognormal(3, 1, 20_000).tolist())])
    sizes = [sum(arm.decisions for arm in own) for own in shop.stats(by="spend").values()]
    assert len(sizes) == 4 and max(sizes) < 20_000 * 0.45


def test_metrics_and_ratios_by_segment(start, serve, rng):
    metrics = {"orders": Metric("binary"), "revenue": Metric("number")}
    shop = start(metrics=metrics | {"basket": Metric("ratio", of="revenue", per="orders")})
    contexts = countries(rng, 8_000)
    made, orders = serve(shop, contexts, coin(rng, lambda *_: 0.5), "orders")
    price = lambda arm, c: 50 if arm == "a" else 40 if c["country"] == "DE" else 60  # noqa: E731
    revenue = [
        bought * rng.normal(price(each.arm, context), 5)
        for each, context, bought in zip(made, contexts, orders, strict=True)
    ]
    shop.record_many(revenue, decisions=made, metric="revenue")
    baskets = shop.verdict(by="country", metric="basket")
    assert Counter(each.winner for each in baskets.values()) == {"a": 1, "b": 3}
    assert baskets["DE"].differences[0].difference == pytest.approx(-10, abs=1)
    assert shop.verdict(metric="basket").worse_in.value == "DE"
    assert shop.stats(by="country", metric="basket")["DE"]["b"].mean == pytest.approx(40, abs=1)
    totals = [
        arm.total for own in shop.stats(by="country", metric="revenue").values() for arm in own
    ]
    assert sum(totals) == pytest.approx(sum(revenue))


def test_forgetting_takes_a_context_out_of_every_sum(start, sqlite_db):
    shop = start()
    shop.choose_many(contexts=[{"country": "DE"}] * 4_500)
    shop.choose("ann", context={"country": "DE", "email": "ann@example.org"})
    shop.choose_many(contexts=[{"country": "DE"}] * 4_500)
    assert "(missing)" not in shop.stats(by="country")
    assert "ann@example.org" in shop.stats(by="email")
    operations.forget("shop", "ann", db=sqlite_db)
    assert sum(arm.decisions for arm in shop.stats(by="country")["(missing)"]) == 1
    with pytest.raises(InvalidInput, match="No context has the key"):
        shop.stats(by="email")
    assert b"ann@example.org" not in Path(shop.database).read_bytes()


def test_the_command_line(sqlite_db, serve, rng):
    shop = Experiment("shop", ["a", "b"], db=sqlite_db, policy="fixed", min_duration=0)
    contexts = [each | {"member": each["country"] == "DE"} for each in countries(rng, 4_000)]
    serve(shop, contexts, coin(rng, hurts_germany))
    run = lambda *words, **more: liveband(*words, "--db", sqlite_db, **more)  # noqa: E731
    document = json.loads(run("verdict", "shop", "--by", "member", "--json").stdout)
    assert {value: own["winner"] for value, own in document.items()} == {"false": "b", "true": "a"}
    table = run("stats", "shop", "--by", "country").stdout
    assert "shop by country" in table and "JP" in table
    refused = run("verdict", "shop", "--by", "city", check=False)
    assert refused.returncode and "No context has the key 'city'" in refused.stderr
