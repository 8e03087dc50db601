"""The RLlib classes: Config, Algorithm, RLModule, Learner, EnvRunner and callbacks."""
