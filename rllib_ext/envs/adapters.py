"""The suites' environments, made so that an episode depends on its seed and actions alone.

Their internal time limits are removed, for a TimeLimit wrapper to take over.
"""

import math
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

Step = tuple[Any, Any, bool, bool, dict[str, Any]]


class FreshSimulation(gym.Wrapper):
    """Shadow Hand's reset keeps the last episode's controls and the solver's warm start."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        robot: Any = self.unwrapped
        mujoco.mj_resetData(robot.model, robot.data)
        return self.env.reset(seed=seed, options=options)


class MetaWorld(gym.Wrapper):
    """A visible goal that is drawn anew for each episode. Meta-World's own reset ignores its seed."""

    env: Any

    def __init__(self, env: Any, sparse: bool) -> None:
        super().__init__(env)
        self._sparse = sparse
        env.max_path_length = math.inf
        env.seeded_rand_vec = env._set_task_called = True
        env._freeze_rand_vec = env._partially_observable = False
        del env.sawyer_observation_space  # cached while the goal was hidden
        self.observation_space = env.sawyer_observation_space
        self._place_objects, env.reset_model = env.reset_model, self._place_from_seed
        # Resets move bodies and sites within the model, some relative to where they last were.
        self._placements = [(array, array.copy()) for array in (env.model.body_pos, env.model.site_pos)]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._seed = self.env.np_random.integers(2**32) if seed is None else seed
        for array, original in self._placements:
            array[:] = original
        mujoco.mj_resetData(self.env.model, self.env.data)
        return self.env.reset()

    def _place_from_seed(self) -> Any:
        # A reset places the objects twice, and some tasks keep positions from the first: both must agree.
        self.env.np_random = np.random.default_rng(self._seed)
        return self._place_objects()

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, info["success"] if self._sparse else reward, terminated, truncated, info


class DeepMindControl(gym.Env):
    """A Control Suite task. Gymnasium's renderer draws it, so that training loads no OpenGL."""

    def __init__(self, env: Any, render_mode: str | None) -> None:
        self._env = env
        self._renderer: MujocoRenderer | None = None
        self.render_mode = render_mode
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 1 / env.control_timestep()}
        self.own_limit = math.ceil(env._step_limit) if math.isfinite(env._step_limit) else None
        env._step_limit = math.inf
        env.physics._make_rendering_contexts = lambda: None  # quadruped-escape asks for one at each reset
        actions = env.action_spec()
        self.action_space = gym.spaces.Box(actions.minimum, actions.maximum, actions.shape, np.float64)
        self.observation_space = gym.spaces.Dict(
            [
                (name, gym.spaces.Box(-np.inf, np.inf, part.shape, np.float64))
                for name, part in env.observation_spec().items()
            ]
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._env.task.random.seed(seed)
        self.close()  # a renderer holds the terrain, which a reset may change
        return self._env.reset().observation, {}

    def step(self, action: Any) -> Step:
        result = self._env.step(action)
        terminated = bool(result.discount == 0)
        return result.observation, result.reward, terminated, result.last() and not terminated, {}

    def render(self) -> Any:
        if self._renderer is None:
            physics = self._env.physics
            self._renderer = MujocoRenderer(
                physics.model.ptr, physics.data.ptr, width=640, height=480, camera_id=0
            )
        return self._renderer.render("rgb_array")

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None
