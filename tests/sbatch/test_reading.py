"""From directives to a job, with no server."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from fairgrant.api.features import scripts
from fairgrant.api.jobs import JobSpec
from fairgrant.api.sbatch import values

GIB = 2**30


def read(directives, sbatch="", body="true", **fields):
    lines = "".join(f"#SBATCH {line}\n" for line in directives.splitlines())
    return JobSpec(script={"text": f"#!/bin/sh\n{lines}{body}\n", "sbatch": sbatch, "folder": "/w"}, **fields)


def on_node(spec):
    return scripts.describe(spec, spec.stages[0].script.directives())


def warnings(spec):
    return scripts.warnings(spec, spec.stages[0].script.directives())


@pytest.mark.parametrize(
    ("directives", "resources"),
    [
        ("", {"cpu": 1}),
        ("--mem=0", {"cpu": 1}),
        ("--mem=1.5GiB", {"cpu": 1, "memory": 1.5 * GIB}),
        ("-N2 --ntasks-per-node=3 -c2 --mem=1G --gres=gpu:2", {"cpu": 12, "gpu": 4, "memory": 2 * GIB}),
        ("--gpus=a100:2 --cpus-per-gpu=3 --mem-per-gpu=2G", {"cpu": 6, "gpu": 2, "memory": 4 * GIB}),
        ("--gres=gpu:a100", {"cpu": 1, "gpu": 1}),
        ("--gres=gpu:1\n--gres=gpu:3", {"cpu": 1, "gpu": 3}),
        ("-n4 -c2 --overcommit", {"cpu": 2}),
        ("--mincpus=3", {"cpu": 3}),
    ],
)
def test_the_allocation_is_one_slot(directives, resources):
    assert read(directives).stages[0].resources == resources


def test_fields_win_over_given_options_which_win_over_directives():
    directives = "-J a -t 10 -c2 --mem=1G -a 1-9%3 -D sub --nice --no-requeue -H --export=A=1,B=1"
    spec = read(directives, "-J b -t 20 --mem-per-cpu=1G", name="c", resources={"CPU": "4"}, env={"B": "2"})
    stage = spec.stages[0]
    assert (spec.name, spec.priority, spec.held) == ("c", -100, True)
    assert (stage.time_limit, stage.max_running, stage.cwd, stage.rerun) == (1200, 3, "/w/sub", False)
    assert (stage.resources, stage.env) == ({"cpu": 4, "memory": 4 * GIB}, {"A": "1", "B": "2"})
    variables = on_node(spec)["variables"]
    assert [variables[f"SLURM_{name}"] for name in ("CPUS_PER_TASK", "MEM_PER_CPU", "JOB_NAME")] == [
        "4",
        "1024",
        "c",
    ]
    stage = read(directives, resources={"memory": "3G"}, cwd="/other", retries=1).stages[0]
    assert (stage.resources, stage.cwd, stage.rerun) == ({"cpu": 2, "memory": 3 * GIB}, "/other", True)


@pytest.mark.parametrize(
    ("directives", "fields", "indexes"),
    [
        ("-a 9,1-5:2", {"count": 2}, [1, 3]),
        ("-a 1-5:2", {"count": 5}, [1, 3, 5, 7, 9]),
        ("", {"items": ["a", "b"]}, [0, 1]),
        ("", {"count": 1}, []),
    ],
)
def test_a_sweep_takes_the_arrays_indexes_in_order(directives, fields, indexes):
    assert [
        index for span in on_node(read(directives, **fields))["array"] for index in range(*span)
    ] == indexes


def test_a_huge_array_is_one_range():
    assert on_node(read("-a 1-10000000"))["array"] == [(1, 10_000_001, 1)]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 12), st.integers(1, 4)), min_size=1, max_size=5))
def test_an_array_has_each_index_once_and_in_order(parts):
    spans = values.array(",".join(f"{start}-{start + more}:{step}" for start, more, step in parts)).spans
    named = {index for start, more, step in parts for index in range(start, start + more + 1, step)}
    assert [index for span in spans for index in span] == sorted(named)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from(
        ["-a", "-d", "-t", "-x", "-N", "-G", "--gres=", "--mem=", "--export=", "--nice=", "-", "--"]
    ),
    st.text("019-:,%[]_=\"'\\ #agpuG.", max_size=9),
)
def test_any_directive_is_read_or_refused(option, value):
    try:
        spec = read(option + value)
    except ValidationError as error:
        assert any(part in str(error) for part in ("line 2", "exclude", "resources")), error  # noqa: PT017
    else:
        assert on_node(spec)["variables"]["SLURM_JOB_NAME"] == spec.title


def test_nodes_are_excluded_by_slurms_lists():
    assert read("-x gpu[08-10,3]-ib,big").stages[0].exclude == [
        "gpu08-ib",
        "gpu09-ib",
        "gpu10-ib",
        "gpu3-ib",
        "big",
    ]


def test_each_directive_that_is_not_followed_is_named():
    directives = "--mail-type=END -A lab\n--site-option 3 --exclusive\n-N2 --mem=0 -d aftercorr:4,afterok:5_1"
    found = warnings(read(directives, body=" #SBATCH -t 1\n#PBS -l x\nsrun a\n#SBATCH -t 2"))
    expected = [
        "line 2: --mail-type=END is ignored",
        "line 2: --account=lab is ignored",
        "line 3: --site-option=3 is ignored",
        "line 3: --exclusive is ignored",
        "line 4: --nodes=2 is not kept",
        "line 4: --mem=0 sets no limit",
        "the whole of the other job",
        "the whole of job 5",
        "line 5: #SBATCH -t 1 is ignored",
        "line 6: #PBS -l x is ignored",
        "line 8: #SBATCH -t 2 is ignored: it is after the first command",
        "start MPI programs with mpirun",
    ]
    assert [sum(part in each for each in found) for part in expected] == [1] * len(found)
    assert warnings(read("-J a -t 5 -c2 --mem=1G -a 1-3 -o x")) == []


def test_a_dependency_is_never_dropped_in_silence():
    spec = read("-d afterok:1:2,3,afternotok:4,afterany:1")
    assert (spec.after_jobs, spec.after_outcomes) == ([1, 2, 3, 4], {3: "any", 4: "failure"})
    replaced = read("-d afterok:1", after_jobs=[2])
    assert replaced.after_jobs == [2]
    assert "--dependency=afterok:1 is ignored" in warnings(replaced)[0]


@pytest.mark.parametrize(
    ("directives", "complaint"),
    [
        ("-d after:3+10", "waiting for a job to start is not supported"),
        ("-d afterok:1?afterok:2", "any one of several"),
        ("-d afternotok:3_1", "one task of an array"),
        ("-d afterok:3,afternotok:3", "both succeed and fail"),
        ("--dependancy=afterok:3", "did you mean --dependency"),
        ("--memory=4G", "did you mean --mem"),
        ("\u2013-time=5", "plain dashes"),
        ("--time\u00a05", "plain dashes"),
        ("-J\n-t 5", "needs a value"),
        ("--test-only", "--dry-run"),
        ("hetjob", "heterogeneous"),
        ("-a 0-10000000", "past the limit"),
        ("-x n[1-999][1-999]", "past the limit"),
        ("-H " * 2000, "past the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_be_kept_is_refused(directives, complaint):
    with pytest.raises(ValidationError, match=f"line 2: .*{complaint}"):
        read(directives)


@pytest.mark.parametrize("saved", ["\ufeff{}", "\n\n{}", "{}"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_script_reads_alike_from_any_editor(saved, line_end):
    text = "#!/bin/sh\n#SBATCH -J name\necho\n"
    spec = JobSpec(script=saved.format(text).replace("\n", line_end))
    assert (spec.name, spec.stages[0].script.text) == ("name", text)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ({"script": "echo"}, "must name an interpreter"),
        ({"script": "#!/bin/sh\n" + "é" * 2**19}, "limit of 1 MiB"),
        ({"script": "#!/bin/sh\n\0"}, "not UTF-8"),
        ({"script": {"txt": ""}}, "did you mean 'text'"),
        ({"script": "#!/bin/sh", "gang": True}, "one node"),
        ({"script": "#!/bin/sh", "resources": {"cpu": "many"}}, "not a number"),
        ({"stages": [{"name": n, "command": ["x"], "script": "#!/bin/sh"} for n in "ab"]}, "a whole job"),
    ],
)
def test_a_body_that_is_no_script_names_the_cause(body, complaint):
    with pytest.raises(ValidationError, match=complaint):
        JobSpec(**body)
