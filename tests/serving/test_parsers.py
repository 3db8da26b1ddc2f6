"""Fuzz the parsers: each either understands its input or refuses it with our own error."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from liveband import InvalidInput, UnknownDecision, estimators, policies
from liveband.inputs import durations
from liveband.serving import ids

NAMES = [*policies.base.registry.classes, "auto", "sample-average", "constant-alpha", "half-life"]
KEYS = ["epsilon", "decay", "minimum", "among", "temperature", "c", "alpha", "baseline"]
KEYS += ["weights", "initial", "duration"]
VALUES = ["0", "1", "0.5", "-1", "nan", "inf", "1e400", "9" * 400, "none", "true", "7d", "all"]
VALUES += ["1/2", "a:1/b:2", "/", ":", "", "%", "1/nan", "a:x", "1e-320"]
values = st.sampled_from(VALUES) | st.text(max_size=6)
arguments = st.lists(st.tuples(st.sampled_from(KEYS), values).map("=".join), max_size=2)
forms = st.tuples(st.sampled_from(NAMES), arguments.map(",".join)).map(":".join)


@settings(max_examples=1500)
@given(forms | st.text(max_size=30))
def test_a_text_form_is_refused_or_survives_a_round_trip(form):
    for parse in (policies.parse, estimators.parse):
        try:
            parsed = parse(form)
        except InvalidInput:
            continue
        assert parse(str(parsed)) == parsed


@given(st.dictionaries(st.text(min_size=1).filter(str.strip), st.floats(0.1, 9), min_size=1))
def test_any_arm_name_survives_in_weights(weights):
    assert policies.parse(str(policies.Fixed(weights))) == policies.Fixed(weights)


@settings(max_examples=500)
@given(st.text("0123456789.e-+ dhmswinf", max_size=12) | st.text() | st.floats() | st.integers())
def test_a_duration_is_refused_or_survives_a_round_trip(given):
    try:
        seconds = durations.seconds("window", given)
    except InvalidInput:
        return
    assert seconds > 0
    assert durations.seconds("window", durations.spell(seconds)) == seconds


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("1.5h", 5400), ("1H 30M", 5400), ("2 weeks", 1_209_600), ("250ms", 0.25)],
)
def test_durations(text, seconds):
    assert durations.seconds("window", text) == seconds


@pytest.mark.parametrize("text", ["", "d", "-1d", "1 month", "1h 30", "1,5h", "0s", "1d!"])
def test_unclear_durations(text):
    with pytest.raises(InvalidInput, match="window"):
        durations.seconds("window", text)


@given(st.integers(1, 2**44), st.integers(0, 2**63 - 1))
def test_ids_survive_a_round_trip(row, token):
    id = ids.write(row, token)
    assert ids.read(id) == (row, token)
    assert ids.write_many([row, row], [token, token]) == [id, id]
    for pair in ([id, id], [id, id.upper()]):
        assert ids.read_many(pair * 10) == ([row] * 20, [token] * 20)


@given(st.text() | st.from_regex(r"\Ad[0-9a-f_ ]{27,29}\Z") | st.binary() | st.integers())
def test_an_id_is_refused_or_has_one_spelling(given):
    with suppress(UnknownDecision):
        (row, *_), (token, *_) = ids.read_many([given] * 20)
        assert token < 2**63 and ids.write(row, token) == given.strip().lower()
