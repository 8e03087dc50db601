"""One command at a time writes a store: `flock` on a folder, and a best-effort lease on a URI.

Either way `.owner` names the command. Its trials read that file to learn that they should stop, or that they
have outlived their command and must write nothing more.
"""

import contextlib
import fcntl
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from rllib_ext.errors import UserError
from rllib_ext.store.files import Folder

_OWNER = ".owner"
_RENEW_S, _LEASE_S = 20, 90


def owner(root: Folder) -> dict[str, Any]:
    """Empty if nobody holds the store, or if this machine cannot see it."""
    try:
        return dict(root.read_json(_OWNER))
    except FileNotFoundError:
        return {}


class Lock:
    def __init__(self, root: Folder) -> None:
        self.root, self.token = root, uuid.uuid4().hex
        self.stopping = False
        self._writing = threading.RLock()

    def ask_trials_to_stop(self) -> None:
        self.stopping = True
        self._announce()

    def _announce(self) -> None:
        with self._writing:
            holder = {"token": self.token, "host": socket.gethostname(), "pid": os.getpid()}
            self.root.write_json(_OWNER, holder | {"time": time.time(), "stop": self.stopping})

    def _taken(self, advice: str = "") -> UserError:
        holder = owner(self.root)
        return UserError(
            f"Another command (process {holder.get('pid')} on {holder.get('host')}) is writing {self.root.path}. "
            f"Wait for it, or choose another --out.{advice}"
        )

    @contextlib.contextmanager
    def held(self) -> Iterator["Lock"]:
        try:
            with self._flock() if self.root.is_local else self._lease():
                try:
                    yield self
                finally:
                    self._release()
        except PermissionError as error:
            raise UserError(f"Cannot write {self.root.path}: {error}") from error

    def _release(self) -> None:
        with self._writing:
            if owner(self.root).get("token") == self.token:
                self.root.delete(_OWNER)

    @contextlib.contextmanager
    def _flock(self) -> Iterator[None]:
        os.makedirs(self.root.path, exist_ok=True)
        with Path(self.root.path, ".lock").open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise self._taken() from None
            self._announce()
            yield

    @contextlib.contextmanager
    def _lease(self) -> Iterator[None]:
        if holder := owner(self.root):
            known_dead = holder["host"] == socket.gethostname() and not psutil.pid_exists(holder["pid"])
            if time.time() - holder["time"] < _LEASE_S and not known_dead:
                raise self._taken(f" If it has died, its lease ends within {_LEASE_S} s.")
        self._announce()
        released = threading.Event()
        threading.Thread(target=self._renew, args=(released,), daemon=True).start()
        try:
            yield
        finally:
            released.set()

    def _renew(self, released: threading.Event) -> None:
        while not released.wait(_RENEW_S):
            with self._writing, contextlib.suppress(OSError):  # the lease outlasts a few failed renewals
                if owner(self.root).get("token") == self.token:
                    self._announce()
