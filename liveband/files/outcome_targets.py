"""Decide what a file of outcomes gives: the reward, metrics, or both."""

from collections.abc import Iterable, Mapping

from liveband.config.metrics import REWARD, recorded
from liveband.config.settings import Settings
from liveband.errors import InvalidInput
from liveband.files import metric_columns
from liveband.files.tables.options import Reading
from liveband.files.tables.table import Table
from liveband.inputs import checks, values
from liveband.inputs.fields import field
from liveband.inputs.times import When

# One time for all, or a time for each metric's name. The key None stands for the others.
Through = When | Mapping[str, When] | Mapping[str | None, When]


def targets(
    table: Table,
    settings: Settings,
    named: str | Iterable[str] | None,
    headers: Mapping[str, str],
    reward: float | None,
) -> dict[str | None, float | None]:
    """The metrics to load, None being the reward. Each maps to the value that every row has, or to
    None if it has a column."""
    metric_columns.claim_columns(table, recorded(settings.metrics), headers)
    found = list(metric_columns.metric_places(table))
    if named:
        listed = [named] if isinstance(named, str) else values.batch("metric", named)
        wanted = list(dict.fromkeys(_checked(name, settings) for name in listed))
    else:
        # Beside a metric's column, a row need not be a conversion: it may be a page load.
        has_reward = "reward" in table or reward is not None or not found
        wanted = [*[None] * has_reward, *found]
    # What is said of the reward holds for a metric that is loaded alone.
    main = wanted[0] if len(wanted) == 1 else None
    if main and "reward" in table and (main not in found or "reward" in table.reading.columns):
        metric_columns.claim(table, main, table.places["reward"])
    if reward is not None and field("reward", main) in table:
        header = table.used[field("reward", main)]
        raise InvalidInput(f"The values are in the column {header!r}, so leave out reward=")
    if reward is not None and main not in wanted:
        raise InvalidInput(
            'reward= gives every row one value; add "reward" to metric=, or name one'
        )
    for metric in wanted:
        if metric and metric != main and metric not in found:
            raise metric_columns.no_column(table, metric)
    return {m: _fixed(table, settings, m, reward) if m == main else None for m in wanted}


def reaches(
    through: Through | None, metrics: Iterable[str | None], reading: Reading
) -> dict[str | None, float | None]:
    """Up to when the user says that the file is complete, for each metric that is loaded."""
    given: Mapping[object, When | None]
    given = dict(through.items()) if isinstance(through, Mapping) else {None: through}
    names = {metric or REWARD: metric for metric in metrics}
    checks.known_keys(filter(None, given), names, "through=, which names what the file gives")
    times = {metric: given.get(name, given.get(None)) for name, metric in names.items()}
    return {m: None if at is None else reading.span("through", at).end for m, at in times.items()}


def _checked(name: object, settings: Settings) -> str | None:
    if (name := checks.one_of("metric", name, [REWARD, *settings.metrics])) == REWARD:
        return None
    if parts := settings.for_metric(name).ratio:
        raise InvalidInput(
            f"A ratio is worked out, not loaded; load {parts[0]!r} and {parts[1]!r} instead"
        )
    return name


def _fixed(
    table: Table, settings: Settings, metric: str | None, reward: float | None
) -> float | None:
    binary = (settings.for_metric(metric) if metric else settings).binary
    if reward is not None:
        return values.reward(reward, binary)
    if field("reward", metric) in table:
        return None
    if not binary:
        whose = "this metric's values" if metric else "this experiment's rewards"
        raise InvalidInput(
            f"{table.path} has no column {metric or REWARD!r}, and {whose} are numbers. "
            "Name the amounts with reward_column=, or give every row one with reward=. "
            f"Its columns are {', '.join(map(checks.brief, table.header[:20]))}"
        )
    return 1.0
