"""The largest jobs that the simulator accepts. docs/simulation-reference.md lists them."""

from liveband.errors import InvalidInput

RUNS = 1_000_000
HORIZON = 10_000_000
# Summed over the designs of a comparison.
STEPS = 10**11
DESIGNS = 200
# Numbers in one table: of true means, of a result's pulls, or of a comparison's curves.
CELLS = 20_000_000


def check_size(what: str, size: int, limit: int, remedy: str) -> None:
    if size > limit:
        raise InvalidInput(f"{what} is {size:,}; the limit is {limit:,}. {remedy}")
