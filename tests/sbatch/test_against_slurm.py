"""The same scripts and directives, given to Fairgrant and to a real Slurm."""

import re
import shutil
from pathlib import Path

import pytest

from fairgrant.api.features import scripts
from fairgrant.api.jobs import JobSpec

EXAMPLES = Path(__file__).parents[2] / "examples" / "slurm"
SCRIPTS = sorted(path.name for path in EXAMPLES.iterdir() if path.name != "samples.txt")
ARGUMENTS = {"python_array.slurm": ["10", "two words"]}
ENVIRONMENT = {"PROJECT": "atlas", "UNLISTED": "this too", "LC_ALL": "C"}


def submit_all(root, submit):
    """Each script in a folder of its own, but for the report, which follows the serial job in that one's."""
    jobs = {}
    for name in sorted(SCRIPTS, key=lambda name: name == "report.sh"):
        folder, options = root / name, []
        if name == "report.sh":
            folder, options = root / "serial.sh", [f"--dependency=afterany:{jobs['serial.sh']}"]
        else:
            shutil.copytree(EXAMPLES, folder)
            (folder / "logs").mkdir()
            (folder / "logs" / "history.log").write_text("an earlier run\n")
            (folder / "ranks.txt").write_text("an earlier run\n")
        jobs[name] = submit(folder, options, [name, *ARGUMENTS.get(name, [])])
    return jobs


def files(root, jobs):
    """With the jobs' ids, which cannot agree, taken out of the names. Contents are as they are."""
    found = {}
    for path in filter(Path.is_file, root.rglob("*")):
        script, name = str(path.relative_to(root)).split("/", 1)
        job = jobs["report.sh" if name.startswith("report_") else script]
        name = re.sub(rf"^(slurm-|omp\.|logs/count_words_){job}(?=[._])", r"\1ID", name)
        found[f"{script}: {name.replace(f'%_{job:0>6}.', '%_00000ID.')}"] = path.read_bytes()
    return found


def test_ten_scripts_make_the_same_files_as_under_slurm(slurm, site, fairgrant, tmp_path, monkeypatch):
    def to_fairgrant(folder, options, words):
        monkeypatch.chdir(folder)
        return fairgrant(
            "submit", *(f"--sbatch={each}" for each in options), *words, env=ENVIRONMENT
        ).stdout.strip()

    def to_slurm(folder, options, words):
        return slurm.submit(*options, *words, cwd=folder, env=ENVIRONMENT)

    theirs, ours = submit_all(tmp_path / "slurm", to_slurm), submit_all(tmp_path / "ours", to_fairgrant)
    assert len(SCRIPTS) == 10
    for name in SCRIPTS:
        states, tasks = slurm.wait(theirs[name], timeout=150), site.wait(int(ours[name]))["tasks"]
        assert set(states) == {"FAILED" if name == "report.sh" else "COMPLETED"}, name
        assert tasks["failed" if name == "report.sh" else "succeeded"] == len(states), name
    expected = files(tmp_path / "slurm", theirs)
    assert files(tmp_path / "ours", ours) == expected
    assert b"500500\n" in expected["serial.sh: report_%_00000ID.txt"]
    assert expected["packed_steps.sh: all_parts.txt"].count(b"\n") == 4
    assert site.logs(int(ours["serial.sh"])) == expected["serial.sh: slurm-ID.out"]


AGREED = [
    *(f"--time={time}" for time in "30 1:30 0:01 1:2:3 1-2 1-2:3 1-2:3:4 0 0:0:0 UNLIMITED -1 90:90".split()),  # noqa: SIM905
    *(f"--mem={size}" for size in ("4000", "4g", "4GB", "1500k", "1T")),
    *(f"-a {array}" for array in ("1-10:3%2", "3,1,2,2", "[1-3]", "1-3%0", "1,3,", "01-03", "1-3,7-9:2")),
    *(
        "-J a#b",
        '-J "a#b" # c',
        "-J 'a b'c",
        r'-J "a\"b"',
        "-J=x",
        "-HJx",
        "--job=abbr",
        "--j x",
        "\t-J\ttab",
    ),
    *("-J a\n#SBATCH -J b", "-J a\n\n  # c\n#SBATCH-J b", "-J a\n #SBATCH -J b", "-J a\n#sbatch -J b"),
    *("-J a\n##SBATCH -J b", "-J a\n# SBATCH -J b", "-J a\ntrue\n#SBATCH -J b"),
    *("-n3 -c2 --mem-per-cpu=1G", "--tasks-per-node=2", "-N2 -n1", "-N1-2", "-n2 --gpus-per-task=1"),
    *("-G2 --ntasks-per-gpu=2", "-G2 --gpus-per-task=1", "-G2 --mem-per-gpu=1G", "--gres=gpu:0", "--nice=5"),
]
REFUSED = [
    *("-t 1h", "-t 1.5", "-t 1:2:3:4", "--mem=4B", "--mem=1G --mem-per-cpu=1G", "-c0", "--cpus=2", "-a 5-1"),
    *(
        "-a 1-5:0",
        '-J "open',
        "--job-name = x",
        "-J a stray",
        "--Job-Name=x",
        "-d afterok:$X",
        "--hold=1",
        "-J",
    ),
]


def read(directive):
    return JobSpec(script=f"#!/bin/sh\n#SBATCH {directive}\ntrue\n", command=["job.sh"])


def test_directives_mean_what_they_do_to_slurm(slurm, tmp_path):
    for directive in AGREED:
        (tmp_path / "job.sh").write_text(f"#!/bin/sh\n#SBATCH {directive}\ntrue\n")
        job = slurm.submit("--hold", "job.sh", cwd=tmp_path)
        shown = slurm.run("scontrol", "show", "job", job, env={"SLURM_BITSTR_LEN": "0"}).stdout
        indexes = slurm.run("squeue", "--noheader", "--array", "--format=%K", "--jobs", job).stdout.split()
        slurm.run("scancel", job)
        theirs, spec = dict(re.findall(r"(\w+)=(\S*)", shown)), read(directive)
        stage = spec.stages[0]
        clock = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):00", theirs["TimeLimit"])
        minutes = clock and (int(clock[1] or 0) * 24 + int(clock[2])) * 60 + int(clock[3])
        spans = scripts.describe(spec, stage.script.directives())["array"]
        assert spec.title == re.search("JobName=(.*)", shown)[1], directive
        assert stage.time_limit == (minutes and minutes * 60), directive
        assert stage.resources["cpu"] == int(theirs["NumCPUs"]), directive
        assert spec.priority == -int(theirs["Nice"]), directive
        assert str(stage.max_running) == theirs.get("ArrayTaskThrottle", "None"), directive
        assert ([str(index) for span in spans for index in range(*span)] or ["N/A"]) == indexes, directive
        if "--mem" in directive:
            size, unit = re.search(r"mem=(\d+)([MGT])", theirs["TRES"]).groups()
            assert stage.resources["memory"] == int(size) * 1024 ** (" KMGT".index(unit)), directive


def test_what_slurm_refuses_is_refused_with_its_line(slurm, tmp_path):
    for directive in REFUSED:
        (tmp_path / "job.sh").write_text(f"#!/bin/sh\n#SBATCH {directive}\ntrue\n")
        assert slurm.run("sbatch", "--hold", "job.sh", cwd=tmp_path, check=False).returncode, directive
        with pytest.raises(ValueError, match="script: line 2: "):
            read(directive)
