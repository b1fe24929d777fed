"""Scripts on a real cluster, by every way of submitting one."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.dashboard.visitor import Visitor, words
from tests.harness.processes import wait_until


def script(directives, body, name="job.sh"):
    Path(name).write_text(f"#!/bin/bash\n#SBATCH {directives}\n{body}\n")
    return name


@pytest.fixture
def ran(site):
    def run(directives, body, *arguments, **fields):
        return site.client.submit_script(script(directives, body), arguments, **fields).wait(60)

    return run


def test_the_script_is_captured_and_its_ignored_directives_are_named(site, fairgrant):
    script("--mail-user=a@example.org -p nowhere -t 5", 'echo "first $1 $2"')
    done = fairgrant("submit", "--hold", "--time-limit", "1h", "job.sh", "--cpu", "{index}")
    job = site.client.job(int(done.stdout))
    assert done.stderr.splitlines() == job.info["warnings"]
    assert [re.match(r"line 2: (\S+) is ignored", each)[1] for each in job.info["warnings"]] == [
        "--mail-user=a@example.org",
        "--partition=nowhere",
    ]
    assert (job.info["queue"], job.info["stages"][0]["time_limit"]) == ("root.default", 3600)
    assert "--partition=nowhere is ignored" in " ".join(fairgrant("show", job.id).stdout.split())
    os.remove("job.sh")
    assert job.release().wait(60).state == "succeeded"
    assert Path(f"slurm-{job.id}.out").read_text() == "first --cpu 0\n"


def test_run_streams_a_script_and_exits_with_its_code(site):
    done = site.cli("run", script("-e err", "echo out; echo err >&2; exit 7"), check=False)
    assert (done.returncode, done.stdout, done.stderr, Path("err").read_text()) == (
        7,
        "out\n",
        "err\n",
        "err\n",
    )


def test_after_dashes_a_script_is_a_program(site, fairgrant):
    Path(script("-J named", "echo ${SLURM_JOB_ID:-plain}")).chmod(0o755)
    done = fairgrant("submit", "--", "./job.sh")
    assert "#SBATCH lines are not read" in done.stderr
    assert site.wait(int(done.stdout))["name"] == "job.sh"
    assert site.logs(int(done.stdout)) == b"plain\n"
    Path("job.sh").write_text("#!/bin/sh\n")
    for word, is_script in (("./job.sh", False), ("job.sh", True), ("true", False)):
        assert bool(site.job(int(fairgrant("submit", word).stdout))["stages"][0]["script"]) == is_script
    assert "No such file" in fairgrant("submit", "missing.sh", code=1).stderr


def test_the_submitters_environment_goes_along_less_what_is_secret_or_local(site, fairgrant):
    def sent(directives, *options):
        env = {"MINE": "1", "OTHER": "2", "SLURM_JOB_ID": "9", "SSH_AUTH_SOCK": "/s", "LATIN": "\udce9"}
        job = int(fairgrant("submit", *options, script(f"{directives} -o none", "env -0"), env=env).stdout)
        site.wait(job)
        found = dict(line.split("=", 1) for line in site.logs(job).decode().split("\0") if line)
        assert found.pop("SLURM_JOB_ID") == str(job)
        return {name: value for name, value in found.items() if name in env or name == "FAIRGRANT_TOKEN"}

    assert sent("-J a") == {"MINE": "1", "OTHER": "2"}
    assert sent("--export=ALL,MINE=3", "--env", "OTHER=4") == {"MINE": "3", "OTHER": "4"}
    assert sent("--export=OTHER") == {"OTHER": "2"}
    assert sent("--export=NONE") == {}


def test_rest_takes_a_bare_script_and_shows_it_only_to_its_owner(site, tmp_path):
    body = {
        "script": "#!/bin/sh\n#SBATCH -p no,short -A x -o o\necho $SLURM_JOB_PARTITION",
        "cwd": str(tmp_path),
    }
    first, again = (site.api.post("/jobs", json=body, headers={"Idempotency-Key": "k"}).json() for _ in "12")
    assert (again["id"], again["warnings"]) == (first["id"], ["line 2: --account=x is ignored"])
    assert site.wait(first["id"])["stages"][0]["script"] == body["script"]
    assert Path("o").read_text() == "short\n"
    seen = site.api_for(site.add_user("stranger")).get(f"/jobs/{first['id']}")
    assert (seen.json()["warnings"], "SLURM" in seen.text) == ([], False)
    refused = site.api.post("/jobs", json={"script": "#!/bin/sh\n#SBATCH -t soon"})
    assert (refused.status_code, "line 2: --time=soon" in refused.json()["detail"]) == (422, True)


def test_the_dashboard_submits_and_clones_a_script(site, tmp_path):
    text = "#!/bin/sh\r\n#SBATCH -a 3-4 --comment='<b>' -o %a.txt\r\necho $1 $SLURM_ARRAY_TASK_ID\r\n"
    with Visitor(site.url) as admin:
        admin.sign_in(site.admin_token)
        assert "script" in admin.form("jobs/new?mode=script")
        assert "line 2: --time=x" in words(admin.send_form("jobs/new", script="#!/bin/sh\n#SBATCH -t x"))
        reply = admin.send_form("jobs/new", script=text, folder=str(tmp_path), arguments="'a b'")
        assert "Line 2: --comment=<b> is ignored" in words(reply)
        job = site.wait(int(reply.url.path.rpartition("/")[2]))
        form = admin.form(f"jobs/new?clone={job['id']}")
        reply = admin.post("jobs/new", data=form | {"script": form["script"].replace("3-4", "5")})
        site.wait(int(reply.url.path.rpartition("/")[2]))
        overridden = site.client.submit_script(script("-t 5 -a 2,7", ""), time_limit=9, held=True)
        reply = admin.post("jobs/new", data=admin.form(f"jobs/new?clone={overridden.id}"))
        assert site.get(f"{reply.url.path}/spec") == overridden.spec()
    assert [Path(f"{index}.txt").read_text() for index in "345"] == [f"a b {index}\n" for index in "345"]


def test_gpu_types_and_other_generic_resources_are_matched_to_the_nodes(ran):
    job = ran("--gres=gpu:A100_80gb:2,lscratch:10,bandwidth", "echo $SLURM_JOB_GPUS $CUDA_VISIBLE_DEVICES")
    (stage,), (warning,) = job.info["stages"], job.info["warnings"]
    assert stage["require"] == {"gpu.model": "a100-sxm4-80gb"}
    assert stage["resources"] == {"cpu": 1, "gpu": 2, "lscratch": 10}
    assert "ignored for bandwidth" in warning
    assert re.fullmatch(r"(\d,\d) \1\n", Path(f"slurm-{job.id}.out").read_text())
    other = ran("--gpus=a10:1", "").info
    assert (other["stages"][0]["require"], "type ignored" in other["warnings"][0]) == ({}, True)


def test_array_elements_have_ids_of_their_own_and_retries_are_counted(ran):
    body = "echo $SLURM_JOB_ID ${SLURM_RESTART_COUNT:-0}; [ $SLURM_ARRAY_TASK_ID$FAIRGRANT_ATTEMPT != 41 ]"
    job = ran("-a 4-5 -o new/%j.out --open-mode=append", body, retries=1)
    first, second = (f"{job.id}000000{task}" for task in "01")
    made = {path.stem: path.read_text() for path in Path("new").iterdir()}
    assert made == {first: f"{first} 0\n{first} 1\n", second: f"{second} 0\n"}


def test_a_large_output_reaches_both_the_file_and_the_log(site, ran):
    job = ran("-o out", "for i in $(seq 300); do seq 1000; echo $i >&2; done; sleep 60 &")
    expected = "".join("\n".join(map(str, [*range(1, 1001), i, ""])) for i in range(1, 301)).encode()
    assert Path("out").read_bytes() == site.logs(job.id) == expected


def test_a_cancelled_script_keeps_its_last_words_and_leaves_nothing(site):
    body = "trap 'echo saved; exit 1' TERM; echo $0; srun -n2 -O sleep 60 & touch ready; wait"
    job = site.client.submit_script(script("-o out", body))
    wait_until(Path("ready").exists, "the script to start")
    assert job.cancel().wait(60).state == "cancelled"
    copy, *rest = Path("out").read_text().splitlines()
    assert "saved" in rest
    assert not Path(copy).parent.exists()


@pytest.mark.parametrize(
    ("directives", "reason", "complaint"),
    [
        ("-o job.sh/out", "output_error", "Not a directory"),
        ("-o pipe", "output_error", "cannot write 'pipe'"),
        ("-i pipe", "bad_command", "not an ordinary file"),
        ("-i /proc/self/status", "bad_command", "not an ordinary file"),
        ("-D absent", "bad_cwd", "absent"),
    ],
)
def test_a_file_that_cannot_be_used_fails_the_task_with_the_cause(site, ran, directives, reason, complaint):
    os.mkfifo("pipe")
    (attempt,) = site.attempts(ran(directives, "touch ran").id)
    assert (attempt["reason"], complaint in attempt["message"], Path("ran").exists()) == (reason, True, False)


def test_srun_shares_out_devices_and_refuses_what_it_cannot_do(ran):
    body = """
        srun --gpus-per-task=1 printenv CUDA_VISIBLE_DEVICES | sort -u | wc -l
        srun printenv OMP_NUM_THREADS
        srun -n 1 --export=ALL,A=b --chdir / sh -c 'echo $A $PWD; srun echo nested'
        srun -K sh -c '[ $SLURM_PROCID = 0 ] && exit 200; exec sleep 60' 2>/dev/null; echo $?
        srun --version | cut -d' ' -f1
        srun -n9 true; srun --mpi=pmix true; srun --gres=gpu:3 true; scancel $SLURM_JOB_ID
    """
    ran("-n2 -c2 -G2 -o out", body)
    lines = Path("out").read_text().splitlines()
    assert lines[:7] == ["2", "2", "2", "b /", "nested", "200", "slurm"]
    for line, cause in zip(lines[7:], ("18 CPUs", "mpirun", "3 GPUs", "not Slurm's"), strict=True):
        assert cause in line


def test_srun_is_still_ours_in_a_login_shell_that_replaces_the_path(site):
    Path(".bash_profile").write_text("PATH=/usr/bin:/bin\n")
    Path("job.sh").write_text(
        "#!/bin/bash -l\n#SBATCH -o out\n[ $(type -t srun) = function ] && srun echo step"
    )
    site.client.submit_script("job.sh", env={"HOME": os.getcwd()}).wait(60)
    assert Path("out").read_text().endswith("step\n")


def test_singletons_run_one_after_another_however_they_end(site):
    script("-J one -d singleton -o none", "mkdir busy || touch clash; sleep 0.1; rmdir busy; exit 1")
    with ThreadPoolExecutor(4) as pool:
        jobs = sorted(pool.map(lambda _: site.client.submit_script("job.sh", held=True), range(4)), key=int)
    assert [job.info["after_jobs"] for job in jobs] == [[job.id for job in jobs[:n]] for n in range(4)]
    for job in reversed(jobs):
        job.release()
    assert [job.wait(60).state for job in jobs] == ["failed"] * 4
    assert not Path("clash").exists()


def test_waiting_for_an_end_or_a_failure_outlasts_a_restart(make_cluster, database_url):
    cluster = make_cluster(database=database_url).start()
    cluster.add_agent("a")
    client = cluster.client
    good, bad = (client.submit([program], held=True) for program in ("true", "false"))
    after = {
        (first, how): client.submit(["true"], after_outcomes={first.id: how})
        for first in (good, bad)
        for how in ("success", "failure", "any")
    }
    cluster.restart()
    assert {job.refresh().state for job in after.values()} == {"waiting"}
    for first in (good, bad):
        first.release().wait(60)
    stuck = [after.pop((good, "failure")), after.pop((bad, "success"))]
    late = cluster.cli("submit", "--after-end", good.id, "--after-failure", bad.id, "--", "true").stdout
    assert {job.wait(60).state for job in [*after.values(), client.job(int(late))]} == {"succeeded"}
    assert [job.why()["reasons"][0]["code"] for job in stuck] == ["dependency_failed"] * 2
    assert f"only if job {good.id} fails" in stuck[0].why()["reasons"][0]["message"]


def test_a_job_that_a_failure_let_begin_is_not_held_up_by_its_retry(cluster):
    cluster.add_agent("a")
    client, once, gate = cluster.client, cluster.gate(), cluster.gate()
    bad = client.submit(once.command())
    stages = [
        {"name": "first", "command": gate.command()},
        {"name": "then", "after": ["first"], "command": ["true"]},
    ]
    cleanup = client.submit(stages=stages, after_outcomes={bad.id: "failure"})
    bad.cancel().wait(60)
    cluster.wait_for_tasks(cleanup.id, running=1)
    bad.retry()
    cluster.restart()
    gate.open()
    assert (cleanup.wait(60).state, bad.refresh().ended) == ("succeeded", False)


def test_a_jobs_spec_submits_the_same_script_again(site, ran):
    os.mkdir("sub")
    job = ran("-a 3,8 -D sub -o %a --open-mode=append --mem-per-cpu=50", "echo $SLURM_MEM_PER_CPU $1", "x")
    site.client.submit(**job.spec()).wait(60)
    assert [Path("sub", name).read_text() for name in "38"] == ["50 x\n50 x\n"] * 2


def test_a_shipped_script_runs_in_its_copy_and_its_output_comes_back(site, fairgrant):
    Path("sub").mkdir()
    Path("sub/data").write_text("shipped\n")
    body = 'echo "${MINE:-bare}"; cd "$SLURM_SUBMIT_DIR"; touch stray; srun cat sub/data > "$1"'
    options = ["--ship", "--output", "{index}.txt", script("-a 1-2 -D sub", body), "{output}"]
    job = site.wait(int(fairgrant("submit", *options, env={"MINE": "sent"}).stdout))
    assert (job["state"], site.logs(job["id"], task=1)) == ("succeeded", b"bare\n")
    fairgrant("fetch", job["id"])
    assert sorted(map(str, Path().glob("[!c]*/*"))) == ["sub/0.txt", "sub/1.txt", "sub/data"]
    assert (Path("sub/1.txt").read_text(), Path("stray").exists()) == ("shipped\n", False)


def test_a_script_that_may_be_copied_is_warned_that_copies_share_its_file(site):
    def warnings(directives):
        return site.client.submit_script(script(directives, "true"), speculate=True, held=True).info[
            "warnings"
        ]

    assert "writes over its original's output file" in warnings("--array=0-9")[0]
    assert warnings("--array=0-9 -o /dev/null") == []
