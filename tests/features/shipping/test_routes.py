"""What the server takes and shows, and to whom; and what `fetch` will and will not write."""

import io
import tarfile

import pytest

from fairgrant import Client, FairgrantError, Refused
from fairgrant.client.shipping import upload
from tests.dashboard.visitor import Visitor
from tests.features.shipping.folders import Link, digest, entry, read, succeeds, write
from tests.harness import wait_until
from tests.server.problems import problem

TREE = 'mkdir "$0"; printf one > "$0/a"; printf one > "$0/b"; chmod +x "$0/b"; ln -s a "$0/l"'
FETCHED = {"out/d/a": "one", "out/d/b": "one", "out/d/l": Link("a")}


def piece(content, named=None):
    return f"{digest(named or content)} 0 {len(content)}\n{content}"


def test_a_job_names_a_shipment_only_once_all_of_it_has_arrived_and_is_verified(apart):
    info = apart.api.post("/shipments", json={"entries": [entry("a", "by hand")]}).json()
    files, job = f"/shipments/{info['id']}/files", {"command": ["cat", "a"], "ship": info["id"]}
    assert info["missing"] == {digest("by hand"): 0}
    assert "its hash differs" in problem(apart.api.post(files, content=piece("by foot", "by hand")), 409)
    assert "not among the files" in problem(apart.api.post(files, content=piece("stowaway")), 422)
    assert "HASH OFFSET LENGTH" in problem(apart.api.post(files, content=piece("by hand")[:-1]), 422)
    assert "have not arrived" in problem(apart.api.post("/jobs", json=job), 422)
    assert apart.api.post(files, content=piece("by hand")).status_code == 204
    assert apart.logs(apart.wait(apart.submit(**job | {"cwd": None}))["id"]) == b"by hand"


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([entry("../a", "")], "not a plain relative path"),
        ([entry("/a", "")], "not a plain relative path"),
        ([entry("a\0", "")], "NUL"),
        ([entry("a", ""), entry("a", "x")], "listed twice"),
        ([{"path": "a", "kind": "link", "target": "b"}, entry("a/x", "")], "has something inside it"),
        ([{"path": "a", "kind": "link", "target": "/"}], "leads out"),
        ([{"path": "a", "kind": "file"}], "hash and size"),
        ([entry("a", "") | {"hash": "../../admin.token"}], "SHA-256"),
        ([entry("a", "") | {"size": 2**40}], "limit of 32 GiB"),
    ],
)
def test_a_list_that_could_not_be_laid_out_safely_is_refused(apart, entries, cause):
    assert cause in problem(apart.api.post("/shipments", json={"entries": entries}), 422)


def test_a_hash_neither_opens_nor_reveals_another_users_files(apart, project):
    job = succeeds(apart.ship(project({"key": "the admin's"}), "true"))
    id, eve = job.info["stages"][0]["ship"], apart.api_for(apart.add_user("eve"))
    problem(eve.get(f"/shipments/{id}"), 404)
    assert "no shipment" in problem(eve.post("/jobs", json={"command": ["true"], "ship": id}), 422)
    assert "no shipment" in problem(eve.post("/drivers", json={"ship": id}), 422)
    same = eve.post("/shipments", json={"entries": [entry("key", "the admin's")]}).json()
    assert (same["id"], same["missing"]) == (id, {digest("the admin's"): 0})
    hers = apart.submit(["true"], api=eve, held=True)
    problem(eve.post(f"/jobs/{hers}/outputs/files", json={"pieces": [[digest("the admin's"), 0, 5]]}), 404)


def test_an_agent_reaches_only_the_workspace_of_a_turn_that_it_has(apart, project):
    succeeds(apart.ship(project({"a": "another job's"}), "true"))
    job = apart.ship(project({"a": "mine"}), "echo up; sleep 600", exclude=["b"])
    wait_until(job.logs, "the task to start")
    agent, turn = apart.api_for(apart.agent_token), apart.turn_of(job)

    def ask(content):
        wanted = {"pieces": [[digest(content), 0, 4]]}
        return agent.post(f"/nodes/a/turns/{turn}/workspace/files", json=wanted)

    problem(ask("mine"), 410)
    agent.headers["Fairgrant-Agent"] = apart.identity("a")
    assert ask("mine").text == piece("mine")
    problem(ask("another job's"), 404)


def test_an_output_that_has_arrived_is_not_shown_and_not_kept_unless_its_attempt_succeeds(apart, project):
    job = apart.ship(project(), "echo up; sleep 600", "{output}", output="x", exclude=["b"])
    wait_until(job.logs, "the task to start")
    agent, path = apart.api_for(apart.agent_token), f"/nodes/a/turns/{apart.turn_of(job)}/output"
    agent.headers["Fairgrant-Agent"] = apart.identity("a")
    assert agent.put(path, json={"entries": [entry("x", "doomed")]}).json() == {digest("doomed"): 0}
    assert agent.post(f"{path}/files", content=piece("doomed")).status_code == 204

    def sweep():
        """Deleting any job of the owner's starts one."""
        succeeds(apart.ship(project({"a": "passing"}), "true")).remove()
        wait_until(lambda: digest("passing") not in apart.stored(), "the sweep")

    sweep()
    assert digest("doomed") in apart.stored()
    assert job.outputs() == job.cancel().wait(60).outputs() == []
    problem(agent.post(f"{path}/files", content=piece("doomed")), 410)
    sweep()
    wait_until(lambda: digest("doomed") not in apart.stored(), "the sweep to end")


def test_shipped_files_count_against_a_users_limit(apart, project):
    with Client(apart.url, apart.add_user("ivy")) as ivy:
        apart.client.set_settings(max_stored_bytes={"ivy": "100K"})
        ivy.ship(project({"a": "a" * 60_000}))
        assert 60_000 < ivy.limits()[0]["stored_bytes"] < 61_000
        folder, begun = project({"b": "b" * 60_000}), []
        for _ in range(2):
            with pytest.raises(Refused, match="max_stored_bytes"):
                ivy.ship(folder, progress=lambda *sent: begun.append(sent))
        assert begun == []


def test_a_file_that_changes_as_it_is_sent_is_read_again(apart, project):
    folder, changes = project({"log": "state 0"}), iter(range(1, 100))

    def change(sent, total):
        if not sent and ((number := next(changes)) == 1 or is_restless):
            (folder / "log").write_text(f"state {number}")

    is_restless = False
    job = succeeds(apart.client.submit(["cat", "log"], ship=apart.client.ship(folder, progress=change)))
    assert job.logs() == b"state 1"
    is_restless = True
    (folder / "log").write_text("restless")
    with pytest.raises(Refused, match="'log' keeps changing"):
        upload.send(apart.client._transport, str(folder), change)


@pytest.fixture(scope="module")
def tree(_apart):
    return succeeds(_apart.ship(write(_apart.work / "tree", {}), TREE, "{output}", output="out/d"))


def test_fetch_downloads_only_what_is_not_there(tree, tmp_path):
    moved = []
    for _ in range(2):
        tree.fetch(tmp_path / "new", progress=lambda received, total: moved.append(received))
    assert (read(tmp_path / "new"), moved) == (FETCHED, [0, 3])


@pytest.mark.parametrize(
    ("present", "cause"),
    [
        ({"out": Link("../elsewhere")}, "leads out of"),
        ({"out": "a file"}, "is not a folder"),
        ({"out/d/b/mine": "kept"}, "is a folder"),
    ],
)
def test_fetch_refuses_even_with_overwrite_to_leave_its_folder_or_to_remove_one(
    tree, tmp_path, present, cause
):
    write(tmp_path / "to", present)
    before = read(write(tmp_path, {"elsewhere": None}))
    with pytest.raises(Refused, match=cause):
        tree.fetch(tmp_path / "to", overwrite=True)
    assert read(tmp_path) == before


@pytest.mark.parametrize("present", [{"out/d": Link("../../else")}, {"out/d/a": Link("../../../else/a")}])
def test_overwrite_replaces_a_link_and_not_what_it_leads_to(tree, tmp_path, present):
    write(tmp_path, {"else/a": "precious"})
    with pytest.raises(Refused, match="differs"):
        tree.fetch(write(tmp_path / "to", present))
    tree.fetch(tmp_path / "to", overwrite=True)
    assert (read(tmp_path / "to"), read(tmp_path / "else")) == (FETCHED, {"a": "precious"})


def test_fetch_trusts_neither_the_servers_paths_nor_its_bytes(apart, project, tmp_path, monkeypatch):
    job = succeeds(apart.ship(project(), 'printf sound > "$0"', "{output}", output="x"))
    next(apart.data.glob(f"shipped/*/*/files/{digest('sound')}")).write_text("spoil")
    with pytest.raises(FairgrantError, match="its hash differs"):
        job.fetch(tmp_path / "to")
    monkeypatch.setattr(
        job, "outputs", lambda **_: [{"stage": "main", "task": 0, "entries": [entry("../escaped", "")]}]
    )
    with pytest.raises(Refused, match="not a plain relative path"):
        job.fetch(tmp_path / "to")
    assert read(tmp_path) == {"to": None}


def test_fetch_says_why_a_job_has_nothing_to_fetch(apart, project):
    plain = apart.submit(["true"], held=True)
    waiting = apart.ship(project(), "true", "{output}", output="x", held=True).id
    for job, cause in ((plain, "not submitted with --ship"), (waiting, "is still waiting")):
        done = apart.cli("fetch", job, check=False)
        assert (done.returncode, done.stdout) == (1, "")
        assert cause in done.stderr
    with pytest.raises(Refused, match="not submitted with --ship"):
        apart.client.job(plain).fetch()
    with pytest.raises(Refused, match="no stage 'mian'"):
        apart.client.job(waiting).outputs(stage="mian")


def test_a_jobs_page_offers_its_outputs_to_its_owner_alone(apart, project, tree, tmp_path):
    name = '<b>"é.html'
    job = succeeds(apart.ship(project(), 'printf "<script>" > "$0"', "{output}", output=name))
    owner = Visitor(apart.url).sign_in(apart.admin_token)
    assert f"{name} Task 0 1 8 B" in owner.words(f"jobs/{job.id}")
    file = owner.get(f"jobs/{job.id}/outputs?stage=main&task=0")
    assert (file.text, file.headers["Content-Type"]) == ("<script>", "application/octet-stream")
    assert file.headers["Content-Disposition"].startswith("attachment;")
    unnamed = succeeds(apart.ship(project(), "echo made > new"))
    assert "New and changed files Task 0 1 5 B" in owner.words(f"jobs/{unnamed.id}")

    for number, source in enumerate(
        [owner.get(f"jobs/{tree.id}/outputs"), apart.api.get(f"/jobs/{tree.id}/outputs/archive")]
    ):
        with tarfile.open(fileobj=io.BytesIO(source.content)) as archive:
            archive.extractall(tmp_path / str(number), filter="data")
        assert read(tmp_path / str(number)) == FETCHED

    other = Visitor(apart.url).sign_in(apart.add_user("ole")).words(f"jobs/{tree.id}")
    assert "Its folder was shipped" in other
    assert "Download" not in other
