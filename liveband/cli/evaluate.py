"""evaluate."""

from typing import TYPE_CHECKING, Any

import click

from liveband.cli.common import (
    command,
    console,
    db_option,
    json_option,
    name_argument,
    open_experiment,
    print_json,
    say,
    table,
)

if TYPE_CHECKING:
    from liveband.files import Evaluation


@command()
@name_argument
@click.option("--policy", required=True, help="Such as fixed, fixed:weights=9/1 or thompson.")
@click.option("--estimator", help="For a learning policy. [default: the experiment's]")
@click.option("--floor", type=float, help="[default: the policy's own]")
@click.option("--alpha", type=float, default=0.05, show_default=True, help="1 - the coverage.")
@click.option("--seed", type=int, default=0, help="For a replay.")
@db_option
@json_option
def evaluate(name: str, db: str | None, as_json: bool, **options: Any) -> None:
    """Estimate the mean reward that another policy would have earned on this log.

    \b
    liveband evaluate checkout --policy fixed
    liveband evaluate checkout --policy ucb:c=2
    """
    from liveband import files

    result = files.evaluate(open_experiment(name, db), **options)
    if as_json:
        print_json(result)
        return
    if result.trusted:
        _print_estimates(result, options["alpha"])
    else:
        say(f"An estimate for {result.policy} cannot be trusted: {result.reason}.")
    if result.logged_mean is not None:
        say(f"The {result.decisions:,} logged decisions earned {result.logged_mean:.4g} each.")
        say(f"Effective sample size: {result.effective_sample_size:,.1f}".removesuffix(".0"))
    if causes := [f"{n:,} {cause.replace('_', ' ')}" for cause, n in result.left_out.items() if n]:
        say(f"Left out: {', '.join(causes)}.")


def _print_estimates(result: "Evaluation", alpha: float) -> None:
    estimates = {
        "IPS": result.ips,
        "self-normalised": result.snips,
        "doubly robust": result.doubly_robust,
        "replay": result.replay,
    }
    rows = [
        (method, f"{each.value:.4g}", "{:.4g} to {:.4g}".format(*each.interval))
        for method, each in estimates.items()
        if each and each.interval
    ]
    span = f", over a run of {result.effective_sample_size:,.0f} decisions" if result.replay else ""
    say(f"Mean reward under {result.policy}{span}:")
    console().print(table(["method", "estimate", f"{100 * (1 - alpha):g}% interval"], rows))
