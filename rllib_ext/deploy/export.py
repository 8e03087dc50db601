"""Writes a deterministic policy as ONNX or as a `torch.export` program, which need nothing of this package."""

import importlib.util
import json
import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from rllib_ext.agents.model import standardise
from rllib_ext.agents.networks import stored_networks
from rllib_ext.deploy.output import replacing
from rllib_ext.deploy.stored import StoredPolicy
from rllib_ext.errors import UserError


class DeterministicPolicy(nn.Module):
    """Flat observations [batch, size] to actions in the environment's units, or to the index of a choice."""

    mean: Tensor
    std: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, policy: StoredPolicy) -> None:
        super().__init__()
        run, spaces = policy.run, policy.spaces
        self.actor = stored_networks(run, spaces, "actor", policy.weights)[0]
        self.discrete, self.squashed, self.action_size = (
            spaces.discrete,
            run.algo != "ppo",
            spaces.action_size,
        )
        self.standardises = "observation_mean" in policy.weights
        arrays = {"low": spaces.low, "high": spaces.high}
        if self.standardises:
            arrays |= {part: policy.weights[f"observation_{part}"] for part in ("mean", "std")}
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array))

    def forward(self, observation: Tensor) -> Tensor:
        if self.standardises:
            observation = standardise(observation, self.mean, self.std)
        outputs = self.actor(observation)[:, : self.action_size]
        if self.discrete:
            return outputs.argmax(1)
        unit = outputs.tanh() if self.squashed else outputs
        scaled = unit * ((self.high - self.low) / 2) + (self.high + self.low) / 2
        return torch.minimum(torch.maximum(scaled, self.low), self.high)


def export(policy: StoredPolicy, path: Path) -> None:
    if path.suffix not in (".onnx", ".pt2"):
        raise UserError(f"--to {path} should end in .onnx, or in .pt2 for a torch.export program.")
    if path.suffix == ".onnx" and not importlib.util.find_spec("onnxscript"):
        raise UserError('ONNX needs the onnx extra: pip install ".[onnx]"')
    example = (torch.zeros(2, policy.spaces.observation_size),)
    shapes = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(DeterministicPolicy(policy).eval(), example, dynamic_shapes=shapes)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # the exporter's file paths are nobody else's business
    about = json.dumps({"run_id": policy.record.run_id, "step": policy.step} | policy.record.spaces)
    with replacing(path) as temporary, warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        if path.suffix == ".pt2":
            torch.export.save(program, temporary, extra_files={"rllib_ext.json": about})
            return
        logging.getLogger("torch.onnx").setLevel(
            logging.ERROR
        )  # it lists every optional package that it lacks
        model = torch.onnx.export(
            program, input_names=["observation"], output_names=["action"], verbose=False
        )
        assert model is not None
        model.model.metadata_props["rllib_ext"] = about
        model.save(temporary, external_data=False)
