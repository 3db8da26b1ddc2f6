import logging
from datetime import datetime

import pytest
from openfeature.evaluation_context import EvaluationContext
from openfeature.flag_evaluation import Reason
from openfeature.track import TrackingEventDetails

from liveband import Experiment, files
from liveband.experiment import ledger_of

ANN = EvaluationContext("ann")


def context_stored(connect, attributes, **options):
    shop = Experiment("shop", ["a", "b"], db=":memory:")
    details = connect(shop, **options).get_string_details(
        "shop", "default", EvaluationContext("ann", attributes)
    )
    assert details.reason == Reason.SPLIT
    return next(ledger_of(shop).pages()).contexts[0]


@pytest.mark.parametrize(
    "misfits",
    [
        {"roles": ["admin"], "address": {"city": "Ulm"}, "since": datetime.now(), "none": None},
        {"score": float("inf"), "huge": 10**400, "nan": float("nan")},
        {"": 1, "k" * 500: 1, 7: 1, "nul": "a\0b", "half": "\ud800"},
        {"token": "x" * 9_000, "name": "é" * 5_000},
    ],
)
def test_attributes_become_the_context_and_none_stops_a_flag(connect, misfits):
    flat = {"country": "DE", "age": 41, "new": True}
    assert context_stored(connect, flat | misfits) == flat


def test_of_too_many_attributes_the_shortest_are_kept(connect):
    many = {f"long name {n}": "x" * 100 for n in range(150)}
    stored = context_stored(connect, many | {"age": 41})
    assert stored["age"] == 41 and 50 < len(stored) < 100


def test_only_the_attributes_that_are_named_are_kept(connect):
    attributes = {"email": "ann@x.com", "age": 41}
    assert context_stored(connect, attributes, context=["age"]) == {"age": 41}
    assert context_stored(connect, attributes, context=[]) == {}


@pytest.mark.parametrize("given", [True, False])
def test_an_event_reaches_the_metric_of_its_name_in_every_experiment(connect, db, given, caplog):
    metrics = {"load": "mean", "revenue": "number", "bought": "binary"}
    served = [Experiment(name, ["a", "b"], db=db, metrics=metrics) for name in ("shop", "banner")]
    other = Experiment("other", ["a", "b"], db=db, metrics=metrics)
    options = {"events": {"purchase": "shop"}, "metrics": {"purchase": ["revenue", "bought"]}}
    client = connect(*served, **options) if given else connect(db=db, **options)
    for experiment in (*served, other):
        experiment.choose("ann")  # as another worker would
    Experiment("shop", db=db).configure(metrics={"größe_%": "number"})
    with caplog.at_level(logging.ERROR):
        for value in (100, 100, 400):
            client.track("load", ANN, TrackingEventDetails(value))
            client.track("purchase", ANN, TrackingEventDetails(20, {"key": f"order {value}"}))
            client.track("größe_%", ANN, TrackingEventDetails(1))
        client.track("load", EvaluationContext("stranger"), TrackingEventDetails(5))
        client.track("settings", ANN)
    assert not caplog.records
    shop, banner, unserved = (next(files.records(each)) for each in (*served, other))
    columns = ("reward", "load", "revenue", "bought")
    assert [shop[name] for name in (*columns, "größe_%")] == [1, 200, 40, 1, 3]
    assert [banner[name] for name in columns] == [None, 200, 40, 1]
    assert unserved["load"] == (None if given else 200)
