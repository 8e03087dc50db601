"""Several machines on this one: each has its own network, processes and Ray folder, and no route out."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

UNSHARE = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]


def why_unavailable(*programs):
    if sys.platform != "linux" or os.geteuid() != 0:
        return "network namespaces need root on Linux"
    if missing := [name for name in ("ip", "unshare", "nsenter", *programs) if not shutil.which(name)]:
        return f"not installed: {', '.join(missing)}"
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode != 0:
        return "this container may not create namespaces"
    return None


class Machine:
    def __init__(self, address, folder, environment):
        self.address, self.folder, self.environment = address, folder, environment
        self.started = []
        # The kernel kills everything on the machine when `cat` ends, as it does if pytest itself dies.
        command = [*UNSHARE, "sh", "-c", "echo ready; cat; true"]
        self.init = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.init.stdout.readline() == b"ready\n"
        self.ip("link set lo up")
        # With no route out, Ray finds a machine's address by resolving its name.
        self.run("hostname", address).check_returncode()

    def ip(self, arguments):
        subprocess.run(
            ["nsenter", f"--target={self.init.pid}", "--net", "ip", *arguments.split()], check=True
        )

    def _inside(self, command, cwd, variables):
        pid = self.init.pid
        enter = [
            "nsenter",
            f"--target={pid}",
            "--net",
            "--uts",
            "--mount",
            f"--pid=/proc/{pid}/ns/pid_for_children",
        ]
        assignments = [f"{name}={value}" for name, value in variables.items()]
        return [*enter, "env", f"--chdir={cwd or self.folder}", *assignments, *map(str, command)]

    def run(self, *command, cwd=None, **variables):
        command = self._inside(command, cwd, variables)
        return subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=600)

    def start(self, log, *command, cwd=None, **variables):
        """Runs in the background, with its output in the file `log` of the machine's folder."""
        with (self.folder / log).open("w") as file:
            command = self._inside(command, cwd, variables)
            self.started.append(subprocess.Popen(command, env=self.environment, stdout=file, stderr=file))
        return self.started[-1]

    def cover(self, path):
        """From now on this machine sees a folder of its own at `path`."""
        own = self.folder / Path(path).name
        own.mkdir()
        self.run("mount", "--bind", own, path).check_returncode()

    def kill(self):
        self.init.stdin.close()
        self.init.stdout.close()
        for process in [*self.started, self.init]:
            process.wait()


@contextlib.contextmanager
def network(folder, names, **variables):
    """Machines at 10.77.0.1, 10.77.0.2 and so on. The first holds the switch."""
    with contextlib.ExitStack() as stack:
        short = stack.enter_context(tempfile.TemporaryDirectory())  # Ray's socket paths have a length limit
        environment = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_TMPDIR": short,
            "OMP_NUM_THREADS": "1",
            **variables,
        }
        machines = []
        for number, name in enumerate(names, start=1):
            (folder / name).mkdir()
            machine = Machine(f"10.77.0.{number}", folder / name, environment | {"HOME": str(folder / name)})
            stack.callback(machine.kill)
            machines.append(machine)
            machine.cover(short)
            if number == 1:
                machine.ip("link add eth0 address 02:00:00:00:00:01 type bridge")
            else:
                machines[0].ip(f"link add port{number} type veth peer name eth0 netns {machine.init.pid}")
                machines[0].ip(f"link set port{number} master eth0 up")
            machine.ip(f"address add {machine.address}/24 dev eth0")
            machine.ip("link set eth0 up")
        yield machines
