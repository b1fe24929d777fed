"""Shipped jobs on nodes that cannot see the submitter's folder."""

import os
import random
import sys

import httpx
import pytest

from fairgrant import Executor, Refused
from fairgrant.api import limits
from tests.dashboard.visitor import Visitor
from tests.features.shipping.folders import Link, digest, read, succeeds
from tests.harness import wait_until

MAIN = """\
import sys
from model import scale
open(sys.argv[2], "w").write(str(scale(int(open(sys.argv[1]).read()))))
"""


def test_a_python_project_runs_where_its_folder_is_unseen_and_only_changes_are_sent_again(apart, project):
    model = {"model/__init__.py": "from .core import scale", "model/core.py": "scale = lambda n: n * 10"}
    weights = random.Random(1).randbytes(2 * limits.BATCH_BYTES + 5)
    folder = project({"main.py": MAIN, **model, "in/a.txt": "1", "in/b.txt": "2", "weights": weights})
    assert apart.client.submit(["true"], cwd=folder).wait(60).attempts()[0]["reason"] == "bad_cwd"

    def run():
        options = ["--ship", "--each", "in/*", "--output", "out/{stem}.txt"]
        done = apart.cli("run", *options, "--", sys.executable, "main.py", "{item}", "{output}", cwd=folder)
        return done.stderr, apart.client.jobs(limit=1)[0].id

    said, job = run()
    assert "Shipped 6 files of 16" in said
    assert f"`fairgrant fetch {job}`" in said
    assert not (folder / "out").exists()
    assert apart.cli("fetch", job, cwd=folder).stdout == "out/a.txt\nout/b.txt\n"
    assert read(folder / "out") == {"a.txt": "10", "b.txt": "20"}

    (folder / ".gitignore").write_text("out\n.gitignore")
    (folder / "model/core.py").write_text(changed := "scale = lambda n: n * 100")
    said, job = run()
    assert f"; {len(changed)} B was new" in said
    refusal = apart.cli("fetch", job, cwd=folder, check=False)
    assert refusal.returncode == 1
    assert "a.txt and 1 more differ" in refusal.stderr
    assert read(folder / "out") == {"a.txt": "10", "b.txt": "20"}
    apart.cli("fetch", job, "--overwrite", cwd=folder)
    assert read(folder / "out") == {"a.txt": "100", "b.txt": "200"}
    assert apart.workspaces() == []


def test_a_second_submit_puts_only_the_changed_file_on_the_wire(apart, project, monkeypatch):
    folder = project({f"f{n}": os.urandom(1000) for n in range(300)})
    requests = []
    send = httpx.HTTPTransport.handle_request
    monkeypatch.setattr(
        httpx.HTTPTransport, "handle_request", lambda *it: requests.append(it[1]) or send(*it)
    )

    def sent():
        requests.clear()
        apart.client.ship(folder)
        return [request.content for request in requests if request.content]

    assert len(sent()) == 2  # the list, and every file at once
    assert sent() == []
    (folder / "f7").write_text("seven")
    assert sent()[1:] == [f"{digest('seven')} 0 5\nseven".encode()]


def test_modes_empty_folders_and_links_survive_both_ways(apart, project):
    files = {"run.sh": '#!/bin/sh\ncp -a kit "$1"', "kit/empty": None, "kit/tool": "x", "kit/é $x": "x"}
    folder = project({**files, "kit/none": "", "kit/up": Link("../run.sh"), ".git/config": "secret"})
    (folder / "kit/whole").symlink_to(folder / "kit/tool")
    for name in ("run.sh", "kit/tool"):
        (folder / name).chmod(0o755)
    job = succeeds(apart.ship(folder, '[ ! -e .git ] && ./run.sh "$0"', "{output}", output="copy"))
    job.fetch(folder)
    assert read(folder / "copy") == read(folder / "kit") | {"whole": Link("tool")}
    assert [os.access(folder / "copy" / name, os.X_OK) for name in ("tool", "é $x")] == [True, False]


def test_no_attempt_sees_what_another_did_to_its_workspace(apart, project):
    script = "cat a; ls; echo spoilt >> a; touch b; mkdir c; touch c/d; chmod 500 c"
    job = succeeds(apart.ship(project({"a": "clean\n"}), script, count=40, max_running=1))
    assert {job.logs(task) for task in range(40)} == {b"clean\na\n"}
    assert apart.workspaces() == []


def test_a_later_stage_finds_the_outputs_of_those_that_it_waited_for(apart, project):
    def stage(name, script, output, *after, **fields):
        command = ["sh", "-c", script, "{output}"]
        return {"name": name, "command": command, "output": output, "after": after, **fields}

    folder = project({"parts/stale": "old", "sub/keep": "kept"})
    stages = [
        stage("last", 'cat sub/joined parts/* sub/keep > "$0"', "all", "join"),
        stage("join", 'cat ../each/* > "$0"', "joined", "split", "redo", cwd=folder / "sub"),
        stage("split", 'printf {index} > "$0"', "each/{index}", count=3),
        stage("redo", 'mkdir "$0"; printf new > "$0/fresh"', "parts"),
    ]
    job = succeeds(apart.client.submit(stages=stages, cwd=folder, ship=True))
    assert job.fetch(folder, stage="last")[0]["bytes"] == 10
    assert (folder / "all").read_text() == "012newkept"
    assert [output["stage"] for output in job.outputs()][-2:] == ["join", "last"]
    again = succeeds(apart.client.submit(**job.spec()))
    assert again.outputs() == job.outputs()


@pytest.mark.parametrize(
    ("first", "fields"),
    [("exit 1", {"retries": 1}), ("sleep 600", {"speculate": {"after": 0.1, "min_age": 0}})],
    ids=["retry", "copy"],
)
def test_only_the_winning_attempt_has_an_output(apart, project, first, fields):
    script = f'printf "try $FAIRGRANT_ATTEMPT" > "$0"; [ $FAIRGRANT_ATTEMPT != 1 ] || {first}'
    job = succeeds(apart.ship(folder := project(), script, "{output}", output="x", **fields))
    assert [output["attempt"] for output in job.fetch(folder)] == [2]
    assert read(folder) == {"x": "try 2"}
    assert digest("try 1") not in apart.stored()
    assert apart.workspaces() == []


def test_a_gang_publishes_together_or_not_at_all(apart, project):
    script = 'printf "$(cat a) $FAIRGRANT_ATTEMPT" > "$0"; [ {index}$FAIRGRANT_ATTEMPT != 31 ]'
    folder = project({"a": "try"})
    job = apart.ship(folder, script, "{output}", output="r/{index}", count=4, gang=True)
    assert job.wait(60).state == "failed"
    assert job.outputs() == []
    succeeds(job.retry()).fetch(folder)
    assert read(folder / "r") == dict.fromkeys("0123", "try 2")


def test_skip_existing_finds_outputs_that_git_ignores(apart, project, tmp_path):
    folder = project({".gitignore": "out/", "out/1": "earlier", "out/other": "not an output"})
    script = 'ls out > "$0"'
    job = succeeds(apart.ship(folder, script, "{output}", output="out/{index}", count=2, skip_existing=True))
    assert {each["task"]: each["reason"] for each in job.attempts()} == {0: None, 1: "output_exists"}
    job.fetch(tmp_path)
    assert read(tmp_path) == {"out/0": "1\n", "out/1": "earlier"}


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ('ln -s /etc/passwd "$0"', "the link 'd/x' leads out of the folder"),
        ('mkdir "$0"; ln -s ../../.. "$0/up"', "the link 'd/x/up' leads out of the folder"),
        ('mkdir "$0"; mkfifo "$0/pipe"', "'d/x/pipe' is a named pipe"),
        ('truncate -s 33G "$0"', "the limit of 32"),
        ('echo > "$0"; mv d ../d; ln -s ../d d', "its folder leads out of the workspace"),
    ],
)
def test_an_output_that_cannot_travel_fails_its_task_with_the_cause(apart, project, script, cause):
    job = apart.ship(project(), f"echo ran; {script}", "{output}", output="d/x").wait(60)
    (attempt,) = job.attempts()
    assert (attempt["state"], attempt["reason"], job.logs()) == ("failed", "output_error", b"ran\n")
    assert cause in attempt["message"]
    assert (job.outputs(), apart.workspaces()) == ([], [])


@pytest.mark.parametrize("output", ["../x", "/tmp/x", "a/../../{item}"])
def test_an_output_outside_the_folder_is_refused(apart, project, output):
    with pytest.raises(Refused, match="outside the shipped folder"):
        apart.ship(project(), "true", "{output}", output=output, items=["x"])


def test_ship_at_the_top_of_a_job_file_is_for_every_stage(apart, project):
    stages = "".join(f'[[stages]]\nname = "{name}"\ncommand = ["cat", "a"]\n' for name in "xy")
    folder = project({"job.toml": f"ship = true\n{stages}", "a": "A"})
    assert "shipped copy" in apart.cli("run", "-f", "job.toml", "--dry-run", cwd=folder).stderr
    assert apart.cli("run", "-f", "job.toml", cwd=folder).stdout == "AA"


def test_a_cancelled_task_leaves_no_workspace(apart, project):
    job = apart.ship(project({"a": "b"}), "echo up; sleep 600")
    wait_until(job.logs, "the task to start")
    assert len(apart.workspaces()) == 1
    assert job.cancel().wait(60).state == "cancelled"
    assert apart.workspaces() == []


def test_an_executors_workers_import_from_the_shipped_folder(apart, project, monkeypatch):
    folder = project(
        {"src/shipped_sums.py": "def total(n): return n + int(open('base').read())", "base": "40"}
    )
    monkeypatch.syspath_prepend(folder / "src")
    total = __import__("shipped_sums").total
    with Executor(2, cwd=folder, ship=True, client=apart.client) as pool:
        assert list(pool.map(total, [1, 2])) == [41, 42]
    assert "Its folder was shipped" in Visitor(apart.url).sign_in(apart.admin_token).words(
        f"jobs/{pool.job.id}"
    )


def test_a_file_that_tasks_need_and_git_ignores_gets_a_warning(apart, project, caplog):
    apart.ship(project({".gitignore": "data", "data/a": "1"}), "true", items=["data/a"], held=True)
    assert "'data/a' is ignored" in caplog.text


def test_any_iterable_stands_for_a_list_in_a_shipped_job(apart, project):
    folder = project()
    (folder / "1.txt").write_text("kept")
    stage = {
        "name": "fit",
        "command": iter(["sh", "-c", 'echo made > "$0"', "{output}"]),
        "grid": {"n": iter([1, 2])},
        "output": "{n}.txt",
        "skip_existing": True,
    }
    succeeds(apart.client.submit(stages=iter([stage]), cwd=folder, ship=True)).fetch(folder)
    assert [(folder / f"{n}.txt").read_text() for n in (1, 2)] == ["kept", "made\n"]


def test_with_no_output_what_a_task_made_or_changed_comes_back(apart, project):
    folder = project({"same": "1", "edited": "1", "touched": "1", "deleted": "1"})
    script = (
        "printf 2 > edited; touch touched; rm deleted; mkdir -p new __pycache__ .venv; printf 3 > new/file; "
        "touch __pycache__/x.pyc .venv/pyvenv.cfg; ln -s /etc out; mkfifo pipe"
    )
    done = apart.cli("run", "--ship", "--", "sh", "-c", script, cwd=folder)
    job = apart.client.jobs(limit=1)[0].id
    assert (f"fairgrant fetch {job}" in done.stderr, "not sent back" in done.stderr) == (True, True)
    assert "edited differs" in apart.cli("fetch", job, cwd=folder, check=False).stderr
    assert (folder / "edited").read_text() == "1"
    assert apart.cli("fetch", job, "--overwrite", cwd=folder).stdout == "edited\nnew/file\n"
    assert [(folder / name).read_text() for name in ("edited", "new/file", "deleted")] == ["2", "3", "1"]


def test_a_failed_scripts_output_file_comes_back(apart, project):
    folder = project({"job.sh": "#!/bin/sh\n#SBATCH -J x\necho $FAIRGRANT_ATTEMPT went wrong; exit 1"})
    apart.cli("run", "--ship", "--retries", "1", "job.sh", cwd=folder, check=False)
    job = apart.client.jobs(limit=1)[0]
    job.fetch(folder)
    assert (folder / f"slurm-{job.id}.out").read_text() == "2 went wrong\n"


def test_no_tasks_file_hides_anothers(apart, project, tmp_path):
    job = succeeds(
        apart.ship(project(), "printf {index} > log; printf x > same; printf x > own{index}", count=2)
    )
    job.fetch(tmp_path)
    assert read(tmp_path) == {"log.task-0": "0", "log.task-1": "1", "same": "x", "own0": "x", "own1": "x"}


def test_files_beside_an_output_come_back_and_reach_the_next_stage(apart, project, tmp_path):
    index = {"name": "index", "command": ["sh", "-c", "printf x > $0; printf y > $0.bai", "{output}"]}
    use = {"name": "use", "after": ["index"], "command": ["cp", "idx/A.bam.bai", "copy"]}
    stages = [index | {"output": "idx/A.bam"}, use]
    succeeds(apart.client.submit(stages=stages, cwd=project(), ship=True)).fetch(tmp_path)
    assert (read(tmp_path / "idx"), (tmp_path / "copy").read_text()) == (
        {"A.bam": "x", "A.bam.bai": "y"},
        "y",
    )
