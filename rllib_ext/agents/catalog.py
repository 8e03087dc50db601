"""Which agent trains which algorithm."""

from rllib_ext.agents.agent import Agent
from rllib_ext.agents.model import Model
from rllib_ext.agents.ppo import PPOAgent
from rllib_ext.agents.sac import SACAgent
from rllib_ext.agents.td3 import TD3Agent


def make_agent(model: Model, eager: bool = False) -> Agent:
    algo = model.runs[0].algo
    return (
        PPOAgent(model, eager) if algo == "ppo" else (TD3Agent if algo == "td3" else SACAgent)(model, eager)
    )
