"""Drawing frames, on machines without a display too."""

import os
import subprocess
import sys
from functools import cache

import gymnasium as gym
import numpy as np

from rllib_ext.errors import UserError

_DRAW_NOTHING = "import mujoco; mujoco.Renderer(mujoco.MjModel.from_xml_string('<mujoco/>'), 8, 8).close()"


def choose_opengl() -> None:
    """Points MuJoCo at an OpenGL backend that works, unless the user has chosen. Only Linux has a choice."""
    if sys.platform == "linux" and not os.environ.get("MUJOCO_GL") and (backend := _working_backend()):
        os.environ["MUJOCO_GL"] = backend


@cache
def _working_backend() -> str | None:
    # PyOpenGL binds a process to the first backend that it tries, so each is tried in a process of its own.
    for backend in ("egl", "osmesa", "glfw"):
        environment = os.environ | {"MUJOCO_GL": backend}
        trial = subprocess.run([sys.executable, "-c", _DRAW_NOTHING], env=environment, capture_output=True)
        if trial.returncode == 0:
            return backend
    return None


def render_frame(name: str, env: gym.Env) -> np.ndarray:
    try:
        frame = env.render() if env.render_mode == "rgb_array" else None
    except (gym.error.DependencyNotInstalled, NotImplementedError) as error:
        raise UserError(f"Cannot draw {name}: {str(error) or 'it has no render method'}.") from error
    except Exception as error:
        raise UserError(
            f"Cannot draw {name}: {type(error).__name__}: {error}. Without a display, MuJoCo needs EGL or "
            "OSMesa (`apt install libosmesa6`), with MUJOCO_GL unset or naming the one that is installed."
        ) from error
    pixels = np.asarray(frame)
    if pixels.ndim != 3 or pixels.shape[2] not in (3, 4):
        raise UserError(f"Cannot draw {name}: it should return an image under render_mode='rgb_array'.")
    return np.array(pixels[..., :3], np.uint8, order="C")
