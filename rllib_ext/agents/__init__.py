"""Stacked networks and the SAC, TD3 and PPO updates, in torch and without Ray."""
