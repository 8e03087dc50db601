"""A hang in Python is tested with the other faults of environments, in test_algorithm.py."""

import subprocess
import sys

HANG_IN_NATIVE_CODE = """
import itertools
from rllib_ext.envs.watchdog import Watchdog

def stuck_step():
    sum(itertools.repeat(0))  # a loop in C, which no signal handler can interrupt

watchdog = Watchdog(0.1, may_exit=True)
with watchdog.watching():
    watchdog.calls += 1
    stuck_step()
"""


def test_a_hang_in_native_code_ends_the_process_and_says_where():
    ended = subprocess.run(
        [sys.executable, "-c", HANG_IN_NATIVE_CODE], capture_output=True, text=True, timeout=120
    )
    assert ended.returncode == 1
    assert "Timeout" in ended.stderr and "in stuck_step" in ended.stderr
