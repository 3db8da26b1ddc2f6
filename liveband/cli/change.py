"""Commands that change the line-up or the settings."""

from typing import Any

import click

from liveband.cli.common import (
    command,
    db_option,
    json_option,
    name_argument,
    open_experiment,
    print_json,
    reason_option,
    say,
)
from liveband.cli.settings import declared, like, settings_options


def _apply(
    method: str, done: str, name: str, db: str | None, as_json: bool, **arguments: Any
) -> None:
    experiment = open_experiment(name, db)
    if "arm" in arguments:
        arguments["arm"] = like(experiment.arms, arguments["arm"])
    if "arms" in arguments:
        arguments["arms"] = [like(experiment.arms, arm) for arm in arguments["arms"]]
    getattr(experiment, method)(**arguments)
    if not as_json:
        say(done.format(name=name, arm=arguments.get("arm")))
        return
    arms = [{"arm": arm, "status": status} for arm, status in experiment.arm_statuses.items()]
    settings = experiment.settings.to_dict()
    print_json({"name": name, "status": experiment.stats().status, **settings, "arms": arms})


def _command(name: str, method: str, summary: str, example: str, done: str) -> click.Command:
    """A command that calls one method of Experiment, with an ARM if its message names one."""

    def run(**options: Any) -> None:
        _apply(method, done, **options)

    arguments = [name_argument, click.argument("arm")] if "{arm}" in done else [name_argument]
    decorated: Any = run
    for parameter in reversed([*arguments, reason_option, db_option, json_option]):
        decorated = parameter(decorated)
    return command(name, help=f"{summary}\n\n\b\nliveband {example}")(decorated)


arm = click.Group(
    "arm",
    [
        _command(
            "add",
            "add_arm",
            "Add an arm. Code that names its arms serves it once it names this one too.",
            "arm add checkout red",
            "{name} has the arm {arm}.",
        ),
        _command(
            "pause",
            "pause_arm",
            "Stop serving an arm for now. Its visitors get new decisions.",
            "arm pause checkout red",
            "Paused {arm} in {name}.",
        ),
        _command(
            "resume",
            "resume_arm",
            "Serve a paused arm again.",
            "arm resume checkout red",
            "Resumed {arm} in {name}.",
        ),
        _command(
            "retire",
            "retire_arm",
            "Withdraw an arm for good. Its history stays.",
            "arm retire checkout red",
            "Retired {arm} in {name}.",
        ),
    ],
    help="Add, pause, resume or retire an arm.\n\n\b\nliveband arm pause checkout red",
)
close = _command(
    "close",
    "close",
    "Stop enrolling. Newcomers get the control, unlogged; rewards still arrive.",
    "close checkout",
    "Closed {name}. Newcomers get the control; rewards still count.",
)
rollout = _command(
    "rollout",
    "rollout",
    "Serve one arm to everyone.",
    "rollout checkout green",
    "{name} now serves {arm} to everyone.",
)
reopen = _command(
    "reopen", "reopen", "Undo close and rollout.", "reopen checkout", "{name} is open."
)


@command()
@name_argument
@settings_options
@reason_option
@db_option
@json_option
def configure(name: str, reason: str | None, db: str | None, as_json: bool, **options: Any) -> None:
    """Change the settings for every process. All history is kept.

    \b
    liveband configure checkout --policy top-two --window 7d
    """
    if not (given := declared(**options)[1]):
        raise click.UsageError("Give a setting to change, such as --policy top-two.")
    _apply("configure", "Configured {name}.", name, db, as_json, reason=reason, **given)
