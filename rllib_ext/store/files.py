"""A folder on any pyarrow filesystem, with atomic writes."""

import contextlib
import json
import os
import re
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
from pyarrow import fs

from rllib_ext.errors import UserError

_CONCURRENT_REQUESTS = 8
_Result = TypeVar("_Result")


def shown(location: str | os.PathLike[str]) -> str:
    """A location fit to print: a URI loses its credentials and options."""
    return re.sub(r"://(?:[^?]*@)?([^?]*).*", r"://\1", os.fspath(location))


@dataclass(frozen=True)
class Folder:
    filesystem: fs.FileSystem
    path: str

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Folder":
        """From a local path or a URI."""
        location = os.fspath(location)
        if "://" not in location:
            return cls(fs.LocalFileSystem(), str(Path(location).expanduser().absolute()))
        try:
            filesystem, path = fs.FileSystem.from_uri(location)
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"Cannot open {shown(location)}: {str(error).replace(location, 'it')}") from None
        return cls(filesystem, path.rstrip("/"))

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.filesystem, f"{self.path}/{name}")

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    def each(self, action: Callable[[Any], _Result], items: Iterable[Any]) -> list[_Result]:
        """Maps an action that reads or writes here. An object store mostly waits, so there threads help."""
        if self.is_local:  # each thread's own malloc arena would hold on to a checkpoint's buffers
            return list(map(action, items))
        with ThreadPoolExecutor(_CONCURRENT_REQUESTS) as pool:
            return list(pool.map(action, items))

    def names(self, hidden: bool = False) -> list[str]:
        """What the folder holds, sorted. Temporary files start with a dot."""
        entries = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return sorted(e.base_name for e in entries if hidden or not e.base_name.startswith("."))

    def has(self, name: str) -> bool:
        return bool(self.filesystem.get_file_info(f"{self.path}/{name}").type != fs.FileType.NotFound)

    def read(self, name: str) -> bytes:
        with self.filesystem.open_input_stream(f"{self.path}/{name}", compression=None) as stream:
            return bytes(stream.read())

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read(name))
        except ValueError as error:
            raise UserError(f"{self.path}/{name} is damaged: {error}") from error

    def write(self, name: str, data: bytes) -> None:
        """Readers see the old file or the new one, also after a crash or on a full disk."""
        target = f"{self.path}/{name}"
        if not self.is_local:  # an object appears only once its upload is complete
            with self.filesystem.open_output_stream(target, compression=None) as stream:
                stream.write(data)
            return
        os.makedirs(self.path, exist_ok=True)
        temporary = Path(self.path, f".{name}.{uuid.uuid4().hex[:8]}.tmp")
        try:
            with temporary.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)

    def append(self, name: str, data: bytes) -> None:
        """For logs, which readers follow as they grow. An object cannot grow, so it is written again."""
        if not self.is_local:
            self.write(name, (self.read(name) if self.has(name) else b"") + data)
            return
        os.makedirs(self.path, exist_ok=True)
        with Path(self.path, name).open("ab") as file:
            file.write(data)

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value, indent=1).encode())

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.filesystem.delete_file(f"{self.path}/{name}")
