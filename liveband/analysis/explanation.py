"""What `Experiment.explain` returns."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from liveband.display.blocks import Advice, Block, Described, Heading, Table
from liveband.display.text import counted, percent, printable, quoted
from liveband.evidence.arrays import Arm

# A group is called mixed if its arm is the best for less than this share of it.
_MOSTLY = 0.8


@dataclass(frozen=True, slots=True)
class Feature:
    """A key of the context that changes which arm is best."""

    key: str
    gain: float  # the reward that each decision would lose if it were ignored
    chance: float  # that it does change the best arm for someone


@dataclass(frozen=True, slots=True)
class Group:
    """Visitors who do best on the same arm."""

    conditions: dict[str, str]  # by key, their values or bands; empty for all visitors
    share: float  # of recent visitors
    arm: Arm
    runner_up: Arm | None  # None if no other arm is active
    lead: float  # over the runner-up, in reward for each decision. Above 0 is better
    chance: float  # that the arm beats the runner-up for this group as a whole
    suited: float = 1.0  # the share of the group for whom the arm is the best

    @property
    def mixed(self) -> bool:
        """Whether many of its visitors do better on another arm."""
        return self.suited < _MOSTLY

    @property
    def who(self) -> str:
        parts = (f"{key}: {values}" for key, values in self.conditions.items())
        return printable("; ".join(parts)) or "everyone"


@dataclass(frozen=True, kw_only=True)
class Explanation(Described):
    """Which features change the best arm, and who does best on which.

    The chances are a model's beliefs. They steer traffic, and are no verdict.
    """

    name: str
    features: tuple[Feature, ...] = ()  # the largest gain first
    groups: tuple[Group, ...] = ()  # the largest first; empty while there is nothing to learn from
    ignored: tuple[str, ...] = ()  # keys whose text is not read, since nearly every value differs
    decisions: int = 0  # those that it rests on
    changed: bool = False  # whether older ones were set aside, because the gaps between arms moved
    served: bool  # whether the policy acts on it
    # With no feature named: the share of visitors whom it gives another arm all the same.
    served_otherwise: float = 0.0
    reward_kind: str = "binary"
    goal: str = "max"
    metric: str | None = None  # None for the reward

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        parts = self.summary(), *map(self._about_feature, self.features)
        return "\n".join([*parts, *map(self._about_group, self.groups), *self._remarks()])

    def summary(self) -> str:
        if not self.groups:
            return (
                "There is nothing to explain yet. That takes contexts that differ between "
                "visitors, and rewards that differ between decisions."
            )
        if not self.features:
            return "No feature has been found to change which arm is best."
        *others, last = (quoted(feature.key) for feature in self.features)
        return f"The best arm depends on {' and '.join(filter(None, [', '.join(others), last]))}."

    def table(self) -> Table:
        points = " (points)" * (self.reward_kind == "binary")
        header = ["visitors", "best arm", "runner-up", "share", f"lead{points}", "how sure"]
        rows = [
            [
                *(
                    group.who,
                    str(group.arm),
                    "-" if group.runner_up is None else str(group.runner_up),
                ),
                *(percent(group.share, 0), self._figure(group.lead)),
                f"mixed: best for {percent(group.suited, 0)}"
                if group.mixed
                else _sure(group.chance),
            ]
            for group in self.groups
        ]
        return Table(header, rows, left=(0, 1, 2))

    def blocks(self) -> list[Block]:
        title = self.name if self.metric is None else f"{self.name}, {self.metric}"
        return [
            Heading(f"{title}: {self.summary()}"),
            *map(self._about_feature, self.features),
            self.table() if self.groups else "",
            *map(Advice, self._remarks()),
        ]

    def _about_feature(self, feature: Feature) -> str:
        return (
            f"Choosing by {quoted(feature.key)} is worth about {self._amount(feature.gain)} for "
            f"each visitor ({_sure(feature.chance)} sure that it matters)."
        )

    def _about_group(self, group: Group) -> str:
        who = (
            f"{group.who} ({percent(group.share, 0)} of visitors)"
            if group.conditions
            else group.who
        )
        if group.runner_up is None:
            return f"- {who}: {quoted(group.arm)}, the only active arm."
        if group.mixed:
            return (
                f"- {who}: mixed. {quoted(group.arm)} is the best on average, but only for "
                f"{percent(group.suited, 0)} of them."
            )
        return (
            f"- {who}: {quoted(group.arm)}, better than {quoted(group.runner_up)} by about "
            f"{self._amount(group.lead)} ({_sure(group.chance)} sure)."
        )

    def _remarks(self) -> list[str]:
        remarks = []
        if self.ignored:
            remarks.append(
                f"The text in {', '.join(map(quoted, self.ignored))} is ignored, since nearly "
                'every value differs. Pass numbers as numbers: 34.5, not "34.5".'
            )
        if not self.groups:
            return remarks
        since = ", made since the gaps between the arms last moved" * self.changed
        remarks.append(f"This is a model's view of {counted(self.decisions, 'decision')}{since}.")
        if self.served_otherwise:
            remarks.append(
                f"The policy prefers another arm for {percent(self.served_otherwise, 0)} of "
                "visitors, on evidence that is still too weak to name a feature."
            )
        elif self.metric is None and self.served:
            remarks.append("Visitors mostly get their best arm. For proof, ask for the verdict.")
        elif self.metric is None and self.features:
            remarks.append('To give each group its best arm, use configure(policy="contextual").')
        return remarks

    def _amount(self, reward: float) -> str:
        return self._figure(reward) + " points" * (self.reward_kind == "binary")

    def _figure(self, reward: float) -> str:
        size = reward * (100 if self.reward_kind == "binary" else 1)
        return f"{float(f'{size:.2g}'):,g}"


def _sure(chance: float) -> str:
    """No model is certain, though its arithmetic may round to that."""
    return percent(min(chance, 0.999), 0)
