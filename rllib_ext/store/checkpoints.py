"""One run's checkpoints: immutable replay segments, tensors, and a JSON manifest that is written last."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from rllib_ext.errors import UserError
from rllib_ext.store.files import Folder
from rllib_ext.store.record import FORMAT, check_format

Arrays = dict[str, np.ndarray]


def write_arrays(folder: Folder, name: str, arrays: Arrays) -> None:
    contiguous = {key: np.require(array, requirements="C") for key, array in arrays.items()}
    folder.write(name, safetensors.numpy.save(contiguous, {"rllib_ext_format": str(FORMAT)}))


def read_arrays(folder: Folder, name: str) -> Arrays:
    try:
        return safetensors.numpy.load(folder.read(name))
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise UserError(f"{folder.path}/{name} is damaged or missing: {error}") from error


class Checkpoints:
    def __init__(self, run_folder: Folder) -> None:
        self.folder = run_folder / "checkpoints"
        self._segments: list[dict[str, Any]] = []
        """Those of the checkpoint that was last saved or loaded."""

    def steps(self) -> list[int]:
        return sorted(
            int(name.removesuffix(".json")) for name in self.folder.names() if name.endswith(".json")
        )

    def save(
        self,
        step: int,
        arrays: Arrays,
        facts: dict[str, Any],
        oldest: int,
        read: Callable[[int, int], np.ndarray],
    ) -> None:
        """Of the replay's rows from `oldest` on, writes only the new ones, which `read(first, end)` gives."""
        segments = [segment for segment in self._segments if segment["end"] > oldest]
        first = segments[-1]["end"] if segments else oldest
        if first < step:
            segments.append({"file": f"replay-{first}-{step}.safetensors", "first": first, "end": step})
            write_arrays(self.folder, segments[-1]["file"], {"rows": read(first, step)})
        write_arrays(self.folder, f"{step}.safetensors", arrays)
        self.folder.write_json(
            f"{step}.json", {"format": FORMAT, "step": step, "replay": segments, "facts": facts}
        )
        self._segments = segments

    def load(self, step: int) -> tuple[Arrays, dict[str, Any]]:
        manifest = self.folder.read_json(f"{step}.json")
        check_format(manifest, f"{self.folder.path}/{step}.json")
        self._segments = manifest["replay"]
        return read_arrays(self.folder, f"{step}.safetensors"), manifest["facts"]

    def replay(self, oldest: int) -> Iterator[tuple[int, np.ndarray]]:
        """The loaded checkpoint's rows from `oldest` on, a segment at a time, each with its first row's number."""
        for segment in self._segments:
            skipped = max(0, oldest - segment["first"])
            yield segment["first"] + skipped, read_arrays(self.folder, segment["file"])["rows"][skipped:]

    def prune(self, step: int) -> None:
        """Leaves only the checkpoint at `step`. Manifests go first, so none is left without its files."""
        kept = {f"{step}.json", f"{step}.safetensors", *(segment["file"] for segment in self._segments)}
        for name in sorted(
            set(self.folder.names(hidden=True)) - kept, key=lambda name: not name.endswith(".json")
        ):
            self.folder.delete(name)
