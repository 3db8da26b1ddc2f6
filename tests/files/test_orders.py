"""Every sale, item and refund counts once, or else the refusal's remedy makes it so."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from liveband import Experiment, files
from liveband.errors import InvalidInput, RewardConflict

HEADER = "unit,order,item,reward,time\n"


def total(experiment):
    return sum(row.total for row in experiment.stats())


@pytest.fixture
def shop(mail, save, clock):
    experiment = mail(rewards="number", window="14d")
    files.assign(experiment, save("unit\nann\nbo\ncy\n"), "out.csv", round=1)
    clock.now += 20 * 86_400
    return experiment


@pytest.fixture
def load(shop, save):
    def load(*rows, key_column="order", **options):
        """The total afterwards. Loading the rows again must not change it."""
        path = save(HEADER + "\n".join(rows))
        first = files.outcomes(shop, path, key_column=key_column, **options)
        assert first.recorded + first.duplicate + first.late == len(rows)
        assert files.outcomes(shop, path, key_column=key_column, **options).duplicate == len(rows)
        return total(shop)

    return load


SALE, SECOND = "ann,A1,red,50,2026-03-13", "ann,A2,red,50,2026-03-14"
REFUND = "ann,A1,red,-20,2026-03-14"


def test_equal_sales_need_their_keys(shop, load):
    with pytest.raises(RewardConflict, match=r"line 3.*key_column="):
        load(SALE, SECOND, key_column=None)
    assert total(shop) == 0
    assert load(SALE, SALE, key_column=None) == 50
    with pytest.raises(RewardConflict, match="key_column="):
        load(SECOND, key_column=None)
    assert load(SECOND, key_column=None, repeats="once") == 50
    assert load(SECOND, SALE) == 100


def test_a_keyless_sale_is_one_order_only(load):
    load(SALE, key_column=None)
    assert load(SALE) == 50
    assert load("ann,A3,red,50,2026-03-13") == 100
    assert load("ann,A1,red,45,2026-03-13", replace=True) == 95


@pytest.mark.parametrize(("repeats", "expected"), [("once", 50), ("add", 100)])
def test_a_keyless_sale_without_a_time_leaves_a_doubt(load, repeats, expected):
    load("ann,,,50,", key_column=None)
    with pytest.raises(RewardConflict, match="repeats="):
        load(SALE)
    assert load(SALE, repeats=repeats) == load(SALE) == expected


@pytest.mark.parametrize("key", [None, "A1"])
def test_a_total_and_its_items_are_one_sale(shop, load, key):
    shop.record(80, unit="ann", key=key, at="2026-03-13 10:00")
    assert load(SALE, "ann,A1,blue,30,2026-03-13") == 80


def test_a_refund_adds_to_its_order(load):
    assert load(SALE) == 50
    assert load(REFUND) == load(REFUND, SALE) == load(SALE, REFUND, replace=True) == 30
    with pytest.raises(RewardConflict, match="repeats="):
        load("ann,A1,red,-20,2026-03-15")
    assert load("ann,A1,red,-20,2026-03-15", repeats="add") == 10
    assert load("ann,A1,red,45,2026-03-13", replace=True) == 45


def test_a_refund_after_the_next_send_stays_with_its_order(shop, load, save):
    files.assign(shop, save("unit\nann\n"), "out.csv", round=2, sent_at="2026-03-14 00:00")
    assert load(REFUND, SALE) == 30
    assert [row["round"] for row in files.records(shop) if row["reward"]] == ["1"]


@pytest.mark.parametrize(("repeats", "expected"), [("once", 50), ("add", 100)])
def test_equal_items_or_a_total_on_each_row(load, repeats, expected):
    rows = SALE, SALE.replace("red", "blue")
    with pytest.raises(RewardConflict, match='repeats="add"'):
        load(*rows)
    assert load(*rows, repeats=repeats) == expected


def test_another_item_or_a_correction(load):
    load(SALE)
    with pytest.raises(RewardConflict, match=r'repeats="add".*replace=True'):
        load("ann,A1,blue,30,2026-03-13")
    assert load("ann,A1,blue,30,2026-03-13", repeats="add") == 80


@settings(derandomize=True, max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(
        st.tuples(st.integers(0, 1), st.integers(0, 1), st.sampled_from([-5, 10, 20])), min_size=1
    ),
    st.randoms(use_true_random=True),
)
def test_overlapping_files_of_items_add_up_once(save, items, rng):
    experiment = Experiment("t", ["a", "b"], db=":memory:", rewards="number")
    files.assign(experiment, save("unit\nu0\nu1\n"), "out.csv", sent_at="2026-03-02")
    rows = [f"u{u},{k},{v},{1_772_500_000 + 600 * n}\n" for n, (u, k, v) in enumerate(items)]
    for size in (rng.randint(1, len(rows)), rng.randint(1, len(rows)), len(rows)):
        path = save("unit,key,reward,time\n" + "".join(rng.sample(rows, size)))
        files.outcomes(experiment, path, repeats="add")
    assert total(experiment) == sum(item[2] for item in items)


@pytest.mark.parametrize(
    ("header", "after", "before"),
    [("Order Date", "13.03.2026", "13.01.2026"), ("paid_at", 1_773_400_000, 1_768_300_000)],
)
def test_dates_are_not_ignored(shop, save, header, after, before):
    path = save(f"unit,number,reward,{header}\nann,46094,10,{after}\nbo,46095,99,{before}\n")
    with pytest.raises(InvalidInput, match=f"dates in '{header}'. .*time_column="):
        files.outcomes(shop, path)
    assert files.outcomes(shop, path, time_column="", dry_run=True).recorded == 2
    files.outcomes(shop, path, time_column=header)
    assert total(shop) == 10


def test_each_spelling_of_dates_has_its_own_order(load):
    rows = ["ann,A1,,1,13.03.2026", "bo,A2,,1,3/4/2026 2:15 PM"]
    with pytest.raises(InvalidInput, match="date_order="):
        load(*rows)
    assert load(*rows, "cy,A3,,1,3/14/2026") == 3


@pytest.mark.parametrize("between", ["", "bo,Bo,20\n"])
@pytest.mark.parametrize("below", ["", "ann,Ann,1\n"])
def test_stray_quotes_swallow_no_rows(shop, save, between, below):
    path = save(f'unit,name,reward\nann,"Ann,10\n{between}cy,Cy",30\n{below}')
    with pytest.raises(InvalidInput, match="line 2: a quote"):
        files.outcomes(shop, path)
    files.outcomes(shop, save('unit,name,reward\nann,"Ann\n1 High St, Flat 2\nYork",10\n'))
    assert total(shop) == 10
