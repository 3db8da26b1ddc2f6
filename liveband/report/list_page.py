"""The dashboard's list of experiments."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, get_args
from urllib.parse import urlencode

import htpy as h

from liveband.display.text import counted, moment, short
from liveband.operations.headlines import health
from liveband.operations.listing import Listing
from liveband.operations.overview import Row, last_active
from liveband.report import charts, layout
from liveband.report.conclusion import TONES
from liveband.results import Action

_PER_PAGE = 100
_FILTERS = {
    "": "All",
    "fix": "To fix",
    "ship": "To ship",
    "keep": "Personalising",
    "wait": "Waiting",
    "stop": "Finished",
}
ARCHIVED = "archived"


class Query(NamedTuple):
    q: str = ""  # words that the name, an arm or the headline must have
    show: str = ""  # an action, or ARCHIVED
    page: int = 1

    def link(self) -> str:
        given = {key: value for key, value in self._asdict().items() if value not in ("", 1)}
        return f"./?{urlencode(given)}" if given else "./"


def page(rows: Sequence[Row], now: float, *, query: Query, refresh: int) -> str:
    """`rows` are in order, and hold the archived experiments only if those are asked for."""
    if query.show not in (ARCHIVED, *get_args(Action)):
        query = query._replace(show="")
    words = query.q.casefold().split()
    matching = [row for row in rows if all(word in _searched(row) for word in words)]
    shown = [row for row in matching if query.show in ("", _kind(row))]
    search = h.form(role="search", action="./")[
        h.input(
            type="search",
            name="q",
            value=query.q,
            placeholder="Search names and arms",
            aria_label="Search",
        ),
        h.input(type="hidden", name="show", value=query.show) if query.show else None,
        h.button["Search"],
    ]
    behind = sum(row.item.due for row in rows)
    checking = f"Still checking {counted(behind, 'experiment')}. The order and counts may change."
    return layout.document(
        "Experiments",
        f"The urgent first · as of {moment(now)}",
        _filters(matching, query),
        h.p(".note", role="status")[checking] if behind else None,
        _table(shown, query, now) if shown else _nothing(query),
        controls=search,
        refresh=refresh,
    )


def _searched(row: Row) -> str:
    arms = map(str, row.listing.arms if row.listing else ())
    return " ".join([row.name, row.headline.text, *arms]).casefold()


def _kind(row: Row) -> str:
    if row.listing is None:
        return "fix" if row.item.error else ""
    return ARCHIVED if row.listing.status == ARCHIVED else row.listing.action


def _filters(rows: Sequence[Row], query: Query) -> h.Node:
    counts = Counter(map(_kind, rows))
    counts[""] = len(rows) - counts[ARCHIVED]

    def link(kind: str, *label: h.Node) -> h.Node:
        current = "page" if kind == query.show else None
        return h.a(href=Query(query.q, kind).link(), aria_current=current)[label]

    links = [
        link(kind, label, " ", h.b[f"{counts[kind]:,}"])
        for kind, label in _FILTERS.items()
        if kind != "keep" or counts[kind]
    ]
    return h.nav(".filters", aria_label="Filters")[links, link(ARCHIVED, "Archived")]


def _nothing(query: Query) -> h.Node:
    if query.q or query.show:
        return layout.banner("quiet", "Empty", "No experiment matches.")
    hint = "Start one with: liveband create"
    return layout.banner("quiet", "Empty", "There are no experiments here yet.", hint)


def _table(rows: Sequence[Row], query: Query, now: float) -> h.Node:
    pages = -(-len(rows) // _PER_PAGE)
    number = min(max(query.page, 1), pages)
    part = rows[(number - 1) * _PER_PAGE :][:_PER_PAGE]
    header = ["Action", "Experiment", "Lift", "Trend", "Health", "Activity"]
    listing = h.table[
        h.thead[h.tr[(h.th(scope="col")[title] for title in header)]],
        h.tbody[(_line(row, now) for row in part)],
    ]

    def turn(to: int, label: str) -> h.Node:
        return h.a(href=query._replace(page=to).link())[label] if 1 <= to <= pages else h.span

    turning = h.nav(".pages", aria_label="Pages")[
        turn(number - 1, "← Previous"),
        h.span(".note")[f"Page {number:,} of {pages:,}"],
        turn(number + 1, "Next →"),
    ]
    return [h.section(".list")[listing], turning if pages > 1 else None]


def _line(row: Row, now: float) -> h.Node:
    tone, found = TONES[row.headline.urgency], row.listing
    about = h.th(scope="row")[
        h.a(href=layout.link_to(row.name))[h.bdi[row.name]],
        h.p[row.headline.text, " ", h.small(".stale")[row.staleness(now)]],
    ]
    action = h.td[layout.pill(tone, found.action if found else _kind(row) or "…")]
    return h.tr[action, about, _figures(found, tone, now) if found else h.td(colspan=4)]


def _figures(row: Listing, tone: str, now: float) -> h.Node:
    lift: h.Node = None
    if row.lift is not None:
        proven = row.since is not None and row.action != "fix"
        value, ends = row.lift_cells()
        of = h.span(".note")[
            " over " if row.verdict == "personalise" else " for ", h.bdi[short(row.compared, 14)]
        ]
        lift = [h.b[value], of, " ", h.small[ends] if row.lift_interval else None]
        lift = lift if proven else h.div(".unproven")[lift]
    problem = health(row, now)
    return [
        h.td[lift],
        h.td[charts.spark(row.trend, tone) if len(row.trend) > 1 else None],
        h.td[h.span(".problem")[problem] if problem else h.span(".note")["Healthy"]],
        h.td[last_active(row, now), " ", h.small[counted(row.decisions, "decision")]],
    ]
