"""A `concurrent.futures.Executor` whose workers run on the cluster. See docs/guides/executor.md."""

import atexit
import concurrent.futures
import math
import operator
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Literal, ParamSpec, TypeVar

from fairgrant.api.limits import MIB
from fairgrant.api.units import parse_duration
from fairgrant.client.client import Client
from fairgrant.client.errors import FairgrantError, Refused
from fairgrant.client.executor import launch, pickling, wire
from fairgrant.client.executor.dispatcher import Dispatcher
from fairgrant.client.executor.pool import Pool
from fairgrant.client.executor.scaling import STAGE, Scaler, WorkerSpec
from fairgrant.client.job import Job
from fairgrant.client.transport import logger

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

MOST_WORKERS = 10_000
_DEFAULT_WORKERS = 1000
# Past this, calls wait unpickled, so that a long map over one large argument does not copy it for each.
_PICKLED_BYTES = 256 * MIB
# If the server cannot be told by then, the heartbeat timeout ends the job.
_ABORT_SECONDS = 10.0


class Executor(concurrent.futures.Executor):
    """Runs calls in warm Python processes, each under a grant of `resources`.

    Workers come with demand, up to `max_workers`, and leave after `idle_timeout` without a call. A busy one
    gives its grant back after `yield_after` if other jobs wait. A call whose worker is preempted or lost runs
    again, unless `rerun` is false. With `ship`, `cwd` is sent along and each worker runs in a copy of it.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        name: str = "executor",
        queue: str | None = None,
        priority: int = 0,
        resources: Mapping[str, float | str] | None = None,
        require: Mapping[str, str] | None = None,
        exclude: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        inherit_env: bool | None = None,
        cwd: str | os.PathLike[str] = os.curdir,
        ship: bool = False,
        python: str | os.PathLike[str] | None = None,
        grace: float | str = 10.0,
        rerun: bool = True,
        idle_timeout: float | str = 10.0,
        yield_after: float | str = 30.0,
        heartbeat_timeout: float | str = 30.0,
        client: Client | None = None,
    ) -> None:
        max_workers = _DEFAULT_WORKERS if max_workers is None else operator.index(max_workers)
        if not 1 <= max_workers <= MOST_WORKERS:
            raise ValueError(f"max_workers must be from 1 to {MOST_WORKERS:,}")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        cwd = os.path.abspath(os.path.expanduser(cwd))
        variables = {**(env or {}), **launch.ENVIRONMENT}
        spec = WorkerSpec(
            python=os.path.expanduser(python or sys.executable),
            slot={"resources": resources, "require": require or {}, "exclude": exclude},
            run={"env": variables, "cwd": None if ship else cwd, "grace": _seconds("grace", grace)},
            idle_timeout=_seconds("idle_timeout", idle_timeout),
            yield_after=_seconds("yield_after", yield_after),
            # A shipped worker's files are sent back after it exits, unless it is stopped.
            exit_seconds=math.inf if ship else wire.EXIT_SECONDS,
        )
        pool = Pool(max_workers, rerun, launch.setup(cwd, initializer, initargs if initializer else ()))
        fields: dict[str, Any] = {"queue": queue, "priority": priority, "inherit_env": inherit_env}
        fields |= {"name": name, "heartbeat_timeout": heartbeat_timeout}
        self._max_workers = max_workers  # Dask and others size their work by this attribute.
        self._run = _Run(pool, client, spec, fields, cwd if ship else None)
        weakref.finalize(self, pool.close).atexit = False

    def __repr__(self) -> str:
        return f"<Executor of job {self.job.id}>"

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> Literal[False]:
        if kind and issubclass(kind, KeyboardInterrupt):
            self._run.abort()
        else:
            self.shutdown()
        return False

    @property
    def job(self) -> Job:
        """The job whose tasks are the workers."""
        return self._run.driver.job

    def submit(
        self, fn: Callable[Arguments, Value], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> concurrent.futures.Future[Value]:
        """Have a worker call `fn`, and return the call's future."""
        if os.getpid() != self._run.pid:
            raise RuntimeError("an Executor does not survive a fork; make another in this process")
        pool = self._run.pool
        may_pickle = pool.pickled_bytes < _PICKLED_BYTES
        return pool.submit((fn, pickling.freeze(args, kwargs) if may_pickle else (args, kwargs)))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. The job ends once those that are not cancelled have finished."""
        self._run.pool.close(cancel_futures)
        if wait:
            self._run.wait()


class _Run:
    """The job and the threads. They finish their calls even if the Executor itself is dropped."""

    def __init__(
        self, pool: Pool, client: Client | None, spec: WorkerSpec, fields: dict[str, Any], shipped: str | None
    ) -> None:
        self.pool = pool
        self.pid = os.getpid()
        with ExitStack() as stack:
            client = client or stack.enter_context(Client())
            if shipped:
                fields = {**fields, "ship": client.ship(shipped)}
            with ExitStack() as on_error:
                self.driver = on_error.enter_context(client.driver(**fields))
                # So that the server refuses a bad request here, and not at some later call.
                trial = self.driver.request(type=STAGE, **spec.slot)
                self.driver.flush()
                self.driver.release(trial)
                on_error.pop_all()
            self._owned = stack.pop_all()
        self._ended = threading.Event()
        self._dispatcher = Dispatcher(pool, client._transport, self.driver.job.id)
        self._scaler = Scaler(pool, client, self.driver, spec)
        self._delivery = self._start(self._dispatcher.deliver)
        for work in (
            self._dispatcher.send,
            self._dispatcher.receive,
            self._scaler.listen,
            self._run_and_close,
        ):
            self._start(work)
        atexit.register(self._at_exit)

    def wait(self) -> None:
        if os.getpid() != self.pid or threading.current_thread() is self._delivery:
            return
        try:
            self._ended.wait()
        except KeyboardInterrupt:
            self.abort()
            raise

    def abort(self) -> None:
        """Stop the workers in the middle of their calls, as Ctrl-C does to a local pool's."""
        self.pool.fail(FairgrantError("the Executor was interrupted", "interrupted"))
        self.pool.close()
        self._ended.wait(_ABORT_SECONDS)

    def _start(self, work: Callable[[], None]) -> threading.Thread:
        name = f"fairgrant-executor-{self.driver.job.id}-{work.__name__.strip('_')}"
        thread = threading.Thread(target=self._guard, args=[work], name=name, daemon=True)
        thread.start()
        return thread

    def _guard(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException as error:
            self.pool.fail(self._explain(error))

    def _explain(self, error: BaseException) -> BaseException:
        if isinstance(error, Refused) and error.code == "driver_ended":
            why = "was cancelled, or this program was silent for its heartbeat_timeout"
            return FairgrantError(f"job {self.driver.job.id} {why}; make a new Executor", error.code)
        if isinstance(error, FairgrantError):
            return error
        wrapped = FairgrantError(f"a thread of the Executor failed: {error!r}", "internal")
        wrapped.__cause__ = error
        return wrapped

    def _run_and_close(self) -> None:
        self._guard(self._scaler.run)
        failure = self.pool.failure
        try:
            if failure is None:
                self.driver.close()
            else:
                is_interrupted = isinstance(failure, FairgrantError) and failure.code == "interrupted"
                self.driver.close("cancelled" if is_interrupted else "failed", wait=False)
        except FairgrantError as error:
            logger.warning("Job %d will end at its heartbeat timeout, since %s", self.driver.job.id, error)
        finally:
            self._dispatcher.stop()
            self._delivery.join()
            self._owned.close()
            atexit.unregister(self._at_exit)
            self._ended.set()

    def _at_exit(self) -> None:
        if os.getpid() != self.pid:
            return
        if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            self.abort()
        else:
            self.pool.close()
            self.wait()


def _seconds(option: str, value: float | str) -> float:
    try:
        return math.inf if value == math.inf else parse_duration(value)
    except ValueError as error:
        raise ValueError(f"{option}: {error}") from None
