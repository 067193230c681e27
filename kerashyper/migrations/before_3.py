"""Format versions 1 and 2, which hold weights by position and finished n-step returns."""

import numpy as np

from kerashyper.learner import Learner
from kerashyper.replay import Links, Replay
from kerashyper.runtime.archive import Arrays, Json, Reader
from kerashyper.spaces.seen import Seen


def upgrade_agent(reader: Reader, learner: Learner, replay: Replay) -> None:
    saved = reader.manifest["fitted"]
    step = learner.step
    counters = saved["counters"]
    old = reader.read_group("learner")
    arrays = _named(learner, learner.network.non_trainable_weights, old)
    trained = [step.table, *step.dense] if step.table else step.dense
    for group in ("online", "target", "average"):
        arrays |= {f"{group}/{name}": old[key] for n, name in enumerate(trained) if (key := f"{group}_{n}") in old}
    arrays |= _split(learner, {"adam/first": old["moments_0"], "adam/second": old["moments_1"]})
    if step.table:
        arrays |= {"adam/table_second": old["table_moments_0"], "adam/table_touched": old["table_moments_1"]}
    arrays |= {"adam/count": old["scalars_0"], "figures/loss": old["scalars_1"]}
    arrays |= {f"updates/{name}": np.array(count, np.int64) for name, count in counters["learner"].items()}
    scaler = reader.read_group("scaler")
    reader.migrated["learner"] = arrays | {f"frozen/scaler/{name}": array for name, array in scaler.items()}

    seen = saved["reward_scale"]
    largest = max(seen["largest_on_the_way"], seen["largest_at_the_end"])
    expects_more = seen["has_free_steps"] and seen["prize"] <= seen["largest_on_the_way"]
    unit = max(largest, 1.0) if expects_more else largest or 1.0
    saved |= {"counters": counters["trainer"] | counters["indices"], "reward_scale": {"unit": unit}, "replay": None}
    if "replay" in counters:
        rows = reader.read_group("replay")
        if scaler and counters["trainer"]["calibrated"]:
            vectors = rows[f"observations_{len(replay.layout.parts) - 1}"]
            factor = scaler["factor"]
            vectors[:] = np.sinh(vectors / 2) / np.where(factor, factor, 1) + scaler["centre"]
        _refill(replay, rows, counters["replay"], saved["settings"])


def _refill(replay: Replay, rows: Arrays, counters: dict[str, int], settings: Json) -> None:
    """A slot held an observation, and the n-step transition out of it if its `oldest_serials` was still stored."""
    first = max(counters["n_slots"] - replay.capacity, 0)
    slots = np.arange(first, counters["n_slots"]) % replay.capacity
    slots = slots[rows["oldest_serials"][slots] > first].tolist()

    def seen(slot: int) -> Seen:
        places = rows["frames"][slot] if rows["frames"].size else slot
        encoded = [rows[f"observations_{number}"][places][None] for number in range(len(replay.layout.parts))]
        return Seen(encoded, rows["allowed"][[slot]], rows["priors"][[slot]])

    steps = _single_steps(rows, slots, settings["n_step"], settings["gamma"])
    previous = dict[int, int]()
    for slot in slots:
        reward, arrival, terminal = steps[slot]
        columns = {"action": rows["actions"][[slot]], "perturbation": rows["perturbations"][[slot]]}
        columns |= {"reward": np.array([reward]), "terminal": np.array([terminal])}
        links = Links(np.array([previous.pop(slot, 0)]), np.array([False]), seen(arrival), np.array([arrival == slot]))
        previous[arrival] = replay.add(seen(slot), columns, links).item()


def _single_steps(rows: Arrays, slots: list[int], n: int, gamma: float) -> dict[int, tuple[float, int, bool]]:
    """Each slot's own reward, the slot that it led to, and whether it was terminal, worked out from the newest back.

    The last n returns of an episode end together, and each is r + γG of the next. Before those, a return G ends
    where some step j starts, the next return G' is the oldest that ends with j, and G = r + γG' - γⁿ r_j.
    """
    returns, ends, discounts = (rows[name].tolist() for name in ("returns", "next_slots", "discounts"))
    steps: dict[int, tuple[float, int, bool]] = {}
    oldest_ending: dict[tuple[int, bool], int] = {}
    for slot in reversed(slots):
        ending = end, terminal = ends[slot], discounts[slot] == 0
        if n > 1 and ending in oldest_ending:
            following = oldest_ending[ending]
            steps[slot] = returns[slot] - gamma * returns[following], following, False
        elif n > 1 and not terminal and end in steps:
            following = oldest_ending[steps[end][1:]]
            steps[slot] = returns[slot] - gamma * returns[following] + gamma**n * steps[end][0], following, False
        else:
            steps[slot] = returns[slot], end, terminal
        oldest_ending[ending] = slot
    return steps


def upgrade_bandit(reader: Reader, learner: Learner, replay: Replay) -> None:
    saved = reader.manifest["fitted"]["model"]
    old = reader.read_group("model")
    network = learner.network
    frozen = [*network.torso.non_trainable_weights, *network.prior_torso.weights, network.head.prior_kernel]
    flats = {"online": old["weights"], "adam/first": old["first_moment"], "adam/second": old["second_moment"]}
    count = saved["counters"]["n_updates"]
    n_rows = saved["counters"]["n_rows"]
    counts: Arrays = {"adam/count": np.array(count, np.int32), "updates/n_updates": np.array(count, np.int64)}
    reader.migrated["learner"] = _named(learner, frozen, old) | _split(learner, flats) | counts
    reader.migrated["scaler"] = {name.removeprefix("scaler/"): old[name] for name in old if name.startswith("scaler/")}
    saved["replay"] = None
    replay.n_steps = n_rows - len(old["replay/terms"])
    for slot in np.arange(replay.n_steps, n_rows) % replay.capacity:
        arm, reward, *perturbation = old["replay/terms"][slot]
        replay.add_one([old["replay/contexts"][slot]], arm, reward, np.array(perturbation))


def _named(learner: Learner, frozen: list, old: Arrays) -> Arrays:
    """The learner's arrays with the saved `frozen` ones, among which were statistics that now train."""
    arrays = learner.arrays()
    name_of = {id(variable): name for name, variable in learner.step.variables.items()}
    for number, variable in enumerate(frozen):
        copies = (f"{group}/{name_of[id(variable)]}" for group in ("online", "target", "average", "frozen"))
        arrays |= {name: old[f"frozen_{number}"] for name in copies if name in arrays}
    return arrays


def _split(learner: Learner, flats: Arrays) -> Arrays:
    if any(flat.shape != tuple(learner.state.adam["first"].shape) for flat in flats.values()):
        raise ValueError("it has another number of weights than the network")
    return {f"{group}/{name}": part for group, flat in flats.items() for name, part in learner.step.split(flat).items()}
