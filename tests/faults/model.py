"""What an experiment promises, in plain Python. It shares no code with liveband."""

from dataclasses import dataclass, field


class Refused(Exception):
    """The call must raise, and change nothing."""


@dataclass
class Made:
    id: str
    arm: str
    time: float
    unit: str | None = None
    parts: dict = field(default_factory=dict)  # key -> (value, when it happened)
    sent: set = field(default_factory=set)  # every key and value ever accepted


@dataclass
class Model:
    binary: bool
    window: float
    arms: dict  # name -> "active", "paused" or "retired"
    closed: bool = False
    rollout: str | None = None
    decisions: list = field(default_factory=list)
    units: dict = field(default_factory=dict)  # unit -> the indexes of its decisions
    rollouts: list = field(default_factory=list)  # the start and end of those that are over
    rolled_out_since: float | None = None

    @property
    def active(self):
        return [arm for arm, status in self.arms.items() if status == "active"]

    def held(self, unit):
        """The index of its first decision whose arm is served."""
        own = self.units.get(unit, [])
        return next((i for i in own if self.decisions[i].arm in self.active), None)

    def expect(self, unit):
        """The arm and id that `choose` must give, or None if it must draw anew."""
        if self.rollout:
            return self.rollout, None
        if (index := self.held(unit)) is not None:
            return self.decisions[index].arm, self.decisions[index].id
        return (self.active[0], None) if self.closed else None

    def enrol(self, id, arm, time, unit):
        if unit is not None:
            self.units.setdefault(unit, []).append(len(self.decisions))
        self.decisions.append(Made(id, arm, time, unit))

    def forget(self, unit):
        own = self.units.pop(unit, [])
        for index in own:
            self.decisions[index].unit = None
        return bool(own)

    def rolled_out_at(self, at):
        lasting = self.rollout and self.rolled_out_since <= at
        return lasting or any(start <= at < end for start, end in self.rollouts)

    def record(self, index, value, at, key=None, replace=False, dated=False):
        made = self.decisions[index]
        if made.unit is not None and (self.rolled_out_at(at) if dated else self.rollout):
            known = key in made.parts and (replace or (key, value) in made.sent)
            if not known and not 0 < -value <= sum(v for v, _ in made.parts.values()):
                return "unlogged"
        status = "recorded" if at <= made.time + self.window else "late"
        if key in made.parts:
            old, first_at = made.parts[key]
            if value == old:
                return "duplicate"
            if replace:
                at, status = first_at, "recorded"
            elif not self.binary:
                raise Refused
            elif value < old or (key, value) in made.sent:  # a retry must not undo a correction
                return "duplicate"
        made.parts[key] = (value, at)
        made.sent.add((key, value))
        return status

    def earned(self, made):
        return sum(value for value, _ in made.parts.values())

    def rewards(self, arm):
        """In the order of the decisions."""
        return [self.earned(made) for made in self.decisions if made.arm == arm and made.parts]

    def row(self, arm, now):
        own = [made for made in self.decisions if made.arm == arm]
        visitors = [made.unit is not None for made in self.decisions[-1000:]]
        if self.rollout and sum(visitors) > len(visitors) / 2:
            now = min(now, self.rolled_out_since)
        pending = sum(not made.parts and now < made.time + self.window for made in own)
        return self.arms[arm], len(own), len(self.rewards(arm)), pending

    def set_status(self, arm, status):
        if self.arms[arm] == "retired" != status:
            raise Refused
        if status != "active" and (self.active == [arm] or self.rollout == arm):
            raise Refused
        self.arms[arm] = status

    def roll_out(self, arm, now):
        if arm not in self.active:
            raise Refused
        if not self.rollout:
            self.rolled_out_since = now
        self.rollout = arm

    def reopen(self, now):
        if self.rollout:
            self.rollouts.append((self.rolled_out_since, now))
        self.closed, self.rollout = False, None
