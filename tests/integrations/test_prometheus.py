import psycopg
import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from support import free_port

from liveband import Experiment, InvalidInput, Trial
from liveband.integrations.prometheus import LivebandCollector


def scrape(*experiments, **options):
    registry = CollectorRegistry(auto_describe=True)
    registry.register(LivebandCollector(*experiments, **options))
    families = text_string_to_metric_families(generate_latest(registry).decode())
    return {
        (
            sample.name.removeprefix("liveband_"),
            *map(sample.labels.get, sorted(sample.labels)),
        ): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_agree_with_what_was_served(db):
    odd = 'gr"een\\\n{x}'
    shop = Experiment("shop", [10, odd], db=db, policy="fixed")
    Experiment("idle", ["a"], db=db)
    made = shop.choose_many(200)
    shop.record_many([d.arm == odd for d in made], decisions=made)
    count, found = sum(d.arm == odd for d in made), scrape(db=db)
    for metric, of_ten, of_odd in [
        ("decisions_total", 200 - count, count),
        ("rewards_total", 200 - count, count),
        ("reward_value", 0, count),
        ("pending", 0, 0),
        ("estimate", 0, pytest.approx(1, abs=1e-12)),  # a quotient of weighted sums
        ("allocation", 0.5, 0.5),
    ]:
        assert (found[metric, "10", "shop"], found[metric, odd, "shop"]) == (of_ten, of_odd)
    assert (found["up",], found["fallbacks_total", "shop"]) == (1, 0)
    assert found["decisions_total", "a", "idle"] == 0
    assert ("estimate", "a", "idle") not in found


def test_a_blinded_trial_gives_totals_only(sqlite_db, clock):
    trial = Trial(follow_up="1d")
    study = Experiment("study", ["placebo", "drug"], db=sqlite_db, trial=trial, clock=clock)
    made = study.choose_many(units=range(10))
    study.record_many([1] * 10, decisions=made)
    clock.advance(90_000)
    assert {key: value for key, value in scrape(study).items() if len(key) == 3} == {
        ("decisions_total", "", "study"): 10,
        ("rewards_total", "", "study"): 10,
        ("pending", "", "study"): 0,
    }
    study.unblind("Final analysis")
    assert scrape(study)["estimate", "drug", "study"] == 1


def test_an_outage_still_reports_its_fallbacks(caplog):
    url = f"postgresql://shop:hunter2@127.0.0.1:{free_port()}/shop"
    outage = Experiment("outage", ["a", "b"], db=url, fallback="a", timeout=0.1)
    outage.choose_many(3)
    found = scrape(outage)
    assert (found["up",], found["fallbacks_total", "outage"]) == (0, 3)
    assert "No metrics" in caplog.text and "hunter2" not in caplog.text


def test_a_scrape_does_not_wait_for_an_experiments_timeout(postgres_db, monkeypatch):
    monkeypatch.setattr("liveband.integrations.prometheus._SILENCE", 0.2)
    collector = LivebandCollector(Experiment("shop", ["a"], db=postgres_db, timeout=60))

    def up():
        return next(iter(collector.collect())).samples[0].value

    with psycopg.connect(postgres_db) as admin:
        admin.execute("LOCK liveband_experiments")
        assert [up(), up(), up()] == [0, 0, 0]
        waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
        assert admin.execute(waiting).fetchone()[0] <= 1
    monkeypatch.undo()
    assert up() == 1


def test_a_missing_database_is_down_and_is_not_created(tmp_path, caplog):
    assert scrape()["up",] == 0
    assert "There is no liveband database" in caplog.text
    assert not list(tmp_path.iterdir())


def test_names_that_would_collide_are_refused(tmp_path):
    twins = [Experiment("twin", ["a"], db=tmp_path / name) for name in ("1.db", "2.db")]
    with pytest.raises(InvalidInput, match="one name"):
        LivebandCollector(*twins)


def test_metrics_and_guardrails_are_scraped_and_kept_current(db):
    metrics = {
        "load": "mean:goal=min,guardrail=0.05,reports=all",
        "revenue": "number",
        "basket": "ratio:of=revenue,per=reward",
    }
    shop = Experiment("shop", ["a", "slow"], db=db, policy="fixed", metrics=metrics, seed=1)
    made = shop.choose_many(1_000)
    assert scrape(db=db)["guardrail_status", "slow", "shop", "load", "open"] == 1
    shop.record_many([1] * 100, decisions=made[:100])
    shop.record_many([30] * 100, decisions=made[:100], metric="revenue")
    loads = [100 + n % 7 + 100 * (d.arm == "slow") for n, d in enumerate(made)]
    shop.record_many(loads, decisions=made, metric="load")
    buyers = sum(d.arm == "a" for d in made[:100])
    # The second scrape of the database reads what the first stored.
    for found in (scrape(db=db), scrape(db=db), scrape(db=db), scrape(shop)):
        assert found["metric_value", "a", "shop", "revenue"] == 30 * buyers
        assert found["metric_reports_total", "a", "shop", "revenue"] == buyers
        assert found["metric_mean", "a", "shop", "basket"] == pytest.approx(30)
        assert found["metric_mean", "slow", "shop", "load"] == pytest.approx(203, abs=0.5)
        statuses = ("held", "open", "breached")
        assert [found["guardrail_status", "slow", "shop", "load", s] for s in statuses] == [0, 0, 1]
        assert found["guardrail_limit", "slow", "shop", "load"] == 0.05
        assert (found["allocation", "slow", "shop"], found["up",]) == (0, 1)
