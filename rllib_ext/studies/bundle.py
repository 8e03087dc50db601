"""The files that travel with a submitted study.

Ray's own upload obeys .gitignore, which often lists meshes and weights that a task needs, and it sends
.env files and results that .gitignore does not list. So the choice is made here, and Ray is given a zip.
"""

import hashlib
import os
import shlex
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

import rllib_ext
from rllib_ext.errors import UserError

MIB = 1024**2
MAX_BYTES = 100 * MIB  # the most that the Jobs API accepts

CLUTTER = [".*", "__pycache__/", "*.egg-info/"]
SECRETS = ["*.env", "*.pem", "*.key", "id_rsa*", "id_ed25519*", "auth_token", "credentials*", "secrets*"]
MARKERS = ["store.json", "pyvenv.cfg", "conda-meta"]  # of results, virtual environments and conda's


@dataclass(frozen=True)
class Bundle:
    files: dict[PurePosixPath, Path]
    """Local files, by their path in the job's working directory."""
    study: PurePosixPath

    @classmethod
    def around(cls, study_path: Path) -> "Bundle":
        """The working directory, the study's folder and this package."""
        here, study_path = Path.cwd(), Path(os.path.abspath(study_path))
        inside = study_path.is_relative_to(here)
        folder = PurePosixPath(study_path.parent.relative_to(here).as_posix() if inside else "_study")
        study = folder / study_path.name

        files = dict(_files_of(here, PurePosixPath()))
        if study not in files:
            files |= _files_of(study_path.parent, folder)
        files[study] = study_path
        # The package that is running wins over a copy in the working directory.
        files = {name: path for name, path in files.items() if name.parts[0] != "rllib_ext"}
        files |= _files_of(Path(rllib_ext.__file__).parent, PurePosixPath("rllib_ext"))
        return cls(files, study)

    def sizes(self) -> Counter[str]:
        """Bytes under each top-level name."""
        sizes: Counter[str] = Counter()
        for name, path in self.files.items():
            sizes[name.parts[0]] += path.stat().st_size
        return sizes

    def requirements(self) -> list[str]:
        """Lines that make Ray install the requirements.txt beside the study, if there is one."""
        name = self.study.with_name("requirements.txt")
        if name not in self.files:
            return []
        # Ray reuses an installation while these lines are the same, so they must change with the files.
        digest = hashlib.sha256()
        for path in self.files.values():
            if path.suffix in (".txt", ".whl"):
                digest.update(path.read_bytes())
        location = shlex.quote(f"${{RAY_RUNTIME_ENV_CREATE_WORKING_DIR}}/{name}")
        return [f"-r {location}", f"# {digest.hexdigest()}"]

    def write(self, target: Path) -> None:
        sizes = self.sizes()
        if sizes.total() > MAX_BYTES:
            largest = ", ".join(f"{name} ({size / MIB:.0f} MiB)" for name, size in sizes.most_common(3))
            raise UserError(
                f"The files to send come to {sizes.total() / MIB:.0f} MiB, and a job takes at most "
                f"{MAX_BYTES // MIB} MiB. The largest are {largest}. List what the study does not need in "
                ".rayignore, and put large model files on the cluster's shared storage."
            )
        with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            for name, path in self.files.items():
                archive.write(path, name)


def _files_of(root: Path, prefix: PurePosixPath) -> Iterator[tuple[PurePosixPath, Path]]:
    if Path.home().resolve().is_relative_to(root.resolve()):
        raise UserError(
            f"Submitting would send all of {root}, your home folder with it. "
            "Put the study and its modules in a folder of their own, and submit from there."
        )
    own_rules = root / ".rayignore"
    lines = own_rules.read_text("utf-8-sig").splitlines() if own_rules.is_file() else []
    ignored = GitIgnoreSpec.from_lines([*CLUTTER, *SECRETS, *lines])

    def walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
        is_marked = any((folder / marker).exists() for marker in MARKERS)
        if folder.resolve() in ancestors or (is_marked and folder != root):  # the first is a loop of links
            return
        for path in sorted(folder.iterdir()):
            name = path.relative_to(root).as_posix()
            if path.is_file() and not ignored.match_file(name):
                yield path
            elif path.is_dir() and not is_marked and not ignored.match_file(f"{name}/"):
                yield from walk(path, ancestors | {folder.resolve()})

    for path in walk(root, frozenset()):
        yield prefix / path.relative_to(root).as_posix(), path
