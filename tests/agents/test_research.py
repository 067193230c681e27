import matplotlib
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from kerashyper import HyperFQI, load
from kerashyper.baselines import DoubleDQN
from tests.support import QUICK, Sampled, collector, fitted


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-1, 1, (3,)),
        spaces.Box(-1, 1, (1,)),
        spaces.Discrete(4),
        spaces.Dict(a=spaces.Box(-1, 1, (2,)), b=spaces.Discrete(3)),
        spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (2,))]),
    ],
    ids=str,
)
def test_q_values_of_a_batch_are_those_of_its_rows(space):
    from gymnasium.vector.utils import concatenate, create_empty_array

    space.seed(0)
    agent = collector(Sampled(space), 0)
    rows = [space.sample() for _ in range(3)]
    expected = np.swapaxes([agent.q_values(row) for row in rows], 0, 1)
    for batch in (rows, concatenate(space, rows, create_empty_array(space, 3))):
        np.testing.assert_allclose(agent.q_values(batch), expected, atol=1e-5)
    if space.shape == (3,):
        np.testing.assert_allclose(agent.q_values(pd.DataFrame(rows)), expected, atol=1e-5)
    assert agent.q_values([])[0].shape == (0, 2)


def test_support_tells_unfamiliar_observations_after_training_in_an_env_and_needs_no_replay():
    agent = HyperFQI("CartPole-v1", random_state=0).fit(steps=1500, verbose=False)
    env = agent.make_env()
    rng = np.random.default_rng(0)
    usual = [env.reset(seed=seed)[0] for seed in range(20)]
    odd = rng.choice([-4, 4], (20, 4))
    agent.save("small.kh", replay=False)
    for each in (agent, load("small.kh")):
        assert each.support(usual).min() > 0.8
        assert each.support(odd).max() < 0.5
    with pytest.raises(ValueError, match="with a posterior"):
        fitted(kind=DoubleDQN).support(usual)


class Scored(HyperFQI):
    def make_explorer(self):
        return lambda means, spreads, rng: np.broadcast_to([0.0, 1.0, 2.0], means.shape)


def test_an_explorer_of_one_s_own_chooses_among_the_allowed_actions():
    env = Sampled(action_space=spaces.Discrete(3))
    agent = Scored(env, **QUICK).fit(steps=80, verbose=False)
    assert (set(env.actions[40:]), agent.settings_.patience) == ({2}, 0)
    agent.save("mine.kh")
    agent = load("mine.kh", custom_objects={"Scored": Scored})
    assert agent.act(np.zeros(3), explore=True, action_mask=[1, 1, 0]) == 1
    with pytest.raises(ValueError, match=r"explorer must return scores of shape \(1, 2\)"):
        type("Wrong", (HyperFQI,), {"make_explorer": lambda _: lambda *_: [1]})(Sampled, **QUICK).fit(steps=40)


def test_a_plot_shows_the_history():
    matplotlib.use("agg")
    agent = fitted(steps=150)
    panels = agent.plot()
    history = pd.DataFrame(agent.history_)
    for axes, name in zip(panels, ("return", "greedy_return", "spread"), strict=True):
        points = history[["step", name]].dropna()
        assert len(points)
        np.testing.assert_array_equal(axes.lines[0].get_xydata(), points)
