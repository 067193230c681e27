"""HyperFQI, also called HyperAgent."""

from dataclasses import dataclass

from kerashyper.agents.agent import Agent
from kerashyper.networks import hypermodel_network


@dataclass(eq=False, repr=False, kw_only=True)
class HyperFQI(Agent):
    """Q-learning with a hypermodel last layer, which explores by acting on samples of the value function.

    ```python
    agent = HyperFQI(env="CartPole-v1").fit(steps=20_000)
    ```

    The constructor only stores its arguments. A setting that is `None` comes from `preset`, and `settings_`
    shows what was used. docs/settings.md explains each one.

    Args:
        env: A Gymnasium id, an instance, a vector env, or a function that makes one.
        env_kwargs: Keyword arguments for the id or the function.
        preset: `"auto"` picks settings from the spaces. `"paper"` is the published algorithm.
        torso: A function from an input shape to a new Keras model that returns (batch, features).
        random_state: Seeds the weights, the env and all sampling.
    """

    index: str | None = None
    index_dim: int | None = None
    resample: str | None = None
    target_index: str | None = None
    optimism: int | None = None
    optimistic_target: bool | None = None
    loss_samples: int | None = None
    prior_scale: float | None = None
    posterior_scale: float | None = None
    noise_scale: float | None = None
    scale_prior: bool | None = None
    weight_penalty: float | None = None

    _make_network = hypermodel_network
