"""Each of Snakemake's jobs is a job of one task, and one request asks after them all."""

from __future__ import annotations

import asyncio
import os
import shlex
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

import fairgrant
from fairgrant import FairgrantError, Unavailable
from fairgrant.client.submitter import capture
from snakemake_executor_plugin_fairgrant import _rules

if TYPE_CHECKING:
    from fairgrant.api.views import Stream

# Every user may list commands, and this one holds `--config`. Only its owner may read a job's environment.
_VARIABLE = "FAIRGRANT_SNAKEMAKE"
_COMMAND = ["sh", "-c", f'eval "${_VARIABLE}"']
# On the node, `ps` would show it too. So a shell function stands for Python, and pipes in the arguments.
_PYTHON = "python_with_private_arguments"
_MAIN = (
    "import os, runpy, sys; sys.argv[1:] = map(os.fsdecode, sys.stdin.buffer.read().split(b'\\0')[2:-1]); "
    "runpy.run_module('snakemake', run_name='__main__', alter_sys=True)"
)
_SHORTEST_SECONDS = 0.5
_SECONDS_PER_JOB = 0.005
_NOTICE_SECONDS = 20.0
_OUTAGE_SECONDS = 3600.0
_CANCEL_SECONDS = 30.0
_IDS_AT_ONCE = 10_000
_LOG_BYTES = 16_384
_LOG_LINES = 40


class Executor(RemoteExecutor):  # type: ignore[misc]
    def __init__(self, workflow: Any, logger: Any) -> None:
        # Before the base class starts the thread that checks on jobs.
        if workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError("the fairgrant executor does not support --immediate-submit; leave it out")
        if not workflow.storage_settings.assume_common_workdir:
            raise WorkflowError("the fairgrant executor needs the working folder on a shared file system")
        try:
            self._client = fairgrant.Client()
            self._client.me()
        except FairgrantError as error:
            raise WorkflowError(f"Fairgrant: {error.detail}") from None
        self._live: set[int] = set()
        self._over = threading.Event()
        self._changed_at = time.monotonic()
        self._away_since: float | None = None
        self._has_told = False
        super().__init__(workflow, logger)

    def additional_general_args(self) -> str:
        """`--directory` overrides a `workdir:` in the Snakefile, and Snakemake does not pass it on."""
        return f"--directory {shlex.quote(os.getcwd())}" if self.workflow.overwrite_workdir else ""

    def get_python_executable(self) -> str:
        return _PYTHON

    def format_job_exec(self, job: Any) -> str:
        python = shlex.join([super().get_python_executable(), "-c", _MAIN])
        return f"""{_PYTHON}() {{ printf '%s\\0' "$@" | {python}; }}; {super().format_job_exec(job)}"""

    def run_job(self, job: Any) -> None:
        # Not as `env`, where secrets would be shown and braces would be placeholders.
        submitter = capture(inherit=True, named=self.envvars())
        submitter["env"][_VARIABLE] = self.format_job_exec(job)
        try:
            fields = _rules.fields_of(job, self.executor_settings.queue)
            submitted = self._submit(submitter=submitter, cwd=self.workflow.workdir_init, **fields)
        except (FairgrantError, ValueError) as error:
            self.report_job_error(SubmittedJobInfo(job), msg=f"Fairgrant cannot run it: {error}. ")
            return
        self._live.add(submitted.id)
        self._changed_at = time.monotonic()
        self.logger.info(f"Job {job.jobid} is Fairgrant's job {submitted.id}.")
        self.report_job_submission(SubmittedJobInfo(job, external_jobid=str(submitted.id)))

    def _submit(self, **fields: Any) -> fairgrant.Job:
        key, began = os.urandom(16).hex(), time.monotonic()
        while True:
            try:
                return self._client.submit(_COMMAND, idempotency_key=key, **fields)
            except Unavailable as error:
                if time.monotonic() - began > _OUTAGE_SECONDS:
                    raise
                self._note_outage(error)
            except KeyboardInterrupt:
                # The job may exist by now, and then it must be cancelled with the rest.
                with suppress(FairgrantError):
                    self._live.add(self._client.submit(_COMMAND, idempotency_key=key, **fields).id)
                raise

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        try:
            found = {job.id: job for job in self._client.jobs(id=[_id(each) for each in active_jobs])}
        except Unavailable as error:
            self._note_outage(error)
            for each in active_jobs:
                yield each
            return
        self._away_since = None
        for each in active_jobs:
            job = found.get(_id(each))
            if job and not job.ended:
                yield each
                continue
            self._live.discard(_id(each))
            self._changed_at, self._has_told = time.monotonic(), False
            if job and job.state == "succeeded":
                self.report_job_success(each)
            elif not self._over.is_set():
                self.report_job_error(each, msg="\n".join([*self._account(each, job), ""]))
        self._explain_wait(list(found.values()))

    def _note_outage(self, error: Unavailable) -> None:
        if self._away_since is None:
            self._away_since = time.monotonic()
            self.logger.warning(f"Fairgrant: {error.detail}. Still trying.")
        elif time.monotonic() - self._away_since > _OUTAGE_SECONDS:
            raise error

    def _explain_wait(self, jobs: list[fairgrant.Job]) -> None:
        """Once for each standstill."""
        is_still = time.monotonic() - self._changed_at > _NOTICE_SECONDS
        if jobs and is_still and not self._has_told and all(job.state == "waiting" for job in jobs):
            self._has_told = True
            with suppress(FairgrantError):
                reasons = " ".join(reason["message"] for reason in jobs[-1].why()["reasons"])
                self.logger.warning(f"Fairgrant's job {jobs[-1].id} is waiting. {reasons}")

    def _account(self, submitted: Any, job: fairgrant.Job | None) -> Iterator[str]:
        """Why it failed, and the ends of its logs."""
        if job is None:
            yield f"Fairgrant's job {_id(submitted)} has been removed."
            return
        yield f"Fairgrant's job {job.id} {'was cancelled' if job.state == 'cancelled' else 'failed'}."
        streams: tuple[Stream, ...] = ("stdout", "stderr")
        with suppress(FairgrantError):
            for attempt in job.attempts()[-1:]:
                cause = attempt["message"] or (attempt["reason"] or attempt["state"]).replace("_", " ")
                if attempt["reason"] == "exit_code":
                    cause = f"exit code {attempt['exit_code']}"
                yield f"On {attempt['node']}: {cause}. `fairgrant logs {job.id}` prints all of its output."
                for stream in streams:
                    yield from _excerpt(f"its {stream}", job.logs(stream=stream, tail_bytes=_LOG_BYTES))
        # With that option, Snakemake prints them itself.
        for path in () if self.workflow.output_settings.show_failed_logs else submitted.job.log:
            with suppress(OSError), open(path, "rb") as file:
                file.seek(max(os.path.getsize(path) - _LOG_BYTES, 0))
                yield from _excerpt(path, file.read(_LOG_BYTES))

    async def sleep(self) -> None:
        """Briefly after a change, and for longer the more jobs there are and the longer nothing happens."""
        quiet = (time.monotonic() - self._changed_at) / 10
        seconds = max(_SHORTEST_SECONDS, len(self._live) * _SECONDS_PER_JOB, quiet)
        longest = self.workflow.remote_execution_settings.seconds_between_status_checks
        deadline = time.monotonic() + min(seconds, max(longest, _SHORTEST_SECONDS))
        while time.monotonic() < deadline and not self._over.is_set():
            await asyncio.sleep(0.05)

    def cancel_jobs(self, active_jobs: list[Any]) -> None:
        """By our own list, since the base class's is empty during a check."""
        self._over.set()
        ids, deadline = sorted(self._live), time.monotonic() + _CANCEL_SECONDS
        try:
            for start in range(0, len(ids), _IDS_AT_ONCE):
                self._client.cancel_jobs(id=ids[start : start + _IDS_AT_ONCE])
            # Snakemake goes on to remove their outputs, which a live process could write again.
            while time.monotonic() < deadline and self._client.jobs(id=ids, state=["waiting", "running"]):
                time.sleep(_SHORTEST_SECONDS / 2)
        except FairgrantError as error:
            remedy = f"fairgrant cancel {' '.join(map(str, ids))}"
            self.logger.error(f"Fairgrant: {error.detail}. To stop the jobs: {remedy}")

    def shutdown(self) -> None:
        self._over.set()
        super().shutdown()


def _id(submitted: Any) -> int:
    return int(submitted.external_jobid)


def _excerpt(title: str, content: bytes) -> Iterator[str]:
    if lines := content.decode(errors="replace").strip().splitlines():
        yield f"The end of {title}:"
        yield from (f"  | {line}" for line in lines[-_LOG_LINES:])
