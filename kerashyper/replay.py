"""Transitions in NumPy."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kerashyper import checks
from kerashyper.envs.observations import Part, n_bytes
from kerashyper.indices import unit_vectors

PERTURBATION_BLOCK = 1024


class Batch(NamedTuple):
    """Sampled transitions. `priors` are the prior's coefficients for the action taken."""

    observations: list[Any]
    actions: Any
    priors: Any
    perturbations: Any
    returns: Any
    discounts: Any
    next_observations: list[Any]
    next_priors: Any
    next_allowed: Any


class Trail:
    """Where an episode under way stands in the replay: its last few observations, the newest last."""

    def __init__(self, n_step: int) -> None:
        self.serials: deque[int] = deque(maxlen=n_step)
        self.frames: list[int] = []


class Replay:
    """A ring of slots. Each holds an observation, the prior's output there, and the transition out of it.

    A transition points to the slot in which its n-step return ends, so an observation is kept once. With
    `frame_stack`, a slot holds one frame and points to the slots of the frames before it. Every slot ever
    written has a serial number, counted from 1; a transition is alive until the slot with the lowest serial
    that it needs is overwritten.
    """

    def __init__(
        self,
        parts: list[Part],
        n_actions: int,
        index_dim: int,
        capacity: int,
        n_step: int,
        gamma: float,
        frame_stack: bool,
        rng: np.random.Generator,
    ) -> None:
        self.capacity, self.n_step, self.gamma, self._rng = capacity, n_step, gamma, rng
        self.depth = stack_depth(parts, frame_stack)
        self.n_slots = self.n_transitions = 0

        def column(*shape: int, dtype: str = "float32") -> np.ndarray:
            # The system gives memory to zeros only as they are written.
            return np.zeros((capacity, *shape), dtype)

        self.observations = [column(*part.shape[bool(self.depth) :], dtype=part.dtype) for part in parts]
        self.frames = column(self.depth, dtype="int32")
        self.priors = column(n_actions, 1 + index_dim)
        self.allowed = column(n_actions, dtype="bool")
        self.actions = column(dtype="int32")
        self.perturbations = column(index_dim)
        self.returns = column()
        self.discounts = column()
        self.next_slots = column(dtype="int32")
        self.oldest_serials = column(dtype="int64")  # 0 where no transition leaves the slot.

    def begin(self, observation: list[np.ndarray], prior: Any, allowed: np.ndarray | None) -> Trail:
        """Store an episode's first observation."""
        trail = Trail(self.n_step)
        trail.serials.append(self._store(trail, observation, prior, allowed))
        return trail

    def extend(
        self,
        trail: Trail,
        action: int,
        reward: float,
        terminal: bool,
        observation: list[np.ndarray] | None = None,
        prior: Any = 0.0,
        allowed: np.ndarray | None = None,
    ) -> None:
        """Store a step, and lengthen the returns of the steps before it.

        No return passes a `terminal` step. It needs no observation, unless the trail goes on (a lost life).
        """
        serials = trail.serials
        slot = self._slot(serials[-1])
        if serials[-1] > self.n_slots - self.capacity:
            self.actions[slot], self.returns[slot] = action, 0.0
            self.oldest_serials[slot] = trail.frames[0] if self.depth else serials[-1]
        arrival = serials[-1] if observation is None else self._store(trail, observation, prior, allowed)
        weight = 1.0
        for serial in reversed(serials):
            if serial <= self.n_slots - self.capacity:
                break
            slot = self._slot(serial)
            self.returns[slot] += weight * reward
            weight *= self.gamma
            self.discounts[slot] = 0.0 if terminal else weight
            self.next_slots[slot] = self._slot(arrival)
        if terminal:
            serials.clear()
        serials.append(arrival)
        self.n_transitions += 1

    def sample(self, shape: tuple[int, ...], recency: float = 1.0) -> Batch:
        """Draw transitions with replacement. Each array's shape begins with `shape`.

        A share p^(1 / recency) of the draws comes from the newest share p of the replay, so 1 is uniform. The
        chance depends on age alone and never on the outcome, so noisy rewards are not biased.
        """
        return self.gather(self._draw_slots(int(np.prod(shape)), recency).reshape(shape))

    def gather(self, slots: np.ndarray) -> Batch:
        actions, next_slots = self.actions.take(slots), self.next_slots.take(slots)
        n_actions, width = self.priors.shape[1:]
        return Batch(
            self.observations_at(slots),
            actions,
            self.priors.reshape(-1, width).take(slots * n_actions + actions, axis=0),
            self.perturbations.take(slots, axis=0),
            self.returns.take(slots),
            self.discounts.take(slots),
            self.observations_at(next_slots),
            self.priors.take(next_slots, axis=0),
            self.allowed.take(next_slots, axis=0),
        )

    def observations_at(self, slots: np.ndarray) -> list[np.ndarray]:
        rows = self.frames.take(slots, axis=0) if self.depth else slots
        return [column.take(rows, axis=0) for column in self.observations]

    def live_slots(self) -> np.ndarray:
        return np.flatnonzero(self.oldest_serials[: self.n_filled] > max(self.n_slots - self.capacity, 0))

    @property
    def slots_a_lane(self) -> int:
        """The room that each env needs for its newest transition to be whole."""
        return self.n_step + 2 * self.depth + 1

    @property
    def n_filled(self) -> int:
        return min(self.n_slots, self.capacity)

    def fill_priors(self, prior_of: Callable[[list[np.ndarray]], np.ndarray], chunk: int) -> None:
        for start in range(0, self.n_filled, chunk):
            slots = np.arange(start, min(start + chunk, self.n_filled))
            self.priors[slots] = prior_of(self.observations_at(slots))

    def columns(self) -> dict[str, np.ndarray]:
        """Views of all that has been written, to save or to load into."""
        names = "frames priors allowed actions returns discounts next_slots oldest_serials".split()  # noqa: SIM905
        columns = {name: getattr(self, name) for name in names}
        columns |= {f"observations_{number}": column for number, column in enumerate(self.observations)}
        drawn = -(-self.n_filled // PERTURBATION_BLOCK) * PERTURBATION_BLOCK
        views = {name: column[: self.n_filled] for name, column in columns.items()}
        return views | {"perturbations": self.perturbations[:drawn]}

    def _draw_slots(self, count: int, recency: float) -> np.ndarray:
        if recency == 1:
            slots = self._rng.integers(self.n_filled, size=count + count // 4)
        else:
            ages = (self.n_filled * self._rng.random(count + count // 4) ** recency).astype(np.int64)
            slots = self._slot(self.n_slots - ages)
        slots = slots[self.oldest_serials.take(slots) > max(self.n_slots - self.capacity, 0)][:count]
        if len(slots) == count:
            return slots
        if len(slots) > 0:
            return np.concatenate([slots, self._draw_slots(count - len(slots), recency)])
        return self._rng.choice(self.live_slots(), count)

    def _slot(self, serial: Any) -> Any:
        return (serial - 1) % self.capacity

    def _claim(self, observation: list[np.ndarray]) -> int:
        slot = self.n_slots % self.capacity
        if self.n_slots < self.capacity and slot % PERTURBATION_BLOCK == 0:
            # A slot keeps its perturbation for good: it is independent of all that the ring ever holds at once.
            block = self.perturbations[slot : slot + PERTURBATION_BLOCK]
            block[:] = unit_vectors(self._rng, block.shape)
        self.n_slots += 1
        self.oldest_serials[slot] = 0
        for column, part in zip(self.observations, observation, strict=True):
            column[slot] = part
        return self.n_slots

    def _store(self, trail: Trail, observation: list[np.ndarray], prior: Any, allowed: np.ndarray | None) -> int:
        serial = self._store_frames(trail, observation[0]) if self.depth else self._claim(observation)
        slot = self._slot(serial)
        self.priors[slot] = prior
        self.allowed[slot] = True if allowed is None else allowed
        return serial

    def _store_frames(self, trail: Trail, stack: np.ndarray) -> int:
        known = trail.frames[1:]
        # Sharing is checked, not assumed, so that any padding and any wrapper above the stack are safe.
        if known and np.array_equal(self.observations[0][[self._slot(serial) for serial in known]], stack[:-1]):
            frames = [*known, self._claim([stack[-1]])]
        else:
            frames = [self._claim([stack[0]])]
            for position in range(1, self.depth):
                repeats = np.array_equal(stack[position], stack[position - 1])
                frames.append(frames[-1] if repeats else self._claim([stack[position]]))
        trail.frames = frames
        self.frames[self._slot(frames[-1])] = [self._slot(serial) for serial in frames]
        return frames[-1]


def stack_depth(parts: list[Part], frame_stack: bool) -> int:
    """How many frames an observation shares with its neighbours, or 0."""
    return parts[0].shape[0] if frame_stack and len(parts) == 1 and parts[0].channels_first else 0


def slot_bytes(parts: list[Part], n_actions: int, index_dim: int, frame_stack: bool) -> int:
    depth = stack_depth(parts, frame_stack)
    return n_bytes(parts) // max(depth, 1) + 4 * depth + n_actions * (4 * index_dim + 5) + 4 * index_dim + 24


def check_replay_fits(capacity: int, bytes_a_slot: int) -> None:
    checks.fits_in_memory(f"A replay of {capacity:,} steps", capacity * bytes_a_slot, "Lower `buffer_size`.")
