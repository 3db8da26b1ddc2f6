"""The options that give an experiment's settings, for `create` and `configure`."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from liveband.cli.common import option_group

if TYPE_CHECKING:
    from liveband.config.settings import Settings


def _default_reward(text: str) -> float | str:
    return text if text.lower() == "none" else float(text)


def _within(context: click.Context, _: click.Parameter, pairs: Sequence[str]) -> object:
    if not pairs or list(pairs) == ["none"]:
        return {} if pairs else None
    within: dict[str, list[str]] = {}
    for name, equals, arm in (pair.partition("=") for pair in pairs):
        if not equals:
            raise click.BadParameter("name the experiment and its arm, as in holdout=live", context)
        within.setdefault(name, []).append(arm)
    return within


def _metrics(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> Any:
    """A name without a kind maps to None. Only `import` can tell the kind, from its file."""
    metrics: dict[str, str | None] = {}
    for text in given:
        name, equals, form = text.partition("=")
        for each in [name] if equals else name.split(","):
            if each.strip() in metrics:
                raise click.BadParameter(f"{each.strip()!r} is named twice")
            metrics[each.strip()] = form if equals else None
    return metrics or None


settings_options = option_group(
    click.option("--arm", "arms", multiple=True, help="Repeat for each arm, the control first."),
    click.option("--policy", help="How traffic is shared: balanced, thompson, fixed, ucb:c=2, ..."),
    click.option("--estimator", help="How old data is forgotten: auto, half-life:duration=7d, ..."),
    click.option(
        "--rewards", type=click.Choice(["binary", "number"]), help="0 or 1, or any amount."
    ),
    click.option(
        "--goal", type=click.Choice(["max", "min"]), help="Whether high or low rewards are better."
    ),
    click.option("--window", metavar="DURATION|auto", help="Time to earn a reward, such as 3d."),
    click.option(
        "--reports",
        type=click.Choice(["auto", "all", "conversions"]),
        help="Whether every decision gets one final report, or only those that convert.",
    ),
    click.option(
        "--min-duration",
        metavar="DURATION",
        help="How long a test must run before it says to ship.",
    ),
    click.option(
        "--default-reward",
        type=_default_reward,
        metavar="NUMBER|none",
        help="What a decision without a reward counts as; none leaves it out.",
    ),
    click.option("--cap", type=float, help="A verdict counts a larger reward as only this much."),
    click.option(
        "--metric",
        "--metrics",
        "metrics",
        multiple=True,
        metavar="NAME=KIND",
        callback=_metrics,
        help="Measure this too, such as revenue=number or latency=mean:goal=min,guardrail=0.05. "
        "Repeat for each.",
    ),
    click.option("--floor", type=float, help="The share of traffic that is split equally."),
    click.option("--warmup", type=int, help="Decisions split equally before the policy starts."),
    click.option("--exposure", type=float, help="The share of units that take part, such as 0.05."),
    click.option(
        "--within",
        multiple=True,
        metavar="EXPERIMENT=ARM|none",
        callback=_within,
        help="Only units on that arm of that experiment take part. Repeat it for more.",
    ),
    click.option(
        "--ends", metavar="DURATION|TIME|DECISIONS|none", help="When it ends by itself, such as 6h."
    ),
    click.option(
        "--then",
        type=click.Choice(["close", "best", "winner"]),
        help="At the end, only close it, or roll out the likeliest best arm or a proven winner.",
    ),
    click.option("--file", metavar="SPEC.toml", help="Take the settings from a TOML file."),
)


def about_metrics(settings: "Settings") -> str:
    """A further sentence, if there are any."""
    listed = ", ".join(f"{name} ({metric.kind})" for name, metric in settings.metrics.items())
    return f" It also measures {listed}." if listed else ""


def like(arms: Sequence[str | int], typed: str | int) -> str | int:
    """A typed arm is an integer if the experiment's other arms are."""
    integers = all(isinstance(arm, int) for arm in arms)
    return int(typed) if integers and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", str(typed)) else typed


def declared(
    file: str | None, *, infers_kinds: bool = False, **options: Any
) -> tuple[str | None, dict[str, Any]]:
    """The spec's name, and its settings with the options on top."""
    from liveband.config.spec import read_spec

    given = {key: value for key, value in options.items() if value not in (None, ())}
    for name, form in given.get("metrics", {}).items():
        if form is None and not infers_kinds:
            raise click.UsageError(
                f"Give the metric {name!r} a kind, as in --metric revenue=number. The kinds are "
                "binary, number, mean and ratio."
            )
    if file is None:
        return None, given
    spec = read_spec(file)
    if listed := spec.declared.get("metrics"):
        typed = given.get("metrics", {}).items()
        given["metrics"] = listed | {name: form or listed.get(name) for name, form in typed}
    return spec.name, spec.declared | given
