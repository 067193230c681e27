import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerashyper.envs.observations import Part
from kerashyper.replay import Replay, slot_bytes

GAMMA, DEPTH = 0.5, 3
EVENTS = ["step"] * 6 + ["terminate", "truncate", "lose a life", "jump"]


def make_replay(capacity, n_step=1, stacked=False):
    part = Part("image", (DEPTH, 1, 1), "float32", channels_first=True)
    return Replay([part], 2, 1, capacity, n_step, GAMMA, stacked, np.random.default_rng(0))


def array(stack):
    return [np.float32(stack).reshape(DEPTH, 1, 1)]


def play(replay, events, zero_padding):
    """Feed the replay, and return each lane's episodes as plain lists. Every frame is a new number."""
    episodes, current, frames = [], {}, iter(range(1, 10**6))
    for lane, event in events:
        if lane not in current:
            frame = next(frames)
            stack = (0, 0, frame) if zero_padding else (frame,) * DEPTH
            episodes.append([])
            current[lane] = replay.begin(array(stack), frame, np.array([frame % 2, 1])), stack, episodes[-1]
        trail, stack, episode = current.pop(lane)
        after = tuple(next(frames) for _ in stack) if event == "jump" else (*stack[1:], next(frames))
        action, reward, terminal = stack[-1] % 2, after[-1] % 7, event in ("terminate", "lose a life")
        seen = () if event == "terminate" else (array(after), after[-1], np.array([after[-1] % 2, 1]))
        replay.extend(trail, action, reward, terminal, *seen)
        episode.append((stack, action, reward, after, terminal))
        if event not in ("terminate", "truncate"):
            current[lane] = trail, after, episode
    return episodes


def naive_transitions(episodes, n_step):
    transitions = {}
    for episode in episodes:
        for start, (stack, action, *_) in enumerate(episode):
            total, discount = 0, 1
            for _, _, reward, after, terminal in episode[start : start + n_step]:  # noqa: B007
                total, discount = total + discount * reward, 0 if terminal else discount * GAMMA
                if terminal:
                    break
            transitions[stack] = action, total, discount, after
    return transitions


@settings(max_examples=300)
@given(
    events=st.lists(st.tuples(st.integers(0, 2), st.sampled_from(EVENTS)), min_size=1, max_size=120),
    capacity=st.sampled_from([12, 17, 40, 1000]),
    n_step=st.integers(1, 5),
    stacked=st.booleans(),
    zero_padding=st.booleans(),
)
def test_replay_agrees_with_a_list(events, capacity, n_step, stacked, zero_padding):
    replay = make_replay(capacity, n_step, stacked)
    expected = naive_transitions(play(replay, events, zero_padding), n_step)
    live = replay.live_slots()
    if capacity == 1000:
        assert len(live) == len(events)
    for batch in [replay.gather(live), replay.sample((20,))] if len(live) else []:
        for row, stack in enumerate(batch.observations[0][..., 0, 0]):
            action, total, discount, after = expected[tuple(stack)]
            assert (batch.actions[row], batch.returns[row], batch.discounts[row]) == (action, total, discount)
            assert batch.priors[row, 0] == stack[-1]
            if discount:
                assert tuple(batch.next_observations[0][row].ravel()) == after
                assert batch.next_priors[row, 0, 0] == after[-1]
                assert batch.next_allowed[row].tolist() == [after[-1] % 2, 1]


@pytest.mark.parametrize(("stacked", "kept"), [(False, 19), (True, 17)])
def test_a_full_ring_samples_its_newest_transitions_evenly(stacked, kept):
    replay = make_replay(20, stacked=stacked)
    play(replay, [(0, "step")] * 100, zero_padding=False)
    batch = replay.sample((20_000,))
    frames, first, counts = np.unique(batch.observations[0][:, -1], return_index=True, return_counts=True)
    assert frames.tolist() == list(range(101 - kept, 101))
    np.testing.assert_allclose(counts, 20_000 / kept, rtol=0.15)
    # Each transition has one perturbation, of length 1.
    np.testing.assert_array_equal(
        batch.perturbations,
        batch.perturbations[first].repeat(counts, 0)[batch.observations[0][:, -1].ravel().argsort().argsort()],
    )
    np.testing.assert_allclose(np.abs(batch.perturbations), 1, rtol=1e-6)


def test_atari_replay_keeps_each_frame_once():
    parts = [Part("image", (4, 84, 84), "uint8", channels_first=True)]
    replay = Replay(parts, 18, 4, 1024, 5, 0.99, True, np.random.default_rng(0))
    replay.n_slots = 1024
    assert sum(column.nbytes for column in replay.columns().values()) == 1024 * slot_bytes(parts, 18, 4, True)
    assert 3.5e9 < 500_000 * slot_bytes(parts, 18, 4, True) < 3.8e9


def test_recency_favours_the_newest_transitions_by_a_power_law_even_after_the_ring_wraps():
    replay = make_replay(1000)
    play(replay, [(0, "step")] * 2500, zero_padding=False)
    ages = 2501 - replay.sample((50_000,), recency=2).observations[0][:, -1].ravel()
    # The newest observation has no transition yet, and would have had a share of √(1/1000).
    lost = 0.001**0.5
    assert (ages.min(), ages.max()) == (1, 999)
    for share in (0.01, 0.25):
        assert (ages < 1000 * share).mean() == pytest.approx((share**0.5 - lost) / (1 - lost), abs=0.01)
