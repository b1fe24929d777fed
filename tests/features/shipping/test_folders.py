"""What a folder becomes on its way, with no server."""

import contextlib
import os
import random
import shutil
import subprocess

import pytest

from fairgrant import Refused
from fairgrant.api import limits
from fairgrant.api.shipping import blobs, folders
from fairgrant.client.shipping import upload
from tests.conftest import missing
from tests.features.shipping.folders import Link, digest, entry, write


def listed(folder):
    return {each["path"] for each in upload.list_folder(str(folder)) if each["kind"] != "folder"}


def test_gitignore_files_mean_what_they_mean_to_git(tmp_path):
    if not shutil.which("git"):
        missing("git is not installed")
    names, parts = ["a", "b", "a.o", "c d"], ["a", "b", "*", "**", "*.o", "[ab]", "?", "c d"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["git", "init", "-q", tmp_path], env=env, check=True)
    chance = random.Random(5)

    def pattern():
        body = "/".join(chance.choices(parts, k=chance.choice([1, 1, 2, 3])))
        return (
            chance.choice(["", "", "!"]) + chance.choice(["", "", "/"]) + body + chance.choice(["", "", "/"])
        )

    for number in range(150):
        top = tmp_path / str(number)
        for _ in range(25):
            with contextlib.suppress(OSError):  # a file is in the way
                write(top, {"/".join(chance.choices(names, k=chance.randint(1, 4))): ""})
        for folder in [top, *sorted(path for path in top.glob("*") if path.is_dir())]:
            write(folder, {".gitignore": "\n".join(pattern() for _ in range(chance.randint(1, 4)))})
    command = ["git", "ls-files", "-z", "--others", "--exclude-standard"]
    by_git = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=True).stdout
    assert len(by_git) > 5000
    assert listed(tmp_path) == set(by_git.split("\0")[:-1])


def test_fairgrantignore_has_the_last_word_and_git_never_travels(tmp_path):
    ignores = {
        ".gitignore": "data/\n*.log",
        "data/.gitignore": "*",
        ".fairgrantignore": "!data/\n!*.csv\ndocs\n!.git",
    }
    others = ["data/a.csv", "data/b.bin", "x.log", "docs/a", ".git/HEAD", "sub/.git", "sub/a"]
    write(tmp_path, ignores | dict.fromkeys(others, ""))
    assert listed(tmp_path) == {".gitignore", ".fairgrantignore", "data/a.csv", "sub/a"}


def test_a_folder_in_a_repository_obeys_the_files_above_it_unless_they_ignore_it_whole(tmp_path):
    files = ["app/.env", "app/notes", "app/main", "app/build/x", "scratch/.env", "scratch/main"]
    rules = {".gitignore": ".env\n/app/build\nscratch", ".git/info/exclude": "notes"}
    write(tmp_path, rules | dict.fromkeys(files, ""))
    assert listed(tmp_path / "app") == {"main"}
    assert listed(tmp_path / "scratch") == {".env", "main"}


@pytest.mark.parametrize("text", [b"\xef\xbb\xbf.*\r\n\r\nb  \r\n", b"# caf\xe9\n[z-a]\nx\\\n.*\rb"])
def test_an_ignore_file_reads_the_same_however_it_was_saved(tmp_path, text):
    assert listed(write(tmp_path, {".gitignore": text, "a": "", "b": ""})) == {"a"}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"l": Link("/etc/passwd")}, "the link 'l' leads out of the folder"),
        ({"d/l": Link("../../x")}, "the link 'd/l' leads out"),
        ({"d/up": Link(".."), "l": Link("d/up/..")}, "the link 'l' leads out"),
        ({"a": Link("b"), "b": Link("a")}, "is part of a loop of links"),
        ({"d/" * 64 + "f": ""}, "limit of 64 levels"),
        ({os.fsdecode(b"caf\xe9"): ""}, "not UTF-8"),
        ({".gitignore": "a".encode("utf-16")}, "UTF-16"),
        (dict.fromkeys(map(str, range(101)), ""), "limit of 100 files"),
    ],
)
def test_a_folder_that_cannot_travel_is_refused_with_the_cause(tmp_path, monkeypatch, files, cause):
    monkeypatch.setattr(limits, "FOLDER_ENTRIES", 100)
    with pytest.raises(Refused, match=cause):
        listed(write(tmp_path, files))


def test_special_and_huge_files_are_refused_unread_unless_ignored(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(Refused, match=r"'pipe' is a named pipe.*\.fairgrantignore"):
        listed(tmp_path)
    write(tmp_path, {".fairgrantignore": "pipe", "huge": ""})
    os.truncate(tmp_path / "huge", limits.FOLDER_BYTES + 1)
    with pytest.raises(Refused, match="limit of 32 GiB at 'huge'"):
        listed(tmp_path)


def test_an_output_replaces_whatever_lay_at_or_in_the_way_of_its_path():
    base = [entry("a", "file"), {"path": "d", "kind": "folder"}, entry("d/old", "old"), entry("k", "kept")]
    laid = folders.overlay(base, [[entry("a/x", "1")], [entry("d", "2")]])
    assert laid == [entry("a/x", "1"), entry("d", "2"), entry("k", "kept")]


def test_contents_of_any_size_arrive_whole_in_batches_that_may_be_repeated(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_BYTES", 10)
    contents = {digest(each): each for each in (b"x" * size for size in (0, 3, 10, 11, 20, 35))}
    sizes = {name: len(content) for name, content in contents.items()}
    source, target = (
        blobs.Blobs(str(write(tmp_path / "a", contents))),
        blobs.Blobs(str(write(tmp_path / "b", {}))),
    )
    added = 0
    while missing := target.missing(sizes):
        body = source.read(batch := next(blobs.batches(missing, sizes)))
        assert sum(length for _, _, length in batch) <= 10
        added += target.take(body, sizes) + target.take(body, sizes)
    assert added == sum(sizes.values())
    assert {path.name: path.read_bytes() for path in (tmp_path / "b").iterdir()} == contents


def test_many_small_files_share_their_syncs(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", synced.append)
    monkeypatch.setattr(blobs, "_sync_file_system", lambda folder: synced.append(os.listdir(folder)))
    contents = {digest(str(number)): str(number).encode() for number in range(100)}
    body = b"".join(blobs.frame((name, 0, len(data)), data) for name, data in contents.items())
    blobs.Blobs(str(tmp_path), durable=True).take(body, {name: len(data) for name, data in contents.items()})
    before_naming, _ = synced
    assert len(before_naming) == 100
    assert contents.keys().isdisjoint(before_naming)


def test_the_users_and_a_worktrees_ignore_files_count(tmp_path, monkeypatch):
    home = write(tmp_path / "home", {".gitconfig": "[core]\nexcludesFile = ~/mine", "mine": "*.secret"})
    monkeypatch.setenv("HOME", str(home))
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@b", "-C", tmp_path / "main"]
    (tmp_path / "main").mkdir()
    for command in (["init"], ["commit", "--allow-empty", "-m", "x"], ["worktree", "add", "../linked"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    (tmp_path / "main/.git/info").mkdir(exist_ok=True)
    (tmp_path / "main/.git/info/exclude").write_text("local")
    folder = write(tmp_path / "linked", {"a.secret": "", "local": "", "kept": ""})
    assert listed(folder) == {"kept"}
