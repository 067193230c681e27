"""Other agents on the same loop and replay. Each file holds only what its agent does differently."""

from kerashyper.baselines.bootstrapped_dqn import BootstrappedDQN
from kerashyper.baselines.double_dqn import DoubleDQN
from kerashyper.baselines.epinet_dqn import EpinetDQN
from kerashyper.baselines.hyper_dqn import HyperDQN
from kerashyper.baselines.hypermodel_dqn import HyperModelDQN
from kerashyper.baselines.psrl import PSRL
from kerashyper.baselines.rlsvi import RLSVI

__all__ = ["PSRL", "RLSVI", "BootstrappedDQN", "DoubleDQN", "EpinetDQN", "HyperDQN", "HyperModelDQN"]
