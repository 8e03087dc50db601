"""Runs a study on a cluster as a Ray job."""

import asyncio
import logging
import os
import re
import shlex
import sys
import tempfile
import uuid
from pathlib import Path, PurePosixPath
from typing import Any

import aiohttp
import ray
import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobStatus, JobSubmissionClient

from rllib_ext.errors import UserError
from rllib_ext.studies.bundle import MIB, Bundle

CONNECT_SECONDS = 10
STOP_SECONDS = 120  # for a stopped job to checkpoint; Ray's default is 3
TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n(  .*\n)+")


def submit(
    study_path: Path, address: str, out: str, sweep_arguments: list[str], pip: list[str], detach: bool
) -> int:
    """Returns the command's exit code: 0 if the job succeeded, or if it started and `detach` is set."""
    if "://" not in out and not PurePosixPath(out).is_absolute():
        raise UserError(
            f"--out {out} is a relative path, so the results would be lost with the job's temporary folder. "
            "Give an absolute path that every node shares, such as /results/my-study, "
            "or a URI, such as s3://my-bucket/my-study."
        )
    address = (address if "://" in address else f"http://{address}").rstrip("/")
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", study_path.stem)
    job_id = f"{name}-{uuid.uuid4().hex[:8]}"

    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "study.zip")
        try:
            bundle = Bundle.around(study_path)
            bundle.write(archive)
        except OSError as error:
            raise UserError(f"Cannot pack the study: {error}. List that path in .rayignore.") from error
        client = connect(address)
        print(f"Sending {len(bundle.files)} files ({bundle.sizes().total() / MIB:.1f} MiB) to {address}")
        command = ["python", "-m", "rllib_ext", "sweep", f"./{bundle.study}", *sweep_arguments, "--out", out]
        try:
            client.submit_job(
                submission_id=job_id,
                entrypoint=shlex.join(command),
                runtime_env=_runtime_env(archive, [*pip, *bundle.requirements()]),
            )
        except (RuntimeError, requests.RequestException) as error:
            raise UserError(f"The cluster at {address} did not take the job: {error}") from error

    print(f"Job:       {job_id}\nDashboard: {address}/#/jobs/{job_id}\nResults:   {out}", flush=True)
    if detach:
        print(_controls(address, job_id))
        return 0
    return follow(client, job_id)


def connect(address: str) -> JobSubmissionClient:
    needs_token = _authentication_mode(address) == "token"
    # Ray's client lets this variable, or else RAY_ADDRESS, overrule the address that it is given.
    os.environ["RAY_API_SERVER_ADDRESS"] = address
    for name in ("ray.dashboard.modules.dashboard_sdk", "ray.dashboard.modules.job.sdk"):
        logging.getLogger(name).setLevel(logging.WARNING)
    try:
        client = JobSubmissionClient(address)
    except AuthenticationError as error:
        raise UserError(
            f"The cluster at {address} needs its token, and yours is missing or wrong. Set RAY_AUTH_TOKEN to "
            "what `ray get-auth-token` prints on the head node, or save that in ~/.ray/auth_token."
            if needs_token
            else f"The cluster at {address} has authentication off. Set RAY_AUTH_MODE=disabled to use it."
        ) from error
    if client._server_ray_version != ray.__version__:
        raise UserError(
            f"The cluster at {address} runs Ray {client._server_ray_version}, and rllib-ext needs "
            f"{ray.__version__}. Start its nodes from the image in docker/, or install rllib-ext on them."
        )
    return client


def follow(client: JobSubmissionClient, job_id: str) -> int:
    """Prints a job's log until it ends, and returns the exit code that its status deserves."""

    async def print_log() -> None:
        async for text in client.tail_job_logs(job_id):
            print(text, end="", flush=True)

    controls = _controls(client.get_address(), job_id)
    try:
        asyncio.run(print_log())
        job = client.get_job_info(job_id)
    except KeyboardInterrupt:
        print(f"\nThe job goes on.\n{controls}", file=sys.stderr)
        return 130
    except (RuntimeError, OSError, aiohttp.ClientError):
        job = None
    if job is None or not job.status.is_terminal():
        print(f"Lost the connection. The job goes on if the cluster does.\n{controls}", file=sys.stderr)
        return 1
    if job.status == JobStatus.SUCCEEDED:
        print(f"Job {job_id} SUCCEEDED")
        return 0
    # Where the command ran, Ray's message only repeats the end of the log.
    reason = job.message if job.driver_exit_code is None else f"exit code {job.driver_exit_code}"
    reason = TRACEBACK.sub("", reason or "")
    print(f"Job {job_id} {job.status.value}: {reason}", file=sys.stderr)
    return 1


def _authentication_mode(address: str) -> str:
    """Asks without the token, so that a mistyped address never sees it."""
    fix = "--address takes the URL of the cluster's dashboard, such as http://127.0.0.1:8265"
    try:
        response = requests.get(f"{address}/api/authentication_mode", timeout=CONNECT_SECONDS)
        return str(response.json()["authentication_mode"])
    except requests.exceptions.SSLError as error:
        raise UserError(f"Cannot set up TLS with {address}: {error}") from error
    except (requests.ConnectionError, requests.Timeout) as error:
        raise UserError(f"No Ray dashboard answers at {address}. {fix}; is its port forwarded?") from error
    except (requests.RequestException, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{address} is not a Ray {ray.__version__} dashboard. {fix}.") from error


def _runtime_env(archive: Path, requirements: list[str]) -> dict[str, Any]:
    env = {"working_dir": str(archive), "env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)}}
    return env | {"pip": requirements} if requirements else env


def _controls(address: str, job_id: str) -> str:
    return (
        f"Follow:    ray job logs --address {address} --follow {job_id}\n"
        f"Stop:      ray job stop --address {address} {job_id}"
    )
