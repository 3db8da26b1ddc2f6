"""What an experiment measures beside its reward."""

import dataclasses
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from liveband.errors import ConfigConflict, InvalidInput
from liveband.inputs import checks, durations, limits, textform, values
from liveband.inputs.durations import Duration

# The name of the first metric, which steers the traffic.
REWARD = "reward"
KINDS = ("binary", "number", "mean", "ratio")


@dataclass(frozen=True)
class Metric:
    """One more thing to measure for each decision.

    A "binary" or "number" metric adds up as rewards do. A "mean" is the average of a decision's
    readings, and leaves out decisions without any. A "ratio" divides the total `of` one metric by
    the total of another (`per`). With `guardrail=0.05`, an arm may be at most 5% worse than the
    control.

    >>> Metric("mean", goal="min", guardrail=0.05).to_dict()
    {'kind': 'mean', 'goal': 'min', 'guardrail': 0.05}
    """

    kind: Literal["binary", "number", "mean", "ratio"]
    _: KW_ONLY
    goal: Literal["max", "min"] = "max"
    guardrail: float | None = None
    window: Duration | None = None  # the experiment's, unless given
    cap: float | None = None
    reports: Literal["auto", "all", "conversions"] = "auto"
    default_reward: float | None = 0.0
    of: str | None = None
    per: str | None = None

    def __new__(cls, *_: object, **named: object) -> "Metric":
        # A stored metric keeps each setting that a change leaves out, such as its guardrail.
        metric = super().__new__(cls)
        vars(metric)["_named"] = tuple(named)
        return metric

    def __post_init__(self) -> None:
        if isinstance(self.guardrail, str) and self.guardrail.lower() == "none":
            object.__setattr__(self, "guardrail", None)  # TOML and the command line have no None
        checks.one_of("A metric's kind", self.kind, KINDS)
        for key in ("goal", "window", "cap", "reports", "default_reward"):
            if (value := getattr(self, key)) is not None or key in ("goal", "reports"):
                object.__setattr__(self, key, check_measuring(key, value))
        if self.guardrail is not None:
            name = "guardrail, a share such as 0.05 for 5%,"
            # A metric that cannot fall below 0 would hold a limit of 1 or more whatever happened.
            most = 0.99 if self.goal == "max" else _LOOSEST
            object.__setattr__(self, "guardrail", checks.number(name, self.guardrail, 0, most))
        if self.kind == "ratio" and not all(isinstance(part, str) for part in (self.of, self.per)):
            raise InvalidInput('A ratio needs two metrics, such as of="revenue", per="orders"')
        if unused := [key for key in self.to_dict() if key in _NOT_FOR[self.kind]]:
            raise InvalidInput(f"A {self.kind} metric takes no {unused[0]}; leave it out")
        if self.kind == "mean" and self.default_reward:
            raise InvalidInput("A mean covers only recorded values, so it takes no default_reward")
        check_silence(self.kind == "binary", self.reports, self.default_reward)

    def over(self, stored: "Metric") -> "Metric":
        """The stored one, with the settings that this one was given."""
        return dataclasses.replace(stored, **{k: getattr(self, k) for k in vars(self)["_named"]})

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, without those that are the default."""
        pairs = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {field.name: value for field, value in pairs if value != field.default}


# A limit of 5 would allow an arm to be six times as bad, and is surely meant as 5%.
_LOOSEST = 2
_NOT_FOR = {
    "binary": ("cap", "of", "per"),
    "number": ("of", "per"),
    "mean": ("of", "per"),
    "ratio": ("window", "cap", "reports", "default_reward"),
}


def check_measuring(key: str, value: Any) -> Any:
    """Check a setting that the reward shares with every other metric, and give it its one form."""
    match key:
        case "goal":
            return checks.one_of(key, value, ("max", "min"))
        case "window" if isinstance(value, str) and value.lower() == "auto":
            return "auto"
        case "window":
            return durations.seconds(key, value)
        case "reports":
            return checks.one_of(key, value, ("auto", "all", "conversions"))
        case "default_reward" if isinstance(value, str) and value.lower() == "none":
            return None  # TOML and the command line have no None
        case "default_reward":
            return checks.number(key, value, -limits.REWARD, limits.REWARD)
        case _:
            return checks.number(key, value, 0, limits.REWARD, above=True)


def check_silence(binary: bool, reports: str, default_reward: float | None) -> None:
    if reports == "conversions" and default_reward is None:
        raise InvalidInput(
            'With reports="conversions", default_reward cannot be None. Give what a decision '
            "without a conversion is worth, such as default_reward=0"
        )
    if binary and default_reward not in (0, 1, None):
        raise InvalidInput("With binary rewards, default_reward must be 0, 1 or None")


def parse(given: object) -> dict[str, Metric]:
    """From names and their metrics, each a `Metric`, a table of its fields, or its text form.

    >>> parse({"latency": "mean:goal=min"})["latency"].to_dict()
    {'kind': 'mean', 'goal': 'min'}
    """
    metrics: dict[str, Metric] = {}
    for name, metric in checks.table("metrics", given).items():
        checks.text("A metric's name", name, limits.NAME_LENGTH)
        if not isinstance(metric, Metric):
            keys = [field.name for field in dataclasses.fields(Metric)]
            if isinstance(metric, str):
                kind, _, arguments = metric.partition(":")
                metric = textform.parameters(arguments, keys[1:], f"the metric {name!r}")
                metric["kind"] = kind.strip()
            fields = checks.table(f"The metric {name!r}", metric, keys)
            try:
                metric = Metric(fields.pop("kind", None), **fields)
            except InvalidInput as error:
                raise InvalidInput(f"In the metric {name!r}: {error}") from error
        metrics[name] = metric
    return metrics


def check_together(metrics: Mapping[str, Metric]) -> None:
    if len(metrics) > limits.METRICS:
        raise InvalidInput(f"An experiment can have at most {limits.METRICS} metrics")
    # Files match their columns to these names in any spelling.
    spelled = {REWARD: REWARD}
    for name in metrics:
        if (other := spelled.get(values.spelling(name))) is not None:
            raise InvalidInput(f"The metric {name!r} is named like {other!r}; choose another name")
        spelled[values.spelling(name)] = name
    parts = [REWARD, *(name for name, metric in metrics.items() if metric.kind in KINDS[:2])]
    for name, metric in metrics.items():
        for part in (metric.of, metric.per):
            if part is not None and part not in parts:
                raise InvalidInput(
                    f"The ratio {name!r} needs two binary or number metrics, and {part!r} is not "
                    f"one. {checks.suggest(part, parts)}"
                )


def recorded(metrics: Mapping[str, Metric | None]) -> list[str]:
    """The names of all but the ratios, which are worked out."""
    return [name for name, metric in metrics.items() if not metric or metric.kind != "ratio"]


def amended(stored: Mapping[str, Metric], given: Mapping[str, Metric]) -> dict[str, Metric]:
    """Metrics are never removed, so each keeps its place, and with it its rows in the ledger."""
    for name, metric in given.items():
        if name in stored and stored[name].kind != metric.kind:
            raise ConfigConflict(
                f"The metric {name!r} is stored as a {stored[name].kind}, and its kind cannot "
                "change; add one under another name"
            )
    changed = {name: given[name].over(old) for name, old in stored.items() if name in given}
    return {**stored, **given, **changed}
