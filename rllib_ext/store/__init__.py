"""Runs on disk: metrics, checkpoints and policies. Nothing here is a pickle."""
