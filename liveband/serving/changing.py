"""Change a stored experiment for every process."""

from dataclasses import replace

from liveband.config import changes
from liveband.config.changes import Change
from liveband.config.lineup import Config
from liveband.display.text import counted, moment
from liveband.errors import ConfigConflict, InvalidInput
from liveband.inputs import checks, limits
from liveband.results import LogEntry
from liveband.serving import census_cache, context_model, nesting
from liveband.serving.context_sample import SAMPLE_RECIPE
from liveband.serving.handle import Handle
from liveband.serving.summary_cache import SummaryCache, recipe_for
from liveband.serving.verdict_cache import SUMS_RECIPE
from liveband.store import catalog, connect, ledgers, lookup, summaries
from liveband.store.database import Session


def apply(handle: Handle, change: Change) -> bool:
    """Apply and log one of `changes`. One that changes nothing is not logged, and gives False."""
    action, detail, edit, reason = change
    if reason is not None:
        checks.text("reason", reason, limits.REASON_LENGTH)
    view = handle.reload()
    planned = edit(view.config).settings
    if recipe_for(planned) != view.recipe:
        # Rebuild first, so that no serving process has to, and let other threads go on.
        cached = SummaryCache(view.id, planned)
        with connect.private(handle.database) as own, own.unhurried() as session:
            cached.advance(own, session, planned, handle.heads(session)[1].marks)
        cached.save(handle.database, wait=True)
    personalised = 0
    if view.config.settings.policy.reads_context and not planned.policy.reads_context:
        with handle.database.read() as session:
            differed = lookup.had_own_chances(session, view.id)
        personalised = handle.snapshot().count if differed else 0

    def work(session: Session) -> bool:
        view, heads = handle.heads(session)
        now = float(handle.clock())
        new = changes.dated(view.config, edit(view.config), now)
        if new.settings.rewards != view.config.settings.rewards and heads.marks.reward:
            raise ConfigConflict(
                f"{handle.name!r} already has rewards, so their kind cannot change; "
                "create another experiment"
            )
        if new.settings.within != view.config.settings.within:
            nesting.check(handle.database, handle.name, new.settings.within)
        if new.lineup.archived and not view.config.lineup.archived:
            nesting.refuse_to_shut_out(handle.database, handle.name, new)
        if new.settings.ends != view.config.settings.ends:
            _refuse_past_end(new, now, handle.snapshot_at(session, view, heads.marks).count)
        if personalised:
            new = replace(new, lineup=replace(new.lineup, personalised=personalised))
        if new.to_json() == view.config.to_json():
            return False
        catalog.update(session, view.id, new.to_json(), LogEntry(now, action, detail, reason))
        numbers = ledgers.all_of(view.id, len(new.settings.metrics))
        sums = [SUMS_RECIPE, census_cache.RECIPE, SAMPLE_RECIPE]
        if new.settings.policy.reads_context:
            sums.append(context_model.MODEL_RECIPE)
        for ledger, metric in zip(numbers, [None, *new.settings.metrics], strict=True):
            recipe = recipe_for(new.for_metric(metric).settings)
            summaries.drop(session, ledger, keep=[recipe, *sums])
        return True

    changed = handle.database.transact(work, view.id)
    policy = handle.reload().config.settings.policy
    if policy.reads_context and not view.config.settings.policy.reads_context:
        context_model.prepare(handle)
    return changed


def _refuse_past_end(new: Config, now: float, decisions: int) -> None:
    """A slip must not close a live experiment, or roll an arm out."""
    ends, ends_at = new.settings.ends, new.lineup.ends_at
    if isinstance(ends, int) and decisions >= ends:
        cause = f"That end means {counted(ends, 'decision')}, and there are {decisions:,} already"
    elif ends_at is not None and ends_at <= now:
        cause = f"That end, {moment(ends_at)}, has already passed"
    else:
        return
    raise InvalidInput(
        f'{cause}, so nothing was changed. Give a later one, such as ends="14d" for 14 days from '
        "now. To end it now, use close_enrolment() or liveband close"
    )
