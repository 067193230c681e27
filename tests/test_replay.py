from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerashyper.replay import Layout, Links, Replay
from kerashyper.settings.presets import DEFAULT_REPLAY_BYTES
from kerashyper.spaces.observations import Part
from kerashyper.spaces.seen import Seen

GAMMA = 0.5
DEPTH = 3
EVENTS = ["step"] * 6 + ["terminate", "truncate", "lose a life", "jump"]


def make_replay(capacity, stacked=False):
    part = Part("image", (DEPTH, 1, 1), "float32", channels_first=True)
    return Replay(Layout([part], 2, 1, DEPTH * stacked, with_priors=True), capacity)


def seen(stacks):
    stacks = np.float32(stacks)
    allowed = np.column_stack([stacks[:, -1] % 2, np.ones(len(stacks))])
    return Seen([stacks.reshape(-1, DEPTH, 1, 1)], allowed, stacks[:, -1, None, None])


def add(replay, steps):
    previous, stacks, actions, rewards, afters, terminal, has_terminated = map(np.array, zip(*steps, strict=True))
    numbers = replay.n_steps + np.arange(len(steps))[:, None]
    columns = {"action": actions, "reward": rewards, "perturbation": numbers, "terminal": terminal}
    return replay.add(seen(stacks), columns, Links(previous, np.zeros(len(steps), bool), seen(afters), has_terminated))


def play(replay, events, zero_padding):
    """Feed the replay, and return each lane's episodes as plain lists. Every frame is a new number.

    Steps go in together until a lane comes up again.
    """
    episodes = []
    current = {}
    frames = iter(range(1, 10**6))
    waiting = {}
    serials = {}
    for lane, event in events:
        if lane in waiting or len(waiting) == replay.capacity:
            serials |= zip(waiting, add(replay, list(waiting.values())), strict=True)
            waiting.clear()
        if lane not in current:
            frame = next(frames)
            serials[lane] = 0
            episodes.append([])
            current[lane] = (0, 0, frame) if zero_padding else (frame,) * DEPTH, episodes[-1]
        stack, episode = current.pop(lane)
        after = tuple(next(frames) for _ in stack) if event == "jump" else (*stack[1:], next(frames))
        action = stack[-1] % 2
        reward = after[-1] % 7
        terminal = event in ("terminate", "lose a life")
        waiting[lane] = serials[lane], stack, action, reward, after, terminal, event == "terminate"
        episode.append((stack, action, reward, after, terminal))
        if event not in ("terminate", "truncate"):
            current[lane] = after, episode
    add(replay, list(waiting.values()))
    return episodes


def naive_transitions(episodes, n_step):
    transitions = {}
    for episode in episodes:
        for start, (stack, action, *_) in enumerate(episode):
            total = 0
            discount = 1
            for _, _, reward, after, terminal in episode[start : start + n_step]:  # noqa: B007
                total = total + discount * reward
                discount = 0 if terminal else discount * GAMMA
                if terminal:
                    break
            transitions[stack] = action, total, discount, after
    return transitions


@settings(max_examples=300)
@given(
    events=st.lists(st.tuples(st.integers(0, 2), st.sampled_from(EVENTS)), min_size=1, max_size=120),
    capacity=st.sampled_from([1, 2, 12, 17, 40, 1000]),
    n_step=st.integers(1, 5),
    stacked=st.booleans(),
    zero_padding=st.booleans(),
    few_steps=st.sampled_from([1, 2, 100]),
)
def test_replay_agrees_with_a_list(events, capacity, n_step, stacked, zero_padding, few_steps):
    replay = make_replay(capacity, stacked)
    with mock.patch("kerashyper.replay.steps.FEW_STEPS", few_steps):
        expected = naive_transitions(play(replay, events, zero_padding), n_step)
    batch = replay.transitions_at(replay.oldest_first(), n_step, GAMMA)
    assert batch.perturbations.ravel().tolist() == list(range(len(events)))[-capacity:]
    for row, stack in enumerate(batch.observations[0][..., 0, 0]):
        action, total, discount, after = expected[tuple(stack)]
        assert (batch.actions[row], batch.returns[row, 0], batch.discounts[row, 0]) == (action, total, discount)
        assert batch.priors[row, 0] == stack[-1]
        if discount:
            assert tuple(batch.next_observations[0][row].ravel()) == after
            assert batch.next_priors[row, 0, 0] == after[-1]
            assert batch.next_allowed[row].tolist() == [after[-1] % 2, 1]


def sampled_ages(replay, count, recency=1.0):
    slots = replay.draw(np.random.default_rng(0), (count,), recency)
    return replay.n_steps - 1 - replay.steps_at(slots).perturbations.ravel().astype(int)


def test_a_full_ring_samples_its_newest_steps_evenly():
    play(replay := make_replay(20), [(0, "step")] * 107, zero_padding=False)
    np.testing.assert_allclose(np.bincount(sampled_ages(replay, 20_000)), [1000] * 20, rtol=0.15)


def test_recency_favours_the_newest_steps_by_a_power_law_even_after_the_ring_wraps():
    play(replay := make_replay(1000), [(0, "step")] * 2500, zero_padding=False)
    ages = sampled_ages(replay, 50_000, recency=2)
    assert (ages.min(), ages.max()) == (0, 999)
    for share in (0.01, 0.25):
        assert (ages < 1000 * share).mean() == pytest.approx(share**0.5, abs=0.01)


def test_stacked_frames_are_kept_once_and_the_estimate_of_memory_is_true():
    play(replay := make_replay(1000, stacked=True), [(0, "step")] * 5000, zero_padding=False)
    assert replay.rows.n_used < 1080
    layout = Layout([Part("image", (4, 84, 84), "uint8", channels_first=True)], 18, 4, 4, with_priors=True)
    replay = Replay(layout, 10_000)
    reserved = sum(column.nbytes for column in (*replay.rows.columns.values(), *replay.steps.values()))
    assert reserved == pytest.approx(10_000 * layout.bytes_a_step(), rel=0.002)
    assert 500_000 * layout.bytes_a_step() < DEFAULT_REPLAY_BYTES
