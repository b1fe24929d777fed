"""Workload logs as people really have them."""

import gzip
import re

import pytest

from fairgrant import simulate

# On four CPUs: the second waits 90 s for them all, the third fills the gap, and the fourth would overrun it.
JOBS = [(0, 100, 3, 100), (10, 50, 4, 60), (20, 30, 1, 80), (30, 40, 1, 200)]
WAITS = [0, 90, 0, 120]


def swf_line(submit, run, cpus, limit, user=1):
    return f"1 {submit} -1 {run} {cpus} -1 -1 {cpus} {limit} -1 1 {user} 1 -1 -1 -1 -1 -1\n"


SWF = "; MaxProcs: 4\n" + "".join(swf_line(*job) for job in JOBS)
CSV = "submit,runtime,cpu,time_limit\n" + "".join("{},{},{},{}\n".format(*job) for job in JOBS)
SACCT = """\
JobID|JobName|User|Account|State|Submit|Start|Elapsed|Timelimit|AllocTRES
1|a|ana|bio|COMPLETED|2026-03-01T09:00:00|2026-03-01T09:00:00|00:01:40|01:40|billing=3,cpu=3,mem=3G,node=1
1.batch|batch||bio|COMPLETED|2026-03-01T09:00:00|2026-03-01T09:00:00|00:01:40||cpu=3,mem=3G,node=1
2|b|c|ana|bio|FAILED|2026-03-01T09:00:10|2026-03-01T09:01:40|00:00:50|00:01:00|cpu=4,mem=4000M,node=1
3_1|c|ana|bio|TIMEOUT|2026-03-01T09:00:20|2026-03-01T09:00:20|00:00:30|00:01:20|cpu=1,node=1
4|d|ana|bio|COMPLETED|2026-03-01T09:00:30|2026-03-01T09:02:30|00:00:40|00:03:20|cpu=1,node=1
5|e|ana|bio|CANCELLED by 7|2026-03-01T09:00:30|None|00:00:00|Partition_Limit|
6|f|ana|bio|RUNNING|2026-03-01T09:05:30|2026-03-01T09:05:30|1-00:00:00|UNLIMITED|cpu=1,node=1
"""


def named_rows(name):
    return "name," + CSV.replace("\n", f"\n{name},", len(JOBS))


def waits(result):
    return result["jobs"], result["mean_wait"], result["max_wait"]


@pytest.mark.parametrize(
    "text",
    [
        SWF,
        "\ufeff" + SWF.replace("\n", "\r\n\r\n"),
        SWF.replace(" ", "\t").replace("MaxProcs", "MAXNODES").rstrip(),
        "; MaxProcs: 4\n# a note\n" + "".join(swf_line(*job) for job in reversed(JOBS)),
        "".join(swf_line(*(f"{number}.0" for number in job)).replace("\n", " ; why, oh\n") for job in JOBS),
        SWF.replace("-1 -1 3 100", "-1 -1 -1 100").replace("MaxProcs: 4", "MaxProcs: -1"),
        CSV,
        "\ufeff"
        + CSV.replace("\n", "\r\n").replace("submit,runtime,cpu", '"Submit Time", Run_Time, CPUs')
        + ",,,\r\n",
        CSV.replace(",", ";").replace(";100;", ";1m40s;"),
        CSV.replace(",", "\t") + CSV.replace(",", "\t").partition("\n")[0],
        SWF.replace("-1\n", "-1 7 lab_a\n"),
        "; a long preamble\n" * 500 + SWF,
        "2026 03 report, by Ana\n,,,\n\n" + CSV,
        "sep=;\r\n" + CSV.replace(",", ";"),
        "# " + CSV + "# it's 5\", or so\n#40,10,1,10\n",
        named_rows('"two\n\n# lines"'),
        named_rows("#1 run"),
        CSV.replace(",100,", ",1.000e+02,"),
        named_rows("").replace(",", ";"),
        "submit_seconds,runtime,cpu,limit\n" + "".join(f"{46082 + at},{a},{b},{c}\n" for at, a, b, c in JOBS),
        SACCT,
        re.sub(r"(?m)^[^|]*\|", "", SACCT),
        "JobID,Submit,Elapsed,NCPUS,Timelimit\n"
        + "".join(
            f"{n}{step},{','.join(map(str, job))}\n" for n, job in enumerate(JOBS) for step in ("", ".0")
        ),
        SACCT.replace("\n", "|\n"),
    ],
)
def test_each_format_and_each_way_of_saving_it_reads_alike(log, text):
    assert waits(simulate(log(text), policy="fifo")) == (4, sum(WAITS) / 4, max(WAITS))


def test_a_misspelt_column_is_named(log):
    assert simulate(log(CSV.replace("cpu", "Kores")))["notes"][0] == "These columns are not used: kores."


def test_gzip_and_old_comments(log):
    path = log(gzip.compress("; Jörg\n".encode("latin-1") + SWF.encode()), "log.SWF.GZ")
    assert waits(simulate(path, policy="fifo")) == (4, 52.5, 120)


def test_dropped_records_are_counted_by_cause(log):
    odd = [(-1, 5, 1, 9), (5, 0, 1, 9), (5, -1, 1, 9), (5, 5, -1, 9), (5, 5, 5, 9)]
    result = simulate(log(SWF + "".join(swf_line(*job) for job in odd)))
    causes = {"no submit time": 1, "no run time": 2, "no processors": 1, "larger than the cluster": 1}
    assert (result["jobs"], result["dropped"], result["dropped_by_cause"]) == (4, 5, causes)
    assert simulate(log(SACCT))["dropped_by_cause"] == {
        "a step of a job": 1,
        "no run time": 1,
        "not ended": 1,
    }


def test_a_run_is_cut_to_its_limit_and_a_missing_limit_is_not_taken_from_the_run(log):
    assert simulate(log(swf_line(0, 100, 1, 60)))["makespan"] == 60
    result = simulate(log(SWF.replace(" 1 80 ", " 1 -1 ")), policy="fifo")
    assert result["mean_wait"] == (90 + 130 + 120) / 4
    assert "1 of the jobs" in result["notes"][0]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (SWF + "\n1 2 3\n", "line 7: it has 3 fields"),
        (SWF.replace(" 50 ", " fifty "), "line 3: field 4 is 'fifty'"),
        (SWF.replace(" 50 ", " nan "), "line 3: field 4"),
        (CSV + "1,2\n", "line 6: it has 2 fields, and the heading has 4"),
        (CSV + '1,"2,3,4\n', "line 6: it is not CSV"),
        (CSV + "#REF!,2,3,4\n", "line 6: submit: '#REF!' is not a time"),
        (CSV + "noon,2,3,4\n", "line 6: submit: 'noon' is not a time"),
        (CSV + "1,1:30,3,4\n", "line 6: run: '1:30' could be hours or minutes"),
        pytest.param(CSV + f"1,2,3{'K' * 5000},4\n", "line 6: cpu: '3KK", id="many Ks"),
        ("submit,runtime,memory\n1,2,4000\n", "line 2: memory: '4000' could be bytes"),
        ("submit,runtime\n46082.375,60\n46082.5,60\n", "submit: '46082.375' .* a spreadsheet's dates"),
        ("JobName|Submit|Elapsed\na|0|00:10\nbatch|0|00:10\n", "line 1: without the column JobID"),
        ("submit,cpu\n1,2\n", "line 1: no column gives the run time"),
        (SACCT.partition("\n")[2], "line 1: no column gives the submit time; run sacct"),
        (SWF.encode("utf-16"), "line 1: this is not UTF-8"),
        ("1" * 2**21, "line 1: it is longer than the limit"),
        ("; nothing\n", "no job to simulate"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_bad_log_is_refused_by_name_and_line(log, content, words):
    with pytest.raises(ValueError, match=f"jobs.log: .*{words}"):
        simulate(log(content))


def test_a_damaged_or_missing_file_is_named(log, tmp_path):
    with pytest.raises(ValueError, match="cut short"):
        simulate(log(gzip.compress(SWF.encode())[:-20], "log.gz"))
    with pytest.raises(ValueError, match="absent: cannot be read"):
        simulate(tmp_path / "absent")


@pytest.mark.parametrize(("spelt", "together"), [("4Gn", 2), ("2Gc", 2), ("8192", 1), ("8G", 1), ("0?", 4)])
def test_slurms_spellings_of_memory(log, spelt, together):
    path = log("JobID|Submit|ElapsedRaw|NCPUS|ReqMem\n" + f"1|0|10|2|{spelt}\n" * 4)
    assert simulate(path, nodes=[{"cpu": 8, "memory": "8G"}])["makespan"] == 40 / together
