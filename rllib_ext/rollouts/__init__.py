"""Acting in environments, for training and for evaluation. Runs on the CPU, without Ray."""
