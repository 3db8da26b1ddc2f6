import json
from dataclasses import dataclass

import numpy as np
from support import liveband

from liveband import Experiment, policies


@policies.register
@dataclass(frozen=True)
class Favourite(policies.Policy):
    name = "favourite"
    place: int = 0

    def probabilities(self, situation):
        return np.eye(situation.mean.shape[1])[[self.place] * len(situation.mean)]


def test_a_process_without_the_policy_can_do_all_but_choose():
    decision = Experiment("x", ["a", "b"], policy=Favourite(1)).choose()
    assert (decision.arm, decision.probability) == ("b", 1)
    liveband("record", "x", 1, "--decision", decision.id)
    liveband("arm", "add", "x", "c")
    row = json.loads(liveband("stats", "x", "--json").stdout)["arms"][1]
    assert (row["total"], row["probability"]) == (1, None)
    (row,) = json.loads(liveband("list", "--json").stdout)["experiments"]
    assert (row["policy"], row["action"]) == ("favourite:place=1", "wait")
    assert "not registered" in liveband("choose", "x", check=False).stderr
    assert Experiment("x").choose().arm == "b"
