"""What the columns of a simulation's and a design's tables mean."""

from collections.abc import Iterable

import htpy as h

# By how a column's title starts.
_TERMS = {
    "Regret": "Reward lost against always serving the truly best arm. Less is better.",
    "Mean reward": "The reward for each decision.",
    "Optimal %": "The share of decisions that went to the truly best arm.",
    "Sure of best %": "How sure it was, at the end, that the truly best arm is the best.",
    "Over the control": "Total reward gained against serving the first arm to everyone.",
    "Over an equal split": "Total reward gained against serving all arms equally often.",
    "Over the best arm": "The same against the best single arm, which nobody knows in advance.",
    "Decisions on harmful": "Decisions on arms that truly go beyond a guardrail.",
    "Decisions": "How many it took to reach a verdict, or the end without one.",
    "Verdict %": "Runs that ended by saying to ship or to stop.",
    "Right winner %": "Runs that named the truly best arm.",
    "Wrong winner %": "Runs that named any other arm.",
    "Harmful paused %": "How often an arm that goes beyond a guardrail was paused.",
    "Harmless paused %": "How often any other arm was paused.",
    "Harmful winner %": "Runs whose winner goes beyond a guardrail.",
    "planned": "Your design.",
    "fixed equal": "For comparison: the same arms with an equal split throughout.",
    "type I error": "Runs that named a winner where no arm deserves to be one.",
    "false winner": "Runs that named a winner although the arms are equal.",
    "power": "Runs that named the truly best arm.",
    "right winner": "Runs that named the truly best arm.",
    "wrong winner": "Runs that named any other arm.",
    "equivalent": "Runs that found the arms to be within the margin of each other.",
    "futile": "Runs that stopped because no arm was likely to beat the control by enough.",
    "inconclusive": "Runs that reached their last look without a result.",
    "no verdict": "Runs that reached the end without a result.",
    "patients": "How many were randomised. A tenth of runs lie below 10%, and a tenth above 90%.",
    "visitors": "How many took part. A tenth of runs lie below 10%, and a tenth above 90%.",
    "days": "The time to the result, or to the end without one.",
    "share on the best arm": "Of all who took part, those who got the truly best arm.",
    "expected failures": "Bad outcomes in one run, on average.",
    "mean outcome": "Over everyone in a run.",
    "conversions given up": "Against giving everyone the truly best arm.",
    "reward given up": "Against giving everyone the truly best arm.",
    "bias": "How far the estimate of an arm, or of a difference, is from the truth on average.",
}


def explained(titles: Iterable[str]) -> h.Node:
    """Those of the titles that need it, each once."""
    terms = (next((term for term in _TERMS if title.startswith(term)), None) for title in titles)
    found = [term for term in dict.fromkeys(terms) if term]
    return (
        h.dl(".terms")[(h.div[h.dt[term], h.dd[_TERMS[term]]] for term in found)] if found else None
    )
