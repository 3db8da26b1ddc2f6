"""Contexts become levels and design matrices."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from liveband.evidence.features import Feature, Layout

VALUES = st.one_of(
    st.none(),
    st.booleans(),
    st.sampled_from(["a", "b", "1", ""]),
    st.integers(-3, 3),
    st.floats(-1e300, 1e300),
)


def objects(values):
    return np.array(values, dtype=object)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(VALUES, max_size=60), st.lists(VALUES, max_size=10), st.integers(2, 16))
def test_one_value_and_a_column_get_the_same_levels(seen, later, bands):
    feature = Feature.of("x", objects(seen), bands=bands)
    assert feature.levels(objects(seen + later)).tolist() == list(map(feature.level, seen + later))
    counted = np.bincount(feature.levels(objects(seen)), minlength=feature.size)
    assert tuple(counted) == feature.counts
    assert len(feature.labels) == feature.size
    assert len(feature.starts) <= bands
    assert Layout.from_json(Layout((feature,)).to_json()).features == (feature,)


@pytest.mark.parametrize(("scale", "origin"), [(1e-9, 0), (1, 0), (1e12, 0), (1, 1.7e9)])
def test_bands_hold_about_equal_traffic_at_any_scale(scale, origin):
    numbers = origin + scale * np.random.default_rng(0).lognormal(0, 2, 4000)
    assert Feature.of("x", numbers, bands=4).shares[:4] == pytest.approx(0.25, abs=0.05)


def test_a_number_that_most_rows_share_gets_its_own_band():
    spend = np.append(np.zeros(900), np.arange(10.0, 110.0))
    assert Feature.of("spend", spend, bands=4).labels[:2] == ("under 10", "10 or more")


def test_few_numbers_are_named_as_they_are():
    assert Feature.of("x", np.array([0, 1, 2.5, 1])).labels[:3] == ("0", "1", "2.5")


def test_rare_and_new_values_are_pooled():
    feature = Feature.of("x", objects(["DE"] * 9 + [True] * 5 + ["FR", "IT", None]))
    assert dict(zip(feature.labels, feature.counts, strict=True)) == {
        "DE": 9,
        "true": 5,
        "(other)": 2,
        "(missing)": 1,
    }
    assert feature.level("ES") == feature.level("FR")


def test_ids_and_constants_are_left_out():
    ids = objects([f"user-{i}" for i in np.random.default_rng(0).integers(0, 3000, 2000)])
    assert Layout.of({"id": ids, "site": objects(["shop"] * 2000)}).features == ()


def test_the_matrix_spans_a_crossed_effect_within_its_width():
    rng = np.random.default_rng(0)
    columns = {key: objects(rng.choice(["x", "y"], 500).tolist()) for key in "ab"}
    columns["age"] = rng.uniform(18, 80, 500)
    layout, crossed = Layout.of(columns), (columns["a"] == columns["b"]).astype(float)
    design = np.column_stack([np.ones(500), layout.matrix(columns, 500)])
    assert design @ np.linalg.lstsq(design, crossed)[0] == pytest.approx(crossed)
    assert layout.matrix(columns, 500, width=4).shape == (500, 4)
    assert layout.matrix({}, 3).shape == (3, design.shape[1] - 1)
