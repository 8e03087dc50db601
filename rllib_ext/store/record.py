"""A run's `run.json`: what it is, how to repeat it, and how far it got."""

from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from rllib_ext.errors import UserError
from rllib_ext.settings import DEFINITIONS, Run, Settings
from rllib_ext.store.files import Folder

FORMAT = 1
Status = Literal["unfinished", "completed", "diverged", "pruned", "failed"]


def check_format(document: dict[str, Any], where: str) -> None:
    if document.get("format") != FORMAT:
        raise UserError(
            f"{where} has format {document.get('format')!r}, and this release reads format {FORMAT}. "
            "Upgrade rllib-ext."
        )


class RunRecord(BaseModel):
    format: int = FORMAT
    run_id: str
    algo: str
    env: str
    seed: int
    steps: int
    """The length asked for."""
    settings: dict[str, Any]
    """All that the algorithm uses, users' scalars included."""
    status: Status = "unfinished"
    step: int = 0
    """The step of the latest checkpoint, or at which the run diverged or failed."""
    reason: str | None = None
    """Why it diverged or failed."""
    notes: list[str] = []
    spaces: dict[str, Any] = {}
    """The task's sizes and action bounds, so that a policy can be exported without its simulator."""
    versions: dict[str, str] = {}

    @classmethod
    def of(cls, run: Run) -> "RunRecord":
        return cls(
            run_id=run.id, algo=run.algo, env=run.env, seed=run.seed, steps=run.steps, settings=run.values
        )

    @classmethod
    def read(cls, folder: Folder) -> "RunRecord":
        document = folder.read_json("run.json")
        check_format(document, f"{folder.path}/run.json")
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise UserError(f"{folder.path}/run.json is damaged: {error}") from error

    def write(self, folder: Folder) -> None:
        folder.write_json("run.json", self.model_dump())

    def run(self) -> Run:
        """The run as it was stored, without importing its extensions."""
        built_in = {name: value for name, value in self.settings.items() if name in DEFINITIONS}
        scalars = {name: value for name, value in self.settings.items() if name not in DEFINITIONS}
        return Run(self.algo, self.env, self.seed, self.steps, Settings(**built_in), scalars)
