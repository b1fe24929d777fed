import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.harness import wait_until

PLUGIN = "snakemake_executor_plugin_fairgrant"


@pytest.fixture
def snakemake(live, tmp_path):
    """Starts it on a workflow. An editable install hides the plugin from it, so that is put on its path."""
    (path := tmp_path / "path").mkdir()
    (path / PLUGIN).symlink_to(Path(__file__).parents[2] / "app" / PLUGIN)
    started = []

    def start(workflow, *arguments, **env):
        (tmp_path / "Snakefile").write_text(textwrap.dedent(workflow))
        command = [sys.executable, "-m", "snakemake", "--executor", "fairgrant", "--scheduler", "greedy"]
        process = subprocess.Popen(
            [*command, "--jobs", "500", *arguments],
            cwd=tmp_path,
            env=live.env(PYTHONPATH=path, **env),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            process.kill()
    live.client.cancel_jobs(all=True)


def finish(process, code=0):
    output = process.communicate()[0]
    assert process.returncode == code, output
    return output


def test_a_fan_out_and_a_join_complete_with_what_their_rules_ask_for(live, snakemake, tmp_path):
    workflow = """
        envvars: "API_KEY"

        rule join:
            input: expand("parts/{name}.txt", name=["a", "b c"])
            output: "all.txt"
            resources: gpu=1, fairgrant_queue="default", fairgrant_require="site=lab"
            shell:
                "cat {input:q} > {output}; echo gpu $CUDA_VISIBLE_DEVICES $API_KEY >> {output}; "
                "cat /proc/$PPID/cmdline > listed; echo {config[password]} > configured"

        rule part:
            output: "parts/{name}.txt"
            threads: 2
            resources: mem_mb=700, runtime="2h"
            shell: "echo {wildcards.name} $FAIRGRANT_NODE $OMP_NUM_THREADS ${{FAIRGRANT_TOKEN-}} > {output:q}"
    """
    finish(snakemake(workflow, "--fairgrant-queue", "ml", "--config", "password=hunter2", API_KEY="sesame"))
    threads = min(2, os.cpu_count())
    assert (tmp_path / "all.txt").read_text() == f"a a {threads}\nb c a {threads}\ngpu 0 sesame\n"

    jobs = {job["name"]: job for job in live.items("/jobs")}
    part, join = (jobs[name]["stages"][0] for name in ("part name=b c", "join"))
    assert (part["resources"], part["time_limit"]) == ({"cpu": 2, "memory": 700 << 20}, 7200)
    assert (join["resources"]["gpu"], join["require"]) == (1, {"site": "lab"})
    assert (jobs["part name=a"]["queue"], jobs["join"]["queue"]) == ("root.ml", "root.default")
    seen_by_others = live.api_for(live.add_user("ben")).get("/jobs").text
    assert "sesame" not in seen_by_others
    assert "hunter2" not in seen_by_others
    listed = (tmp_path / "listed").read_text()
    assert ("snakemake" in listed, "--config" in listed) == (True, False)
    assert (tmp_path / "configured").read_text() == "hunter2\n"
    assert "sesame" not in str(jobs)
    assert live.admin_token not in str(jobs)


def test_a_failing_rule_shows_its_logs_and_a_refused_one_the_cause(snakemake):
    workflow = """
        workdir: "overridden"

        rule all:
            input: "broken", "misplaced", "garbled"

        rule broken:
            output: "broken"
            log: "broken.log"
            shell: "echo to the $((40 + 1))st file > {log}; echo on the $((40 + 2))nd stream >&2; exit 3"

        rule misplaced:
            output: "misplaced"
            resources: fairgrant_queue="nowhere"
            shell: "touch {output}"

        rule garbled:
            output: "garbled"
            resources: gpu="many"
            shell: "touch {output}"
    """
    output = finish(snakemake(workflow, "--keep-going", "--directory", "else where"), code=1)
    assert "| to the 41st file" in output
    assert "| on the 42nd stream" in output
    assert "Fairgrant cannot run it: " in output
    assert "root.nowhere" in output
    assert "the resource gpu is 'many'" in output


def test_many_jobs_cost_few_requests_and_ctrl_c_cancels_them_all(live, snakemake, tmp_path):
    workflow = """
        import httpx

        def counting(self, request, send=httpx.HTTPTransport.handle_request, **options):
            with open("requests", "a") as file:
                print(request.method, request.url.path, len(request.url.params.get_list("id")), file=file)
            return send(self, request, **options)

        httpx.HTTPTransport.handle_request = counting

        rule all:
            input: expand("out/{number}", number=range(100))

        rule hang:
            output: "out/{number}"
            threads: 2
            shell: "touch {output} started; sleep 600"
    """
    process = snakemake(workflow, "--quiet", "all")

    def requests():
        return (tmp_path / "requests").read_text().splitlines()

    wait_until((tmp_path / "started").exists, "a rule to start")
    wait_until(lambda: "GET /api/v1/jobs 100" in requests(), "one request about every job")
    process.send_signal(signal.SIGINT)
    finish(process, code=1)
    assert [job["state"] for job in live.items("/jobs", search="hang")] == ["cancelled"] * 100
    assert not list((tmp_path / "out").glob("*"))
    assert not [line for line in requests() if line.startswith("GET /api/v1/jobs/")]
    assert requests().count("POST /api/v1/jobs/cancel 0") == 1


def test_a_wrong_token_stops_it_before_anything_is_submitted(snakemake):
    output = finish(snakemake("rule a:\n  output: 'a'\n  shell: 'touch a'", FAIRGRANT_TOKEN="wrong"), code=1)
    assert "the token is wrong" in output
    assert "Traceback" not in output
