import os
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import BrokenExecutor
from pathlib import Path

import pytest

from fairgrant import Refused, WorkerLost
from fairgrant.client.transport import Transport
from tests.harness import wait_until

SEARCH = """
import os
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from joblib import parallel_config
import fairgrant

X, y = load_digits(return_X_y=True)
scoring = {"accuracy": "accuracy", "remote": lambda *_: "FAIRGRANT_JOB" in os.environ}
grid = {"C": [0.1, 1, 10], "gamma": [1e-4, 1e-3]}

def search():
    return GridSearchCV(SVC(), grid, cv=3, scoring=scoring, refit="accuracy").fit(X[:600], y[:600])

here = search()
with parallel_config(backend="fairgrant", name="search"):
    there = search()
for split in range(3):
    key = f"split{split}_test_accuracy"
    assert list(here.cv_results_[key]) == list(there.cv_results_[key])
assert len(set(here.cv_results_["mean_test_accuracy"])) > 3
assert here.best_params_ == there.best_params_
assert set(here.cv_results_["mean_test_remote"]) == {0} and set(there.cv_results_["mean_test_remote"]) == {1}
"""


@pytest.fixture
def joblib(live):
    """The library, with the backend in force."""
    import joblib

    with joblib.parallel_config(backend="fairgrant", client=live.client):
        yield joblib


@pytest.fixture
def each(joblib):
    def run(function, values, **options):
        return joblib.Parallel(**options)(map(joblib.delayed(function), values))

    return run


def job_of(_):
    return int(os.environ["FAIRGRANT_JOB"])


def test_a_grid_search_gives_the_scores_of_a_local_run(live):
    subprocess.run([sys.executable, "-c", SEARCH], env=live.env(), cwd=live.work, check=True)
    assert [job["state"] for job in live.items("/jobs", search="search")] == ["succeeded"]


def test_fairgrant_may_be_imported_first_and_loads_nothing_for_it(live):
    program = (
        "import sys, fairgrant; assert not {'joblib', 'httpx'} & set(sys.modules); import inspect, joblib; "
        "assert inspect.getsource(joblib.parallel); joblib.parallel_config(backend='fairgrant')"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_small_calls_come_back_in_order_and_later_ones_find_the_workers_warm(joblib, each):
    assert joblib.effective_n_jobs(-1) == 2
    assert each(lambda number: number * number, range(2000)) == [number * number for number in range(2000)]
    assert len({*each(job_of, range(4)), *each(job_of, range(4), n_jobs=-1)}) == 1
    assert each(lambda _: os.getpid(), [0], n_jobs=1) == [os.getpid()]


def test_generators_yield_early_and_may_overlap(each, tmp_path):
    def last_waits(number):
        while number and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return number

    results = each(last_waits, range(2), return_as="generator")
    assert next(results) == 0
    other = each(abs, [-1, -2], return_as="generator_unordered")
    (tmp_path / "go").touch()
    assert list(results) == [1]
    assert sorted(other) == [1, 2]


def test_an_error_arrives_with_its_traceback_and_stops_the_other_calls(live, joblib, tmp_path):
    def fail_or_hang(fails):
        if not fails:
            (tmp_path / "pid").write_text(f"{os.getpid()} {job_of(0)}")
            time.sleep(600)
        while not (tmp_path / "pid").exists():
            time.sleep(0.01)
        raise KeyError("missing")

    with joblib.Parallel() as parallel:
        with pytest.raises(KeyError, match="missing") as caught:
            parallel(map(joblib.delayed(fail_or_hang), [False, True]))
        assert "in fail_or_hang" in "".join(traceback.format_exception(caught.value))
        pid, job = (tmp_path / "pid").read_text().split()
        assert live.wait(job)["state"] == "cancelled"
        assert not Path(f"/proc/{pid}").exists()
        assert parallel(map(joblib.delayed(abs), [-1, -2])) == [1, 2]


def test_a_timeout_a_crash_and_an_unpicklable_call_each_raise(joblib, each):
    with pytest.raises(TypeError, match="pickle"):
        each(id, [threading.Lock()])
    with pytest.raises(WorkerLost):
        each(os._exit, [3])
    with pytest.raises(joblib.parallel.TimeoutError):
        each(time.sleep, [600], timeout=0.2)


def test_cancelling_the_job_ends_the_call_and_the_next_starts_afresh(live, each):
    results = each(lambda number: time.sleep(0.01) or job_of(0), range(10**6), return_as="generator")
    job = next(results)
    live.act(job, "cancel")
    with pytest.raises(BrokenExecutor, match="cancelled"):
        list(results)
    assert each(job_of, [0]) != [job]


def test_large_arrays_do_not_travel_with_every_call_and_changes_are_seen(each, monkeypatch):
    import numpy

    sent, send = [], Transport.send

    def counting(self, method, path, body=None, **options):
        sent.append(len(body) if isinstance(body, bytes) else 0)
        return send(self, method, path, body, **options)

    monkeypatch.setattr(Transport, "send", counting)
    data = numpy.ones((500, 500), order="F")
    assert each(numpy.sum, [data] * 60, batch_size=1) == [data.size] * 60
    assert data.nbytes < sum(sent) < 10 * data.nbytes
    data[0, 0] = 0
    assert each(numpy.sum, [data] * 4) == [data.size - 1] * 4

    def spoil(array):
        array += 1
        return array.sum()

    assert each(spoil, [data] * 6, mmap_mode="c", batch_size=1) == [2 * data.size - 1] * 6
    with pytest.raises(ValueError, match="read-only"):
        each(spoil, [data])


@pytest.mark.parametrize(
    ("size", "options"), [(4, {}), (200_000, {"mmap_mode": "r+"}), (200_000, {"max_nbytes": None})]
)
def test_a_memmap_can_be_read_and_a_write_that_would_vanish_is_refused(each, tmp_path, size, options):
    import numpy

    def fill(array):
        array[0] = 7
        return array[0]

    mapped = numpy.memmap(tmp_path / "results", dtype=float, shape=size, mode="w+")
    mapped[:] = 1
    assert each(numpy.sum, [mapped, mapped[::2]], **options) == [size, size / 2]
    for array in (mapped, numpy.asarray(mapped)[1:]):
        with pytest.raises(ValueError, match=r"np\.memmap is read-only on the fairgrant backend"):
            each(fill, [array], **options)
    private = numpy.memmap(tmp_path / "results", dtype=float, mode="c")
    assert each(fill, [mapped.copy(), private], **options) == [7, 7]


def test_options_reach_the_job_and_nested_calls_keep_to_its_cpus(live, joblib):
    def look(_):
        inner = joblib.Parallel(n_jobs=-1)(joblib.delayed(os.getpid)() for _ in range(4))
        return job_of(0), joblib.effective_n_jobs(-1), set(inner) == {os.getpid()}

    options = {"queue": "ml", "resources": {"gpu": 1}, "labels": {"site": "lab"}, "idle_timeout": 0.2}
    with joblib.parallel_config(backend="fairgrant", client=live.client, **options):
        ((job, threads, stays),) = joblib.Parallel()([joblib.delayed(look)(0)])
    assert (threads, stays) == (1, True)
    ended = live.wait(job)
    assert (ended["state"], ended["queue"]) == ("succeeded", "root.ml")
    assert ended["stages"][0]["resources"] == {"cpu": 1, "gpu": 1}


def test_labels_choose_the_nodes(live, each):
    results = each(abs, [1], labels={"site": "mars"}, name="far", return_as="generator")
    (job,) = live.client.jobs(search="far")
    wait_until(lambda: "no_matching_label" in [reason["code"] for reason in job.why()["reasons"]], "a reason")
    job.cancel()
    with pytest.raises(BrokenExecutor):
        next(results)


def test_a_wrong_option_is_named(joblib, each):
    with pytest.raises(TypeError, match="no option 'qeueu'"):
        joblib.parallel_config(backend="fairgrant", qeueu="ml")
    with pytest.raises(Refused, match="nowhere"):
        each(abs, [1], queue="nowhere")
