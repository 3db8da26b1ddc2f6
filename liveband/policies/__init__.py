"""Policies turn evidence into the exact chance of each arm."""

from liveband.policies.balanced import Balanced
from liveband.policies.base import Feedback, Policy, Situation, register, registry
from liveband.policies.contextual import Contextual
from liveband.policies.epsilon_greedy import EpsilonGreedy
from liveband.policies.fixed import Fixed
from liveband.policies.gradient import Gradient
from liveband.policies.greedy import Greedy
from liveband.policies.softmax import Softmax
from liveband.policies.thompson import Thompson
from liveband.policies.top_two import TopTwo
from liveband.policies.ucb import UCB
from liveband.policies.ucb1_normal import UCB1Normal
from liveband.policies.ucb1_tuned import UCB1Tuned

__all__ = [
    "UCB",
    "Balanced",
    "Contextual",
    "EpsilonGreedy",
    "Feedback",
    "Fixed",
    "Gradient",
    "Greedy",
    "Policy",
    "Situation",
    "Softmax",
    "Thompson",
    "TopTwo",
    "UCB1Normal",
    "UCB1Tuned",
    "parse",
    "register",
]

parse = registry.parse
