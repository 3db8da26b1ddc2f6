"""Stands in for a user's own policy in a process that has not registered it."""

from dataclasses import dataclass

from liveband import policies
from liveband.errors import InvalidInput
from liveband.evidence.arrays import Floats


@dataclass(frozen=True)
class Unregistered(policies.Policy):
    """Such a process, the command line for one, can do everything but choose."""

    form: str

    def __str__(self) -> str:
        return self.form

    def probabilities(self, situation: policies.Situation) -> Floats:
        raise InvalidInput(
            f"The policy {self.form!r} is not registered in this process. Import the module that "
            "registers it before opening the experiment"
        )


def stored_policy(form: str) -> policies.Policy:
    known = form.partition(":")[0] in policies.base.registry
    return policies.parse(form) if known else Unregistered(form)
