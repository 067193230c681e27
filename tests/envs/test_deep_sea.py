import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from kerashyper.envs import DeepSea
from tests.support import SEA


def total(sea, choose):
    sea.reset()
    return sum(sea.step(choose(step))[1] for step in range(sea.size))


@pytest.mark.parametrize("kwargs", [{}, {"one_hot": True}, {"stochastic": True}, {"size": 1}])
def test_passes_gymnasiums_checker(kwargs):
    check_env(gymnasium.make(SEA, **kwargs).unwrapped)


def test_exactly_one_plan_finds_the_treasure():
    sea = DeepSea(5, mapping_seed=3)
    returns = sorted(total(sea, plan.__getitem__) for plan in itertools.product((0, 1), repeat=5))
    assert returns[-2:] == pytest.approx([0, 0.99])
    assert returns[0] == pytest.approx(-0.008)


def test_the_map_depends_on_the_mapping_seed_alone():
    first = DeepSea(mapping_seed=1)
    second = DeepSea(mapping_seed=1)
    second.reset(seed=99)
    np.testing.assert_array_equal(first.right_action, second.right_action)
    assert (first.right_action != DeepSea(mapping_seed=2).right_action).mean() > 0.4


def test_stochastic_sea_slips_and_is_noisy_at_the_corners():
    sea = DeepSea(4, stochastic=True)
    sea.reset(seed=0)
    right = [total(sea, lambda _: sea.right_action[sea.row, sea.column]) for _ in range(4000)]
    left = [total(sea, lambda _: 1 - sea.right_action[sea.row, sea.column]) for _ in range(4000)]
    assert np.mean(right) == pytest.approx(0.75**3 - 0.01, abs=0.04)
    assert (np.mean(left), np.std(left)) == pytest.approx((0, 1), abs=0.05)
