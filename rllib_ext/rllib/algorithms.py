"""The five algorithms by name. They differ only in their settings' defaults and in their agent."""

from rllib_ext.rllib.algorithm import PackAlgorithm
from rllib_ext.rllib.config import PackConfig


class ACEConfig(PackConfig):
    ALGO = "ace"


class ACE(PackAlgorithm):
    CONFIG = ACEConfig


class CausalSACConfig(PackConfig):
    ALGO = "causal-sac"


class CausalSAC(PackAlgorithm):
    CONFIG = CausalSACConfig


class SACConfig(PackConfig):
    ALGO = "sac"


class SAC(PackAlgorithm):
    CONFIG = SACConfig


class TD3Config(PackConfig):
    ALGO = "td3"


class TD3(PackAlgorithm):
    CONFIG = TD3Config


class PPOConfig(PackConfig):
    ALGO = "ppo"


class PPO(PackAlgorithm):
    CONFIG = PPOConfig


CONFIGS: dict[str, type[PackConfig]] = {
    kind.CONFIG.ALGO: kind.CONFIG for kind in (ACE, CausalSAC, SAC, TD3, PPO)
}
