"""What the columns of a table are called: inside liveband, and as headers are compared."""

import re
import unicodedata

METRIC, FEATURE = "metric ", "feature "
# The keys of a context that have no column of their own, as JSON.
MORE_CONTEXT = "more_context"


def field(name: str, metric: str | None) -> str:
    """The counterpart, for a metric, of one of the reward's columns. The reward is the metric None.

    >>> field("reward", None), field("reward", "spend"), field("key", "spend")
    ('reward', 'metric spend', 'key of metric spend')
    """
    if metric is None:
        return name
    return METRIC + metric if name == "reward" else f"{name} of {METRIC}{metric}"


def plain_header(header: str) -> str:
    """
    >>> plain_header(" Order_ID ") == plain_header("order id")
    True
    """
    return re.sub(r"[\s_'\ufeff-]", "", unicodedata.normalize("NFKC", header)).casefold()
