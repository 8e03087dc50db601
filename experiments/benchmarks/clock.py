"""`clock:Clock-v0` is any task with a stopwatch inside, so that every library is timed in the same way."""

import json
import os
import time
import uuid
import warnings
from typing import Any

import gymnasium as gym


class Clock(gym.Wrapper):
    def __init__(self) -> None:
        plan = json.loads(os.environ["CLOCK"])
        with warnings.catch_warnings(action="ignore"):
            super().__init__(gym.make(plan["task"], disable_env_checker=True))
        self.file = os.path.join(plan["folder"], uuid.uuid4().hex)
        self.every, self.sleep, self.steps = plan["every"], plan["sleep"], 0

    def step(self, action: Any) -> Any:
        if self.steps % self.every == 0:
            with open(self.file, "a") as file:
                file.write(f"{time.time()}\n")
        self.steps += 1
        if self.sleep:
            time.sleep(self.sleep)
        return self.env.step(action)


gym.register("Clock-v0", lambda **_: Clock(), order_enforce=False, disable_env_checker=True)
