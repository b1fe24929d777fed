"""A Slurm script's files are read and written as its owner's account."""

from tests.isolation import machine


def test_a_script_has_its_accounts_rights_and_no_more(lab):
    shared, closed = lab.folder / "scripts", lab.folder / "scripts" / "roots"
    shared.mkdir()
    shared.chmod(0o777)
    closed.write_text("kept")
    closed.chmod(0o600)

    def run(directives):
        text = f"#!/bin/bash\n#SBATCH {directives}\nsrun id -un; cat"
        job = lab.submit(api=lab.api_for(lab.tokens["ana"]), command=["job.sh"], script=text, cwd=str(shared))
        lab.wait(job)
        return {**lab.attempts(job)[-1], "stdout": lab.logs(job).decode()}

    assert run("-o logs/%u.out")["state"] == "succeeded"
    made = shared / "logs" / "ana.out"
    assert made.read_text() == "ana\n"
    assert {path.stat().st_uid for path in (made, made.parent)} == {machine.IDS["ana"]}
    for directives in ("-o roots", "-i roots"):
        attempt = run(directives)
        assert (attempt["state"], attempt["stdout"]) == ("failed", "")
        assert "Permission denied" in attempt["message"]
    assert closed.read_text() == "kept"
