"""create, choose, record, assignment and link."""

import logging
from functools import partial
from typing import Any

import click

import liveband
from liveband.cli.common import command, experiment_command, metric_option, open_experiment, pairs
from liveband.cli.output import show, wants_json
from liveband.cli.settings import about_metrics, declared, like, settings_options
from liveband.display.text import printable
from liveband.inputs import times


@command()
@click.argument("name", required=False)
@settings_options
def create(name: str | None, db: str | None, **options: Any) -> None:
    """Create an experiment. Running it again changes nothing, except to add new arms.

    \b
    liveband create checkout --arm blue --arm green
    liveband create shop --arm blue --arm green --metric revenue=number:window=14d
    liveband create --file examples/campaign.toml
    """
    spec_name, given = declared(**options)
    if not (name := name or spec_name):
        raise click.UsageError("Give the experiment's NAME, or a spec with --file.")
    existed = name in liveband.experiments(db, archived=True)
    if not existed and "arms" not in given:
        raise click.UsageError("Name the arms, as in: --arm blue --arm green")
    if existed and "arms" in given:
        stored = open_experiment(name, db).arms
        given["arms"] = [like(stored, arm) for arm in given["arms"]]
    # The library would log a trial's error rates, which are printed below.
    quiet = logging.getLogger("liveband.trials")
    click.get_current_context().call_on_close(partial(quiet.setLevel, quiet.level))
    quiet.setLevel(logging.ERROR)
    experiment = liveband.Experiment(name, db=db, **given)
    facts, rates = {}, ""
    if not existed and (simulated := experiment.history()[0].detail.get("simulated")):
        from liveband.trials.creation import statement

        facts, rates = {"simulated": simulated}, statement(simulated)
    settings, place = experiment.settings, experiment.database
    arms = ", ".join(map(str, settings.arms))
    show(
        {"name": name, "db": place, "created": not existed, **settings.to_dict(), **facts},
        f"{'Found' if existed else 'Created'} {name} in {place}, with the arms {arms}."
        + about_metrics(settings),
        rates,
    )


def _context(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    """Values are typed as a file's cells are, so that both give one context."""
    if not given:
        return None
    from liveband.files.tables.feature_text import split_kind, typed_value

    named = ((split_kind(key), text) for key, text in pairs(ctx, option, given).items())
    try:
        return {key: typed_value(text, kind) for (key, kind), text in named}
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@experiment_command()
@click.option("--unit", help="A user or patient, who keeps their decision.")
@click.option(
    "--context",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_context,
    help="What is known beforehand. Repeat for each key. KEY:text keeps digits as text.",
)
@click.option("--stratum", help="In a trial with blocks, the patient's site or group.")
@click.option("--force", metavar="ARM", help="Serve this arm unlogged, for QA.")
def choose(experiment: "liveband.Experiment", **options: Any) -> None:
    """Draw an arm and log the decision. It prints the arm, a tab, and the decision's id.

    \b
    liveband choose checkout --unit ann --context country=DE --context visits=3
    """
    _show_decision(experiment.choose(**options))


def _show_decision(decision: "liveband.Decision") -> None:
    if wants_json():
        show({"arm": decision.arm, "id": decision.id, "probability": decision.probability})
    else:
        click.echo(f"{printable(decision.arm)}\t{decision.id or 'unlogged'}")


@experiment_command()
@click.argument("unit")
def assignment(experiment: "liveband.Experiment", unit: str) -> None:
    """Print a unit's arm and decision, as choose does, if it has one. It writes nothing.

    \b
    liveband assignment checkout ann
    """
    if decision := experiment.assignment(unit):
        _show_decision(decision)
    else:
        nothing = dict.fromkeys(("arm", "id", "probability"))
        show(nothing, f"{unit} has no decision in {experiment.name}.", err=True)


@experiment_command()
@click.argument("old")
@click.argument("new")
def link(experiment: "liveband.Experiment", old: str, new: str) -> None:
    """Say that two ids are one person, as at a login. The earlier decision stands for both.

    \b
    liveband link checkout cookie-81f3 ann
    """
    experiment.link(old, new)
    show({"name": experiment.name, "old": old, "new": new}, f"{old} and {new} are one person.")


# A negative reward is not an option.
@experiment_command(context_settings={"ignore_unknown_options": True})
@click.argument("reward", type=float)
@click.option("--decision", metavar="ID", help="The id that choose printed.")
@click.option("--unit", help="Or the unit whose decision earned it.")
@click.option("--at", metavar="TIME", help="When it happened, such as 2026-03-04T15:00.")
@click.option("--timezone", default="UTC", help="Of a time that names none. [default: UTC]")
@click.option("--key", help="An order's id: each distinct key adds to the reward once.")
@click.option("--replace", is_flag=True, help="Correct the recorded reward.")
@metric_option
def record(
    experiment: "liveband.Experiment", reward: float, decision: str | None, **options: Any
) -> None:
    """Record a reward. It is safe to repeat.

    \b
    liveband record checkout 1 --unit ann
    liveband record checkout 79.9 --unit ann --metric revenue --key order-17
    """
    if (decision is None) == (options["unit"] is None):
        raise click.UsageError("Say what earned the reward: give either --decision or --unit.")
    zone = times.zone_named(options.pop("timezone"))
    if options["at"] is not None:
        options["at"] = times.span("--at", options["at"], zone)
    target = None if decision == "unlogged" else decision
    receipt = experiment.record(reward, decision=target, **options)
    show(receipt, receipt.status)
