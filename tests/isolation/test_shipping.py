"""Workspaces and outputs are reached with the rights of their task's account."""

from fairgrant import Client
from tests.isolation.machine import IDS


def ship(lab, folder, script, *arguments, **fields):
    with Client(lab.url, lab.tokens["ana"]) as ana:
        job = ana.submit(["sh", "-c", script, *arguments], cwd=folder, ship=True, **fields).wait(60)
        return job.attempts()[-1], job.logs().decode(), job.outputs()


def test_a_workspace_is_its_accounts_alone_and_the_cache_is_closed_to_it(lab, tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/f").write_text("x")
    script = f'stat -c %u:%a .. . d d/f; ls {lab.folder}/state-n/shipped || echo closed; cp -r d "$0"'
    attempt, printed, (output,) = ship(
        lab, tmp_path, script, "{output}", output="copy", submitter={"umask": 0o027}
    )
    assert printed.split() == [*(f"{IDS['ana']}:{mode}" for mode in (700, 700, 750, 640)), "closed"]
    assert (attempt["state"], output["files"]) == ("succeeded", 1)


def test_an_output_that_its_account_cannot_read_is_not_sent(lab, tmp_path):
    attempt, _, outputs = ship(lab, tmp_path, 'echo x > "$0"; chmod 0 "$0"', "{output}", output="x")
    assert (attempt["reason"], outputs) == ("output_error", [])
    assert "Permission denied" in attempt["message"]
