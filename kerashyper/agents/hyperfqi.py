"""HyperFQI, also called HyperAgent."""

from dataclasses import dataclass

from kerashyper.agents.neural.agent import NeuralAgent
from kerashyper.learner import ActorCriticUpdate, Update
from kerashyper.networks import ActorCritic, Blueprint, QNetwork, hypermodel_network
from kerashyper.settings import Settings


@dataclass(eq=False, repr=False, kw_only=True)
class HyperFQI(NeuralAgent):
    """Q-learning that explores where a hypermodel's spread says that it is unsure.

    ```python
    agent = HyperFQI(env="CartPole-v1").fit(steps=20_000)
    ```

    The constructor only stores its arguments. A setting that is `None` comes from `preset`, and `settings_`
    shows what was used. docs/settings.md explains each one.

    Args:
        env: A Gymnasium id, an instance, a vector env, or a function that makes one. `fit` also takes a log.
        env_kwargs: Keyword arguments for the id or the function.
        preset: `"auto"` picks settings from the spaces. `"explore"` is for rewards that are very hard to find.
            `"frugal"` is for pictures where env steps are expensive. `"paper"` is the published algorithm.
        torso: A function from an input shape to a new Keras model that returns (batch, features).
        memory: How many of the last observations to act on. `make_env` then gives them stacked, as `act` takes them.
        random_state: Seeds the weights, the env and all sampling.
    """

    patience: float | None = None
    index: str | None = None
    index_dim: int | None = None
    resample: str | None = None
    target_index: str | None = None
    optimism: int | None = None
    loss_samples: int | None = None
    prior_scale: float | None = None
    posterior_scale: float | None = None
    noise_scale: float | None = None
    scale_prior: bool | None = None
    weight_penalty: float | None = None

    def make_network(self, blueprint: Blueprint) -> QNetwork:
        return ActorCritic(blueprint) if blueprint.settings.actor_critic else hypermodel_network(blueprint)

    def make_update(self, network: QNetwork, settings: Settings) -> Update:
        return ActorCriticUpdate(network, settings) if settings.actor_critic else Update(network, settings)

    @property
    def _can_have_actor(self) -> bool:
        """Another network or update is written for a value of each action."""
        return all(getattr(type(self), hook) is getattr(HyperFQI, hook) for hook in ("make_network", "make_update"))
