"""Find the column of each metric."""

from collections.abc import Iterable, Mapping

from liveband.errors import InvalidInput
from liveband.files.tables.table import Table
from liveband.inputs import checks
from liveband.inputs.fields import METRIC, field


def metric_places(table: Table) -> dict[str, int]:
    """The place of each metric's column."""
    own = ((name, place) for name, place in table.places.items() if name.startswith(METRIC))
    return {name.removeprefix(METRIC): place for name, place in own}


def claim_columns(table: Table, metrics: Iterable[str], headers: Mapping[str, str]) -> None:
    """Read each metric from the column that `headers` gives it, or else from one of its name."""
    metrics = list(metrics)
    checks.known_keys(headers, metrics, "metric_columns=")
    for metric in metrics:
        if metric in headers:
            header = checks.text("metric_columns", headers[metric], 1_000)
            claim(table, metric, table.place_of(header, "metric_columns="))
        elif (place := table.find(metric)) is not None and all(
            _is_outcome(name) for name in table.readers_of(place)
        ):
            claim(table, metric, place)


def claim(table: Table, metric: str, place: int) -> None:
    table.claim(field("reward", metric), place, _is_outcome)


def no_column(table: Table, metric: str) -> InvalidInput:
    return InvalidInput(
        f"{table.path} has no column for the metric {metric!r}. Name it with metric_columns=. "
        f"Its columns are {', '.join(map(checks.brief, table.header[:20]))}"
    )


def _is_outcome(name: str) -> bool:
    """One column may serve as several, with different windows or caps."""
    return name == "reward" or name.startswith(METRIC)
