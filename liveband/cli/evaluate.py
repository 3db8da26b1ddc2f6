"""evaluate."""

from typing import Any

import click

import liveband
from liveband.cli.common import experiment_command
from liveband.cli.output import show
from liveband.display.blocks import Advice, Block, Table
from liveband.display.text import quoted, signed


@experiment_command()
@click.option(
    "--policy", required=True, help="Such as fixed, fixed:weights=9/1, thompson or contextual."
)
@click.option("--estimator", help="For a learning policy. [default: the experiment's]")
@click.option("--floor", type=float, help="[default: the policy's own]")
@click.option("--alpha", type=float, default=0.05, show_default=True, help="1 - the coverage.")
@click.option("--seed", type=int, default=0, help="For a replay.")
def evaluate(experiment: "liveband.Experiment", **options: Any) -> None:
    """Estimate the mean reward that another policy would have earned on this log.

    \b
    liveband evaluate checkout --policy fixed
    liveband evaluate checkout --policy ucb:c=2
    liveband evaluate checkout --policy contextual
    """
    result = liveband.files.evaluate(experiment, **options)
    refusal = Advice(f"An estimate for {result.policy} cannot be trusted: {result.reason}.")
    blocks: list[Block] = [_estimates(result, options["alpha"]) if result.trusted else refusal]
    if result.gain and result.gain.value is not None and result.gain.interval:
        low, high = result.gain.interval
        write = signed((high - low) / 2, abs(result.gain.value))
        gain = "saving" if experiment.settings.goal == "min" else "gain"
        blocks.append(
            f"Its {gain} over the best single arm, {quoted(result.best_arm)}, is "
            f"{write(result.gain.value)} for each decision ({write(low)} to {write(high)})."
        )
    if result.logged_mean is not None:
        blocks += [
            f"The {result.decisions:,} logged decisions earned {result.logged_mean:.4g} each.",
            f"Effective sample size: {result.effective_sample_size:,.1f}".removesuffix(".0"),
        ]
    causes = [f"{n:,} {cause.replace('_', ' ')}" for cause, n in result.left_out.items() if n]
    show(result, *blocks, f"Left out: {', '.join(causes)}." if causes else "")


def _estimates(result: "liveband.files.Evaluation", alpha: float) -> Table:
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
    header = ["method", "estimate", f"{100 * (1 - alpha):g}% interval"]
    return Table(header, rows, f"Mean reward under {result.policy}{span}:")
