"""create, choose and record."""

from typing import Any

import click

from liveband.cli.common import (
    command,
    db_option,
    json_option,
    name_argument,
    open_experiment,
    print_json,
    printable,
    say,
)
from liveband.cli.settings import declared, like, settings_options


@command()
@click.argument("name", required=False)
@settings_options
@db_option
@json_option
def create(name: str | None, db: str | None, as_json: bool, **options: Any) -> None:
    """Create an experiment. Running it again changes nothing, except to add new arms.

    \b
    liveband create checkout --arm blue --arm green
    liveband create --file examples/campaign.toml
    """
    from liveband import Experiment, experiments

    spec_name, given = declared(**options)
    if not (name := name or spec_name):
        raise click.UsageError("Give the experiment's NAME, or a spec with --file.")
    existed = name in experiments(db)
    if not existed and "arms" not in given:
        raise click.UsageError("Name the arms, as in: --arm blue --arm green")
    if existed and "arms" in given:
        stored = open_experiment(name, db).arms
        given["arms"] = [like(stored, arm) for arm in given["arms"]]
    experiment = Experiment(name, db=db, **given)
    settings, place = experiment.settings, experiment.database
    if as_json:
        print_json({"name": name, "db": place, "created": not existed, **settings.to_dict()})
    else:
        arms = ", ".join(map(str, settings.arms))
        say(f"{'Found' if existed else 'Created'} {name} in {place}, with the arms {arms}.")


@command()
@name_argument
@click.option("--unit", help="A user or patient, who keeps their decision.")
@click.option("--stratum", help="In a trial with blocks, the patient's site or group.")
@click.option("--force", metavar="ARM", help="Serve this arm unlogged, for QA.")
@db_option
@json_option
def choose(
    name: str,
    unit: str | None,
    stratum: str | None,
    force: str | None,
    db: str | None,
    as_json: bool,
) -> None:
    """Draw an arm and log the decision. It prints the arm, a tab, and the decision's id.

    \b
    liveband choose checkout --unit ann
    """
    experiment = open_experiment(name, db)
    decision = experiment.choose(unit, stratum=stratum, force=force)
    if as_json:
        print_json({"arm": decision.arm, "id": decision.id, "probability": decision.probability})
    else:
        click.echo(f"{printable(decision.arm)}\t{decision.id or 'unlogged'}")


# A negative reward is not an option.
@command(context_settings={"ignore_unknown_options": True})
@name_argument
@click.argument("reward", type=float)
@click.option("--decision", metavar="ID", help="The id that choose printed.")
@click.option("--unit", help="Or the unit whose decision earned it.")
@click.option("--at", metavar="TIME", help="When it happened, such as 2026-03-04T15:00.")
@click.option("--timezone", default="UTC", help="Of a time that names none. [default: UTC]")
@click.option("--key", help="An order's id: each distinct key adds to the reward once.")
@click.option("--replace", is_flag=True, help="Correct the recorded reward.")
@db_option
@json_option
def record(
    name: str, reward: float, decision: str | None, db: str | None, as_json: bool, **options: Any
) -> None:
    """Record a reward. It is safe to repeat.

    \b
    liveband record checkout 1 --unit ann
    """
    if (decision is None) == (options["unit"] is None):
        raise click.UsageError("Say what earned the reward: give either --decision or --unit.")
    from liveband.inputs import times

    zone = times.zone_named(options.pop("timezone"))
    if options["at"] is not None:
        options["at"] = times.span("--at", options["at"], zone)
    target = None if decision == "unlogged" else decision
    receipt = open_experiment(name, db).record(reward, decision=target, **options)
    if as_json:
        print_json(receipt)
    else:
        say(receipt.status)
