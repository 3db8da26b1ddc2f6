"""A web shop with a known truth, served through a real Experiment on an injected clock."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from sqlalchemy import create_engine
from support import Clock

from liveband import Experiment

HOUR, DAY = 3_600, 86_400
STEPS_A_DAY = 4
RETURNING = 0.3  # the share of visitors who come back, where buying takes a second visit
ACCOUNT = 10**9  # added to a visitor's id, it gives their account's
SALE = np.dtype([("at", "f8"), ("unit", "i8"), ("amount", "f8"), ("part", "i8")])
VISIT = np.dtype([("at", "f8"), ("unit", "i8")])


@dataclass
class Shop:
    """Arms are 0, 1, ...; a value given as one number holds for all of them."""

    rates: tuple[float, ...]  # of conversion, in the long run
    extra: Callable[[float], object] = lambda day: 0.0  # added to them; 0 in the long run
    common: Callable[[float], float] = lambda day: 1.0  # multiplies all of them
    visitors: int = 5_000  # a day
    delay: object = 300.0  # the median, in seconds, of a log-normal wait for the order
    returning: bool = False  # orders come on a second visit, and depend on the arm shown then
    order: float | None = None  # the mean amount; None for binary rewards
    refunded: object = 0.0  # the share of orders, each after 1 to 5 days
    reordered: object = 0.0  # the share of buyers who order again after 1 to 5 days
    nightly: bool = False  # rewards are loaded once a day, with their times
    changes: dict[float, Callable[[Experiment], None]] = field(default_factory=dict)  # by day
    settings: dict[str, object] = field(default_factory=dict)
    # If not None, the shop is within the arm "button" of a bandit, which has these changes.
    layer: dict[float, Callable[[Experiment], None]] | None = None
    logins: object = 0.0  # the share of visitors who log in, and go by their account's id from then
    known: float = 0.0  # the share of visitors whose account has been here before, under its own id
    other_device: bool = False  # a second visit is under the account's id, linked or not

    @property
    def worth(self):
        """What a visitor to each arm brings in the long run, in orders."""
        return np.array(self.rates) * (1 - np.array(self.refunded) + np.array(self.reordered))

    def is_best(self, arm):
        return (self.worth[arm] > np.delete(self.worth, arm) + 1e-12).all()


class Trade:
    """One run of a shop. Iterating over `days` gives the verdict at the end of each day."""

    def __init__(self, shop, seed, db=":memory:"):
        self.shop, self.clock, self.rng = shop, Clock(), np.random.default_rng(seed)
        self.start, self.arms, self.enrolled = self.clock.now, len(shop.rates), 0
        kind = {"rewards": "number"} if shop.order else {}
        options = {"db": db, "clock": self.clock, "seed": seed}
        if shop.layer is not None:
            options["db"] = self.engine = create_engine("sqlite://") if db == ":memory:" else db
            self.layer = Experiment("page", ["button", "banner"], **options)
            kind["within"] = {"page": "button"}
        self.experiment = Experiment("shop", range(self.arms), **options, **kind | shop.settings)
        self.sales, self.visits = np.zeros(0, SALE), np.zeros(0, VISIT)

    def days(self, count):
        for step in range(count * STEPS_A_DAY):
            day = step / STEPS_A_DAY
            self.shop.changes.get(day, lambda _: None)(self.experiment)
            if day in (self.shop.layer or ()):
                self.shop.layer[day](self.layer)
            self._serve(day)
            self.clock.advance(DAY / STEPS_A_DAY)
            midnight = (step + 1) % STEPS_A_DAY == 0
            if midnight or not self.shop.nightly:
                self._report()
            if midnight:
                yield self.experiment.verdict()

    def until_shipped(self, days):
        """The day and the verdict that first ships an arm, or else None and the last verdict."""
        for day, verdict in enumerate(self.days(days), 1):
            if "ends" in self.shop.settings and self.experiment.stats().status == "rolled out":
                return day, replace(verdict, winner=self.experiment.choose().arm)
            if verdict.action == "ship":
                return day, verdict
        return None, verdict

    def _serve(self, day):
        shop, now = self.shop, self.clock.now
        units = self.enrolled + np.arange(shop.visitors // STEPS_A_DAY)
        self.enrolled += len(units)
        arms = self._show(units)
        waits = self._of(shop.delay, arms) * self.rng.lognormal(size=len(units))
        rates = (np.array(shop.rates) + shop.extra(day)) * shop.common(day)
        if np.any(shop.logins):
            accounts, logged_in = self._log_in(units, arms)
            units = np.where(logged_in | shop.other_device, accounts, units)
        if shop.returning:
            back = self.rng.random(len(units)) < RETURNING
            planned = np.array([*zip(now + waits[back], units[back], strict=True)], VISIT)
            self.visits, due = _split(np.append(self.visits, planned), now)
            units, arms = due["unit"], self._show(due["unit"])
            waits, rates = np.full(len(units), 60.0), rates / RETURNING
        buys = self.rng.random(len(units)) < rates[arms]
        self._sell(units[buys], arms[buys], now + waits[buys])

    def _log_in(self, units, arms):
        rng, earlier = self.rng, self.enrolled - len(units)
        known = rng.random(len(units)) < self.shop.known * bool(earlier)
        accounts = np.where(known, rng.integers(max(earlier, 1), size=len(units)), units + ACCOUNT)
        logged_in = rng.random(len(units)) < self._of(self.shop.logins, arms)
        for ids in zip(units[logged_in].tolist(), accounts[logged_in].tolist(), strict=True):
            self.experiment.link(*ids)
        return accounts, logged_in

    def _show(self, units):
        made = self.experiment.choose_many(units=units.tolist())
        return np.array([decision.arm for decision in made], int)

    def _sell(self, units, arms, times):
        shop, rng = self.shop, self.rng
        first = np.zeros(len(units), SALE)
        first["at"], first["unit"], first["amount"] = times, units, 1
        if shop.order:
            first["amount"] = shop.order * rng.lognormal(-0.125, 0.5, len(units))
        parts = [self.sales, first]
        for part, (share, sign) in enumerate([(shop.refunded, -1), (shop.reordered, 1)], 1):
            later = first[rng.random(len(units)) < self._of(share, arms)]
            later["at"] += rng.uniform(DAY, 5 * DAY, len(later))
            later["amount"], later["part"] = sign * later["amount"], part
            parts.append(later)
        self.sales = np.concatenate(parts)

    def _report(self):
        self.sales, due = _split(self.sales, self.clock.now)
        keys = [f"{unit}-{part}" for unit, part in due[["unit", "part"]].tolist()]
        self.experiment.record_many(
            due["amount"], units=due["unit"], at=due["at"], keys=keys if self.shop.order else None
        )
        if self.shop.layer is not None:
            self.layer.record_many([1] * len(due), units=due["unit"], at=due["at"])

    def _of(self, values, arms):
        return np.broadcast_to(values, self.arms)[arms]


def _split(events, now):
    """Those still to come, and those that are due, in order."""
    due = events["at"] <= now
    return events[~due], np.sort(events[due], order="at")


def pause(arm, day, hours):
    return {day: lambda e: e.pause_arm(arm), day + hours / 24: lambda e: e.resume_arm(arm)}


def ramp(day):
    """The settings and changes that give arm 1 a twentieth of the traffic at first."""
    return {
        "settings": {"policy": "fixed:weights=95/5"},
        "changes": {day: lambda e: e.configure(policy="balanced")},
    }


def exposed(**shares):
    """The settings and changes for exposures such as day0=0.05, day5=1."""
    by_day = {int(day.removeprefix("day")): share for day, share in shares.items()}
    return {
        "settings": {"exposure": by_day.pop(0)},
        "changes": {d: lambda e, s=share: e.configure(exposure=s) for d, share in by_day.items()},
    }


def ending(then):
    return {"settings": {"ends": "4d", "then": then}}


def sale(day):
    return 1 + (day >= 5)


def weekends(day):
    """From a Saturday on: 1 more at weekends than on weekdays, and 0 on average."""
    return (day % 7 < 2) - 2 / 7


def daily_cycle(day):
    return 1 + 0.6 * np.sin(2 * np.pi * day)


SHOPS = {
    "a lift from 5% to 6%": Shop((0.05, 0.06)),
    "equal arms": Shop((0.05, 0.05)),
    "the better arm converts over days": Shop((0.05, 0.06), delay=(HOUR, 2 * DAY)),
    "the same, with a window of a day": Shop(
        (0.05, 0.06), delay=(HOUR, 2 * DAY), settings={"window": "1d"}
    ),
    "equal, but one is slower": Shop((0.05, 0.05), delay=(HOUR, 2 * DAY)),
    "equal, under a daily cycle": Shop((0.05, 0.05), common=daily_cycle),
    "equal, with a pause": Shop(
        (0.1, 0.1), delay=6 * HOUR, returning=True, changes=pause(1, 2, 12)
    ),
    "more orders, but more refunds": Shop((0.05, 0.08), order=60, refunded=(0.05, 0.58)),
    "fewer buyers, who order again": Shop((0.05, 0.07), order=50, reordered=(0.9, 0)),
    "better only at weekends": Shop((0.05, 0.0414), extra=lambda day: (0, 0.04 * weekends(day))),
    "better only on weekdays": Shop(
        (0.05, 0.0457), extra=lambda day: (0, -0.05 * weekends(day + 2))
    ),
    "a novelty that settles lower": Shop(
        (0.05, 0.045), extra=lambda day: (0, 0.035 * 0.5 ** (day / 3))
    ),
    "a ramp, then a sale": Shop((0.05, 0.0425), common=sale, **ramp(5)),
    "equal, with nightly loads": Shop((0.05, 0.05), delay=(HOUR, 12 * HOUR), nightly=True),
}
UP_AND_DOWN = exposed(day0=0.05, day5=0.8, day10=0.3)
TWO_VISITS = {"delay": 6 * HOUR, "returning": True}
UPSETS = pause("button", 3, 24) | pause("banner", 7, 24) | {12: lambda e: e.rollout("banner")}
# Each login is a call of its own, so these have fewer visitors, who buy more often.
LOGINS = {"visitors": 1_000, "logins": (0.1, 0.8)}
TAKING_PART = {
    "exposure up and down in a sale: equal": Shop(
        (0.1, 0.1), common=sale, **TWO_VISITS, **UP_AND_DOWN
    ),
    "exposure up and down: a lift": Shop((0.1, 0.12), **TWO_VISITS, **UP_AND_DOWN),
    "within a bandit that is paused: equal": Shop((0.1, 0.1), layer=UPSETS, **TWO_VISITS),
    "within a bandit that is paused: a lift": Shop((0.1, 0.13), layer=UPSETS, **TWO_VISITS),
    "one arm causes logins: equal": Shop((0.2, 0.2), **LOGINS),
    "logins join two decisions: equal": Shop((0.2, 0.2), known=0.4, **LOGINS),
    "logins join two decisions: a lift": Shop((0.2, 0.28), known=0.4, **LOGINS),
    "logins bring in another device: equal": Shop(
        (0.2, 0.2), other_device=True, **TWO_VISITS, **LOGINS
    ),
    "one arm causes logins: a lift": Shop((0.2, 0.28), **LOGINS),
    "ends with a winner: equal, but one is slower": Shop(
        (0.05, 0.05), delay=(HOUR, DAY), **ending("winner")
    ),
    "ends with a winner: the better is slower": Shop(
        (0.05, 0.07), delay=(HOUR, DAY), **ending("winner")
    ),
    "ends with the best: the better is slower": Shop(
        (0.05, 0.07), delay=(HOUR, DAY), **ending("best")
    ),
}
SHOPS |= TAKING_PART


def random_shop(seed):
    """A mixture of the troubles above. In half of them, no arm is the best."""
    rng = np.random.default_rng([seed, 1])
    arms, chance = int(rng.choice([2, 2, 3, 4])), lambda share: rng.random() < share
    worth = rng.uniform(0.03, 0.1) * (rng.uniform(0.8, 1.2, arms) if chance(0.5) else np.ones(arms))
    shop = Shop((), visitors=int(rng.choice([2_000, 5_000])), nightly=chance(0.3))
    shop.delay = rng.choice([60, HOUR, 6 * HOUR, DAY, 2 * DAY], arms if chance(0.5) else 1)
    if chance(0.3):
        shop.order = 50
        shop.refunded, shop.reordered = (rng.uniform(0, 0.5, arms) * chance(0.6) for _ in range(2))
    shop.rates = tuple(worth / (1 - shop.refunded + shop.reordered))
    shop.returning = chance(0.3)
    cycle, growth, sale = chance(0.5), rng.uniform(-0.02, 0.03), rng.uniform(0, 40)
    shop.common = lambda day: (
        (daily_cycle(day) if cycle else 1) * (1 + growth * day) * (1 + 0.5 * (0 < day - sale < 3))
    )
    if chance(0.3):
        shop.changes |= pause(int(rng.integers(arms)), int(rng.integers(1, 6)), rng.choice([6, 24]))
    elif arms == 2 and chance(0.3):
        vars(shop).update(ramp(int(rng.integers(1, 6))))
    return shop
