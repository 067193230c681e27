"""Exact backups: where states repeat, value iteration on the counted steps bounds the network's targets.

A network is slow to learn from one rare reward. With these bounds it reaches the whole path at once.
"""

import numpy as np

from kerashyper.exploration.graph import END, MOST_SWEEPS, SWEEP_OVERHEAD, SWEEPS_A_CHECK, Graph

UNBOUNDED = (-np.inf, np.inf)
USUAL_SHARE = 0.8  # Of a pair's tries that must lead to one cell, for its outcome to count as sure.
SURE_SHARE = 0.9  # Of the repeated moves that must be sure.
LEAST_REPEATED = 5
BEST_WEIGHT = 20
MOST_WORK = 20_000_000  # In edges.


def value_bounds(graph: Graph, gamma: float, highest_reward: float) -> np.ndarray | None:
    """The least and the most that each cell is worth, of shape (cells, 2); or None if outcomes are often random.

    The least is the value of the best policy among the actions that have been tried. That is also the most, once
    every action that can follow has been tried. A cell with a random outcome has neither, since something that the
    cells leave out may decide it.
    """
    pairs = graph.pairs.used()
    edges = graph.edges.used()
    n_pairs = graph.pairs.size
    owners = edges["pair"]
    to = edges["to"]
    chances = edges["count"] / pairs["visits"][edges["pair"]]
    is_sure = (np.bincount(owners, chances >= USUAL_SHARE, n_pairs) > 0) & ~pairs["has_varied"]
    moves = np.bincount(owners, to != pairs["cell"][owners], n_pairs) > 0
    repeated = is_sure[moves & (pairs["visits"] > 1)]
    if len(repeated) < LEAST_REPEATED or repeated.mean() < SURE_SHARE:
        return None
    is_random = np.bincount(pairs["cell"], ~is_sure, graph.cells.size) > 0
    is_open = is_random | (graph.cells.used()["untried"] > 0)

    # Values rise from the lowest possible, so they are bounds however early the sweeps end.
    worst = pairs["reward"].min()
    horizon = 1 / max(1 - gamma, 1e-6)
    lowest = np.full(graph.cells.size, min(worst * horizon, worst) if (to == END).any() else worst * horizon)
    lowest[END] = 0
    values = lowest
    tolerance = 1e-4 * np.ptp(pairs["reward"])
    for sweep in range(1, max(min(2 * MOST_SWEEPS, MOST_WORK // (SWEEP_OVERHEAD + len(to))), 1) + 1):
        before = values
        was_open = is_open
        values = graph.best(pairs["reward"] + gamma * np.bincount(owners, chances * values[to], n_pairs), lowest)
        is_open = is_open.copy()
        is_open[pairs["cell"][owners[was_open[to]]]] = True
        if sweep % SWEEPS_A_CHECK == 0 and (values - before).max() <= tolerance and (is_open == was_open).all():
            break
    else:
        is_open[:] = True
    shortfall = (values - before).max() * horizon
    # Where only an end pays, nothing that is still open can be expected to beat the best end so far.
    pays_on_the_way = (pairs["reward"][owners[to != END]] > 0).any()
    highest = np.where(is_open, np.inf if pays_on_the_way else max(highest_reward, 0), values + shortfall)
    return np.column_stack([np.where(is_random, -np.inf, values), highest])


def best_pairs(graph: Graph, bounds: np.ndarray, gamma: float) -> np.ndarray:
    """Marks one pair, the best, in each cell that is known to be worth clearly more than the worst."""
    pairs = graph.pairs.used()
    edges = graph.edges.used()
    floors = bounds[:, 0]
    known = floors[np.isfinite(floors)]
    following = np.bincount(edges["pair"], edges["count"] * floors[edges["to"]], graph.pairs.size) / pairs["visits"]
    is_best = pairs["reward"] + gamma * following >= floors[pairs["cell"]] - 1e-4 * np.ptp(known)
    # Of two that are as good, the one that was tried most. Half of each is seldom a good action.
    ranks = is_best * (pairs["visits"] + np.arange(graph.pairs.size) / graph.pairs.size)
    is_best &= ranks == graph.best(ranks, np.zeros(graph.cells.size))[pairs["cell"]]
    return is_best & (floors > known.min() + 0.05 * np.ptp(known))[pairs["cell"]]


def importance(graph: Graph, is_best: np.ndarray) -> np.ndarray:
    """A weight for each pair: 0 unless its cell has a best one, which weighs most.

    Values that are a sum over an action's dimensions cannot fit every action, and then still put the best one first
    (Rashid and others, 2020).
    """
    cells = graph.pairs.used()["cell"]
    return np.isin(cells, cells[is_best]) * np.where(is_best, BEST_WEIGHT, 1.0)


def even_chances(graph: Graph, is_best: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """For replaying the steps of these pairs: by their cell and action, and never by their outcome or luck."""
    visits = graph.pairs.used()["visits"]
    weights = np.full(len(visits), 1 / len(visits))
    if is_best.any():
        gains = importance(graph, is_best)
        weights += 3 * gains / gains.sum()
    chances = (weights / visits)[pairs]
    return chances / chances.sum()
