"""Worlds whose best arm depends on the visitor, for benchmarks/context.py.

Each takes a NumPy generator, and gives the contexts as columns, the means by visitor and arm, and
any other arguments of `World`. The policy was tuned on TUNED, and never on ASIDE.
"""

import numpy as np


def crowd(rng, count, *, countries=10, useless=0):
    """Contexts, and each visitor's general keenness to buy, which is about 1."""
    traffic = np.arange(1, countries + 1) ** -0.8
    country = rng.choice(countries, count, p=traffic / traffic.sum())
    columns = {
        "browser": rng.choice(["chrome", "safari", "firefox"], count, p=[0.5, 0.35, 0.15]),
        "country": np.array([f"land-{number}" for number in range(countries)])[country],
        "member": rng.random(count) < 0.35,
        "hour": rng.uniform(0, 24, count).round(1),
        "income": rng.lognormal(10.5, 0.7, count).round(),
    }
    for index in range(useless):
        text = rng.choice([*"abcde"][: 2 + index % 4], count)
        columns[f"extra_{index}"] = rng.normal(size=count).round(3) if index % 2 else text
    keenness = np.where(columns["member"], 1.4, 0.8) * (columns["income"] / 36_000) ** 0.2
    return columns, keenness[:, None], country


def favouring(best, arms, usual, better):
    """Means in which each visitor's `best` arm earns `better`, and the others `usual`."""
    return np.where(np.asarray(best)[:, None] == np.arange(arms), better, usual)


def countries(rng):
    columns, keenness, country = crowd(rng, 60_000, countries=40)
    return columns, keenness * 0.1 * rng.lognormal(0, 0.3, (40, 3))[country]


def niche(rng):
    columns, keenness, _ = crowd(rng, 60_000)
    inside = (columns["browser"] == "safari") & (columns["income"] > 55_000)
    return columns, keenness * np.where(inside[:, None], [0.1, 0.085, 0.22], [0.1, 0.085, 0.08])


def ten_arms(rng):
    columns, keenness, _ = crowd(rng, 60_000)
    best = 2 * (columns["browser"] == "chrome") + 5 * (columns["hour"] > 15)
    return columns, keenness * favouring(best, 10, np.linspace(0.07, 0.1, 10), 0.16)


def useless(rng):
    columns, keenness, _ = crowd(rng, 40_000, useless=30)
    return columns, keenness * favouring(columns["browser"] == "chrome", 4, 0.08, 0.125)


def revenue(rng):
    columns, keenness, _ = crowd(rng, 60_000)
    best = np.where(columns["income"] > 45_000, 2, columns["member"])
    return columns, keenness * favouring(best, 3, 5.0, 8.0), {"order": 60, "tail": 1.2}


def late_change(rng):
    columns, keenness, _ = crowd(rng, 60_000)
    best = np.where(np.arange(60_000) < 25_000, columns["member"], 2 * (columns["hour"] < 12))
    return columns, keenness * favouring(best, 3, 0.08, 0.13)


def daily_cycle(rng):
    columns, keenness, _ = crowd(rng, 50_000)
    tide = 1 + 0.4 * np.sin(np.arange(50_000) * 2 * np.pi / 9_000)[:, None]
    return columns, tide * keenness * favouring(columns["browser"] == "chrome", 3, 0.08, 0.12)


def nothing(rng):
    columns, keenness, _ = crowd(rng, 40_000, useless=5)
    return columns, keenness * np.array([0.05, 0.06, 0.07, 0.055, 0.04])


def regions(rng):
    columns, keenness, country = crowd(rng, 80_000, countries=60)
    return columns, keenness * favouring(rng.integers(0, 4, 60)[country], 4, 0.07, 0.12)


def night_members(rng):
    columns, keenness, _ = crowd(rng, 70_000, useless=4)
    inside = columns["member"] & (columns["hour"] < 5)
    return columns, keenness * np.where(inside[:, None], [0.12, 0.26], [0.12, 0.1])


def ten_slopes(rng):
    columns, keenness, _ = crowd(rng, 60_000, useless=10)
    ideal = np.linspace(0, 24, 10)
    closeness = np.exp(-(((columns["hour"][:, None] - ideal) / 4) ** 2))
    return columns, keenness * (0.06 + 0.09 * closeness)


def hidden_pair(rng):
    columns, keenness, _ = crowd(rng, 50_000, useless=30)
    best = (columns["extra_0"] == "a") == (columns["extra_1"] > 0)
    return columns, keenness * favouring(best, 3, 0.09, 0.14)


def big_spenders(rng):
    columns, keenness, country = crowd(rng, 80_000, useless=3)
    return columns, keenness**2 * favouring(country % 2, 2, 6.0, 9.0), {"order": 150, "tail": 1.5}


def slow_turn(rng):
    columns, keenness, _ = crowd(rng, 70_000)
    lean = np.linspace(1, -1, 70_000) * np.where(columns["browser"] == "chrome", 1, -1)
    return columns, keenness * (0.11 + 0.045 * lean[:, None] * [1, -1, 0])


def newcomers(rng):
    columns, keenness, _ = crowd(rng, 50_000)
    new = (np.arange(50_000) > 20_000) & (rng.random(50_000) < 0.3)
    columns["country"] = np.where(new, "land-new", columns["country"])
    columns["income"][rng.random(50_000) < 0.3] = np.nan
    return columns, keenness * favouring(2 * new, 3, 0.08, 0.125)


def markets(rng):
    columns, keenness, country = crowd(rng, 70_000, countries=30, useless=2)
    return columns, keenness * favouring(country % 3, 3, [0.06, 0.07, 0.065], 0.11)


def lunch_break(rng):
    columns, keenness, _ = crowd(rng, 60_000, useless=3)
    inside = (columns["browser"] == "chrome") & (abs(columns["hour"] - 13) < 2.5)
    return columns, keenness * np.where(inside[:, None], [0.07, 0.2, 0.09], [0.11, 0.08, 0.09])


def eight_offers(rng):
    columns, keenness, _ = crowd(rng, 60_000, useless=6)
    taste = rng.normal(0, 0.25, (3, 8))
    traits = [columns["member"], columns["browser"] == "safari", np.log(columns["income"] / 36_000)]
    return columns, keenness * 0.08 * np.exp(np.transpose(traits) @ taste).clip(max=4)


def haystack(rng):
    columns, keenness, _ = crowd(rng, 40_000, useless=30)
    return columns, keenness * (0.1 + 0.04 * np.tanh(columns["extra_7"])[:, None] * [1, -1, 0.2])


def baskets(rng):
    columns, keenness, _ = crowd(rng, 60_000, useless=2)
    best = 2 * (columns["hour"] > 17)
    return columns, keenness * favouring(best, 3, 3.0, 4.6), {"order": 45, "tail": 1.4}


def fading_star(rng):
    columns, keenness, _ = crowd(rng, 60_000)
    star = np.linspace(0.17, 0.05, 60_000) * np.where(columns["member"], 1, 0.6)
    return columns, keenness * np.column_stack([np.full(60_000, 0.09), star, np.full(60_000, 0.07)])


def new_browser(rng):
    columns, keenness, _ = crowd(rng, 50_000)
    new = rng.random(50_000) < np.linspace(-0.3, 0.4, 50_000)
    columns["browser"] = np.where(new, "ladybug", columns["browser"])
    return columns, keenness * np.where(new[:, None], [0.06, 0.13], [0.11, 0.085])


def four_alike(rng):
    columns, keenness, _ = crowd(rng, 30_000, useless=10)
    return columns, keenness * np.array([0.15, 0.12, 0.18, 0.16])


def _named(*worlds):
    return {world.__name__.replace("_", "-"): world for world in worlds}


TUNED = _named(
    *(countries, niche, ten_arms, useless, revenue, late_change, daily_cycle, nothing),
    *(regions, night_members, ten_slopes, hidden_pair, big_spenders, slow_turn, newcomers),
)
ASIDE = _named(
    markets, lunch_break, eight_offers, haystack, baskets, fading_star, new_browser, four_alike
)
