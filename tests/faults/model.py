"""What an experiment promises, in plain Python. It shares no code with liveband."""

from dataclasses import dataclass, field


class Refused(Exception):
    """The call must raise, and change nothing."""


@dataclass
class Made:
    id: str
    arm: str
    time: float
    parts: dict = field(default_factory=dict)  # key -> (value, when it happened)
    sent: set = field(default_factory=set)  # every value ever accepted without a key


@dataclass
class Model:
    binary: bool
    window: float
    arms: dict  # name -> "active", "paused" or "retired"
    closed: bool = False
    rollout: str | None = None
    decisions: list = field(default_factory=list)
    units: dict = field(default_factory=dict)  # unit -> its latest decision's index

    @property
    def active(self):
        return [arm for arm, status in self.arms.items() if status == "active"]

    def expect(self, unit):
        """The arm and id that `choose` must give, or None if it must draw anew."""
        held = self.decisions[self.units[unit]] if unit in self.units else None
        if held and held.arm in self.active and self.rollout in (None, held.arm):
            return held.arm, held.id
        if self.rollout:
            return self.rollout, None
        return (self.active[0], None) if self.closed else None

    def enrol(self, id, arm, time, unit):
        if unit is not None:
            self.units[unit] = len(self.decisions)
        self.decisions.append(Made(id, arm, time))

    def record(self, index, value, at, key=None, replace=False):
        made = self.decisions[index]
        status = "recorded" if at <= made.time + self.window else "late"
        if key in made.parts:
            old, first_at = made.parts[key]
            if value == old:
                return "duplicate"
            if replace:
                at, status = first_at, "recorded"
            elif not self.binary:
                raise Refused
            elif value < old or value in made.sent:  # a retry must not undo a correction
                return "duplicate"
        made.parts[key] = (value, at)
        made.sent.add(value)
        return status

    def earned(self, made):
        """The first reward counts however late it is; further ones only within the window."""
        first, *further = sorted(made.parts.values(), key=lambda part: part[1])
        return first[0] + sum(value for value, at in further if at <= made.time + self.window)

    def rewards(self, arm):
        """In the order of the decisions."""
        return [self.earned(made) for made in self.decisions if made.arm == arm and made.parts]

    def row(self, arm, now):
        own = [made for made in self.decisions if made.arm == arm]
        pending = sum(not made.parts and now < made.time + self.window for made in own)
        return self.arms[arm], len(own), len(self.rewards(arm)), pending

    def set_status(self, arm, status):
        if self.arms[arm] == "retired" != status:
            raise Refused
        if status != "active" and (self.active == [arm] or self.rollout == arm):
            raise Refused
        self.arms[arm] = status

    def roll_out(self, arm):
        if arm not in self.active:
            raise Refused
        self.rollout = arm
