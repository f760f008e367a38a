"""`submit`, and the commands that look after a submitted job."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pipeline.cli.console import AsJson, say, show, show_json, show_table
from pipeline.cli.exits import command
from pipeline.cli.flags import with_quantize_flags
from pipeline.cli.jobs import carry_out, job_of, withdraw_verdict
from pipeline.cli.progress import PROGRESS_PREFIX, STATE_PREFIX
from pipeline.cli.quantize import carry_out_quantization
from pipeline.errors import JobRefused
from pipeline.execution.ray_setup import Installer
from pipeline.job.file import as_quantization, asks_to_quantize
from pipeline.job.quantize_options import QUANTIZING, QuantizeOptions
from pipeline.job.spec import Job
from pipeline.redaction import without_secrets
from pipeline.submission import pieces

if TYPE_CHECKING:
    from pipeline.submission.client import JobServer, Submission

Address = Annotated[
    str | None,
    typer.Option(metavar="URL", help="The cluster's dashboard; by default RAY_API_SERVER_ADDRESS.", show_default=False),
]
JobId = Annotated[str, typer.Argument(metavar="ID", help="What `submit` printed.")]


@with_quantize_flags
def submit(
    sources: Annotated[list[str], typer.Argument(metavar="JOB.toml|MODEL...")],
    *,
    keys: dict[str, Any],
    wait: Annotated[bool, typer.Option("--wait", help="Follow the log, and exit with the job's status.")] = False,
    install: Annotated[
        Installer | None, typer.Option(help="Install circleval's dependencies on the cluster with this.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Hand a job to the Ray cluster whose dashboard is at --address, and print its id.

    With -o and --scheme, it is a job for `quantize`.
    """
    from pipeline.submission.bundle import pack

    is_file = len(sources) == 1 and sources[0].lower().endswith(".toml")
    given = sources[0] if is_file else {"models": sources}
    quantizing = None
    if asks_to_quantize(given, keys):
        withdraw_verdict(given, keys)
        job, quantizing, has_data = as_quantization(given, keys)
        if not has_data:
            raise JobRefused("without --data, a cluster has nothing to do for `quantize`; run it here")
    else:
        job = job_of(sources, keys)
    server = _server(job.address)
    with tempfile.TemporaryDirectory() as folder:
        job_id = server.submit(
            pack(job, Path(__file__).with_name("start.py"), Path(folder), install, quantizing), without_secrets(job.out)
        )
    if not as_json:
        show(job_id)
    if wait:
        _follow(server, job_id, say)
    state = server.submission(job_id)
    if as_json:
        show_json(state._asdict())
    if wait:
        _explain_end(state)
        raise SystemExit(state.exit_status)


def status(job_id: JobId, address: Address = None, as_json: AsJson = False) -> None:
    """Show a submitted job's state, its progress, and the metrics so far."""
    server = _server(address)
    state, lines = server.submission(job_id), server.log(job_id).split("\n")[:-1]  # the last may be half written

    def last(prefix: str) -> str | None:
        return next((line.removeprefix(prefix) for line in reversed(lines) if line.startswith(prefix)), None)

    facts = state._asdict() | {"progress": last(PROGRESS_PREFIX), "error": state.error or last("error: ")}
    standing = json.loads(last(STATE_PREFIX) or "{}")
    if as_json:
        show_json(facts | standing)
        return
    show(*(f"{key.replace('_', ' ')}: {value}" for key, value in facts.items() if value is not None))
    for estimate in standing.get("so_far", []):
        show(f"so far: {estimate['model']}: {estimate['text']}")


def logs(
    job_id: JobId,
    address: Address = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job ends.")] = False,
) -> None:
    """Print a submitted job's log."""
    server = _server(address)
    if follow:
        _follow(server, job_id, show)
    else:
        show(*_for_people(server.log(job_id).splitlines()))


def stop(job_id: JobId, address: Address = None) -> None:
    """Stop a submitted job. Submitting it again resumes it."""
    show(f"{job_id}: {_server(address).stop(job_id).status}")


def list_jobs(address: Address = None, as_json: AsJson = False) -> None:
    """List the circleval jobs that a cluster knows."""
    states = _server(address).submissions()
    if as_json:
        show_json([state._asdict() for state in states])
    else:
        show_table(["id", "status", "started", "out"], [[s.id, s.status, s.started or "", s.out] for s in states])


@command
def run_submitted(job_file: str) -> None:
    """The other end of `submit`, on the cluster."""
    path = Path(job_file).absolute()
    # Where nodes share a disk, Ray deletes and unpacks this folder again once the job has joined the cluster.
    os.chdir(path.anchor)
    with tempfile.TemporaryDirectory(prefix="circleval-") as folder:
        shutil.copytree(path.parent, folder, dirs_exist_ok=True)
        pieces.join(Path(folder))
        keys = json.loads(path.read_text())
        quantizing = keys.pop(QUANTIZING, None)
        job = Job.model_validate(keys).anchored(Path(folder))
        if quantizing:
            carry_out_quantization(
                job, QuantizeOptions.model_validate(quantizing).with_located_paths(Path(folder)), True
            )
        else:
            carry_out(job)


def _server(address: str | None) -> "JobServer":
    from pipeline.submission.client import JobServer

    return JobServer(address)


def _for_people(lines: Iterable[str]) -> Iterator[str]:
    return (line for line in lines if not line.startswith(STATE_PREFIX))


def _follow(server: "JobServer", job_id: str, write: Callable[[str], None]) -> None:
    try:
        for line in _for_people(server.follow(job_id)):
            write(line)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"the job goes on; `circleval stop {job_id} --address {server.address}` stops it")
        raise


def _explain_end(state: "Submission") -> None:
    if state.error:
        say(f"error: the cluster could not run the job: {state.error.strip()}")
    elif state.status == "stopped":
        say("the job was stopped; submit it again to resume")
