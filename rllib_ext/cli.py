"""The `rllib-ext` command. Each subcommand imports what it needs, so that help and refusals come at once."""

import argparse
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rllib_ext.errors import UserError

if TYPE_CHECKING:
    from rllib_ext.studies.study import Options, Study

_INTERRUPTED = 130


def _at_least(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} should be a whole number, at least {least}")
        return int(text)

    return number


def _parser() -> argparse.ArgumentParser:
    training = argparse.ArgumentParser(add_help=False)
    add = training.add_argument
    add("--steps", metavar="N", help="environment steps of each run")
    add("--seeds", metavar="0-4", help="a range or a list, such as 0,2,5-7")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting; see `rllib-ext settings`")
    add(
        "--out",
        metavar="DIR",
        help="a folder or a URI, by default under runs/; the same one resumes or extends",
    )
    add("--env-runners", type=_at_least(0), metavar="N", help="rollout workers for each pack")
    add("--gpus", type=_at_least(0), metavar="N", help="GPUs to plan for; by default all that there are")
    add("--pack-size", type=_at_least(1), metavar="N", help="most runs in one trial")
    add("--dry-run", action="store_true", help="print the runs, packs, resources, memory and disk, and stop")
    add("--eager", action="store_true", help="run everything uncompiled in this process, for a debugger")

    stored = argparse.ArgumentParser(add_help=False)
    stored.add_argument("folder", metavar="DIR", help="the --out of a study")
    stored.add_argument("--run", metavar="ID", help="a run's id, or part of it")
    stored.add_argument(
        "--policy", default="last", metavar="last|best|STEP", help="which policy (default: last)"
    )

    parser = argparse.ArgumentParser(
        prog="rllib-ext", description="Fast, repeatable actor-critic research on Ray."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, action: Callable[..., int], summary: str, *parents: argparse.ArgumentParser
    ) -> Callable[..., object]:
        subparser = commands.add_parser(
            name, help=summary, description=summary, parents=parents, allow_abbrev=False
        )
        subparser.set_defaults(action=action)
        return subparser.add_argument

    add_to = command("train", _train, "Train one algorithm on one task.", training)
    add_to("algo", metavar="ALGO", help="ace, causal-sac, sac, td3 or ppo")
    add_to("env", metavar="ENV", help="a gymnasium id, module:Id-v0, metaworld/TASK or dmc/DOMAIN-TASK")
    command("sweep", _sweep, "Train the runs of a study file.", training)(
        "study", type=Path, metavar="STUDY.yaml"
    )
    add_to = command("submit", _submit, "Send a study to a cluster as a Ray job.", training)
    add_to("study", type=Path, metavar="STUDY.yaml")
    add_to("--address", required=True, metavar="URL", help="the cluster's dashboard")
    add_to("--detach", action="store_true", help="return once the job has started")
    add_to = command("report", _report, "Write report.html, with each figure and table beside it.")
    add_to("folders", nargs="+", metavar="DIR", help="several are compared")
    add_to("--to", metavar="DIR", help="where to write (default: the first DIR)")
    add_to = command("evaluate", _evaluate, "Score stored policies.", stored)
    add_to("--episodes", type=_at_least(1), metavar="N", help="default: the run's eval_episodes")
    add_to("--video", type=Path, metavar="FILE", help="record an episode as .mp4 or .gif")
    add_to = command("export", _export, "Write a policy that runs without this package.", stored)
    add_to(
        "--to", type=Path, required=True, metavar="FILE", help="policy.onnx, or policy.pt2 for torch.export"
    )
    command("settings", _settings, "List every setting.")
    return parser


def _options(args: argparse.Namespace) -> "Options":
    from rllib_ext.studies.study import Options

    return Options(args.steps, args.seeds, args.set)


def _train(args: argparse.Namespace) -> int:
    from rllib_ext.studies.study import single_study

    return _launch(single_study(args.algo, args.env, _options(args)), args, f"{args.algo}-{args.env}")


def _sweep(args: argparse.Namespace) -> int:
    from rllib_ext.studies.study import load_study

    return _launch(load_study(args.study, _options(args)), args, args.study.stem)


def _launch(study: "Study", args: argparse.Namespace, name: str) -> int:
    if args.eager and args.env_runners:
        raise UserError("--eager runs everything in one process, so it takes no --env-runners.")
    # Ray reads these as it is imported. They keep an embedded one on loopback, and silent to the outside.
    if os.environ.get("RAY_ADDRESS", "local") in ("local", ""):
        os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    from rllib_ext.studies.launch import Launch
    from rllib_ext.studies.packing import Placement

    out = args.out or f"runs/{re.sub(r'[^A-Za-z0-9_.-]+', '-', name)}"
    launch = Launch(study, out, Placement(args.env_runners, args.gpus, args.pack_size), args.eager)
    if args.dry_run:
        launch.dry_run()
        return 0
    is_settled = launch.run()
    if not launch.was_stopped:
        _report(argparse.Namespace(folders=[out], to=None))
    return 0 if is_settled else 1


def _submit(args: argparse.Namespace) -> int:
    from rllib_ext.studies.study import load_study

    study = load_study(args.study, _options(args))
    if not args.out:
        raise UserError("submit needs --out: a folder that every node shares, or a URI.")
    from rllib_ext.studies.submit import submit

    passed = [f"--set={assignment}" for assignment in args.set]
    for name in ("steps", "seeds", "env_runners", "gpus", "pack_size", "dry_run", "eager"):
        flag, value = f"--{name.replace('_', '-')}", getattr(args, name)
        if value is not None and value is not False:
            passed.append(flag if value is True else f"{flag}={value}")
    return submit(args.study, args.address, args.out, passed, study.pip, args.detach)


def _report(args: argparse.Namespace) -> int:
    from rllib_ext.report import write_report

    print(f"Report: {write_report(args.folders, args.to)}")
    return 0


def _evaluate(args: argparse.Namespace) -> int:
    from rllib_ext.deploy.evaluate import evaluate, record_video, summarise
    from rllib_ext.deploy.stored import find_run, find_runs, load_policy
    from rllib_ext.store.store import Store

    store, status = Store.existing(args.folder), 0
    # The best policy was chosen on its evaluation's episodes, and would flatter itself on them.
    fresh = args.policy == "best"
    for record in [find_run(store, args.run)] if args.video else find_runs(store, args.run):
        try:
            policy = load_policy(store, record, args.policy)
            if args.video:
                record_video(policy, args.video, fresh)
                print(f"Video: {args.video}")
            print(summarise(policy, evaluate(policy, args.episodes, fresh)), flush=True)
        except UserError as error:
            status = _refuse(error)
    return status


def _export(args: argparse.Namespace) -> int:
    from rllib_ext.deploy.export import export
    from rllib_ext.deploy.stored import find_run, load_policy
    from rllib_ext.store.store import Store

    store = Store.existing(args.folder)
    policy = load_policy(store, find_run(store, args.run), args.policy)
    export(policy, args.to)
    parts = ", ".join(f"{part['name']} {part['shape']}" for part in policy.spaces.observation_layout)
    print(
        f"Wrote {policy.record.run_id} at step {policy.step:,} to {args.to}. Its input is, flattened: {parts}."
    )
    return 0


def _settings(args: argparse.Namespace) -> int:
    from rllib_ext.settings.reference import settings_table

    print(settings_table())
    return 0


def _refuse(error: Exception) -> int:
    print(f"rllib-ext: {error}", file=sys.stderr)
    return 2


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    warnings.filterwarnings("ignore", module="glfw")  # RLlib imports dm_control, which looks for a display
    sys.path.append(os.getcwd())  # users' own modules, as in module:Id-v0
    try:
        return int(args.action(args))
    except (UserError, OSError) as error:
        if getattr(args, "eager", False) and error.__cause__:
            raise
        return _refuse(error)
    except KeyboardInterrupt:
        return _INTERRUPTED
