"""Making an environment: its spaces, its time limit and the task suites. Imports neither Ray nor torch."""

from rllib_ext.envs.make import check_task, make_task
from rllib_ext.envs.spaces import Spaces
from rllib_ext.envs.task import Task

__all__ = ["Spaces", "Task", "check_task", "make_task"]
