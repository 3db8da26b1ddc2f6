"""Commands that change the line-up or the settings."""

from typing import Any

import click

import liveband
from liveband.cli.common import experiment_command, reason_option
from liveband.cli.output import say, show, wants_json
from liveband.cli.settings import declared, like, settings_options


def _show_changed(experiment: "liveband.Experiment", sentence: str) -> None:
    if not wants_json():  # the status takes a read of the ledger
        return say(sentence)
    arms = [{"arm": arm, "status": status} for arm, status in experiment.arm_statuses.items()]
    state = {"name": experiment.name, "status": experiment.stats().status}
    show(state | experiment.settings.to_dict() | {"arms": arms})


def _command(method: str, summary: str, done: str) -> click.Command:
    """A command that calls one method of Experiment, with an ARM if its message names one."""

    def run(experiment: "liveband.Experiment", **arguments: Any) -> None:
        if "arm" in arguments:
            arguments["arm"] = like(experiment.arms, arguments["arm"])
        getattr(experiment, method)(**arguments)
        _show_changed(experiment, done.format(name=experiment.name, **arguments))

    name, _, group = method.partition("_")
    example = f"liveband {'arm ' * (group == 'arm')}{name} checkout"
    if "{arm}" in done:
        click.argument("arm")(run)
        example += " red"
    return experiment_command(name, help=f"{summary}\n\n\b\n{example}")(reason_option(run))


arm = click.Group(
    "arm",
    [
        _command(
            "add_arm",
            "Add an arm. Code that names its arms serves it once it names this one too.",
            "{name} has the arm {arm}.",
        ),
        _command(
            "pause_arm",
            "Stop serving an arm for now. Its visitors get new decisions.",
            "Paused {arm} in {name}.",
        ),
        _command(
            "resume_arm",
            "Serve a paused arm again.",
            "Resumed {arm} in {name}.",
        ),
        _command(
            "retire_arm",
            "Withdraw an arm for good. Its history stays.",
            "Retired {arm} in {name}.",
        ),
    ],
    help="Add, pause, resume or retire an arm.\n\n\b\nliveband arm pause checkout red",
)
close = _command(
    "close_enrolment",
    "Stop enrolling. Newcomers get the control, unlogged; rewards still arrive.",
    "Closed {name}. Newcomers get the control; rewards still count.",
)
rollout = _command(
    "rollout",
    "Serve one arm to everyone.",
    "{name} now serves {arm} to everyone.",
)
reopen = _command("reopen", "Undo close, rollout and archive.", "{name} is open.")
archive = _command(
    "archive",
    "Close an experiment, and hide it from lists and metrics. Its data and a rollout stay.",
    "Archived {name}. To see it, run: liveband list --archived",
)
unarchive = _command("unarchive", "List an archived experiment again.", "{name} is listed again.")


@experiment_command()
@settings_options
@reason_option
def configure(experiment: "liveband.Experiment", reason: str | None, **options: Any) -> None:
    """Change the settings for every process. All history is kept.

    \b
    liveband configure checkout --policy top-two --window 7d
    """
    if not (given := declared(**options)[1]):
        raise click.UsageError("Give a setting to change, such as --policy top-two.")
    if "arms" in given:
        given["arms"] = [like(experiment.arms, arm) for arm in given["arms"]]
    experiment.configure(reason=reason, **given)
    end = _end(experiment) if "ends" in given else ""
    _show_changed(experiment, f"Configured {experiment.name}.{end}")


def _end(experiment: "liveband.Experiment") -> str:
    from liveband.display.text import counted, moment

    ends, ends_at = experiment.settings.ends, experiment.ends_at
    if ends is None:
        return " It does not end by itself."
    if (stats := experiment.stats()).status != "open":
        return f" It stays {stats.status} until you reopen it."
    decisions = sum(arm.decisions for arm in stats)
    if decisions >= int(ends) if ends_at is None else stats.time >= ends_at:
        return " It has been reopened since that end, and goes on."
    if ends_at is not None:
        return f" It ends at {moment(ends_at)}."
    return f" It ends when it has {counted(int(ends), 'decision')} in all."


@experiment_command()
@click.option("--reason", required=True, help="Why, for the log.")
def unblind(experiment: "liveband.Experiment", reason: str) -> None:
    """Show a trial's results by arm, to everyone and for good. It is logged.

    \b
    liveband unblind stroke --reason "Final analysis"
    """
    experiment.unblind(reason)
    done = f"Unblinded {experiment.name}. Its stats, history and verdict now show results by arm."
    show({"name": experiment.name, "blinded": False, "reason": reason}, done)


@experiment_command()
@click.option("--reason", required=True, help="Why, for the log.")
def hold_look(experiment: "liveband.Experiment", reason: str) -> None:
    """Hold a trial's look although outcomes are missing unevenly. It is logged.

    \b
    liveband hold-look stroke --reason "One site has closed, and its outcomes are lost"
    """
    experiment.hold_look(reason)
    result = experiment.verdict()
    show(result, *result.blocks())
