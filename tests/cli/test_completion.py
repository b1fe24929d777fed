"""The Tab key, in real shells."""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.keyboard import Keyboard
from tests.conftest import missing
from tests.harness.processes import free_port


@pytest.fixture(scope="module")
def scene(shared_cluster):
    """Job 1 is cancelled, and job 2 waits."""
    shared_cluster.put_queue("bio.align")
    shared_cluster.act(shared_cluster.submit(["true"]), "cancel")
    shared_cluster.submit(["true"], name="fit: a, b\n$(touch pwned)")
    (shared_cluster.work / "train.sh").touch()
    return shared_cluster


def environment(cluster, **extra):
    return cluster.env(PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}", **extra)


def need(shell):
    return shutil.which(shell) or missing(f"{shell} is not installed; on Debian, apt-get install {shell}")


def completed(terminal, typed):
    """The line once Tab has been pressed after `typed`. Ctrl-A then makes it an argument of echo."""
    terminal.type(f"{typed}\t\x01echo 'line'':' \n")
    line = terminal.expect(r"(?s)line: ([^\r]*)\r.*ready>")[1]
    assert "Error" not in terminal.text
    return line


def test_bash_completes_commands_options_jobs_queues_and_files(scene):
    with Keyboard(["bash", "--norc"], environment(scene, PS1="ready>"), scene.work, (24, 200)) as bash:
        bash.type("eval \"$(fairgrant completion bash)\"; echo load''ed\n")
        bash.expect(r"(?s)loaded.*ready>")
        for typed, rest in {
            "fairgrant canc": "el",
            "fairgrant jobs --sta": "te",
            "fairgrant cancel ": "2",
            "fairgrant retry ": "1",
            "fairgrant submit --env A=b --queue=b": "io.align",
            "fairgrant queues set bio.": "align",
            "fairgrant run -- sh tra": "in.sh",
        }.items():
            assert completed(bash, typed) == typed + rest


def test_zsh_completes_jobs_and_queues(scene):
    with Keyboard([need("zsh"), "-f"], environment(scene, PS1="ready>"), scene.work, (24, 200)) as zsh:
        start = "bindkey -e; autoload compinit; compinit -uD"
        zsh.type(f"{start}; eval \"$(fairgrant completion zsh)\"; echo load''ed\n")
        zsh.expect(r"(?s)loaded.*ready>")
        assert completed(zsh, "fairgrant cancel ") == "fairgrant cancel 2"
        assert completed(zsh, "fairgrant run -q b") == "fairgrant run -q bio.align"
    assert not (scene.work / "pwned").exists()


def test_fish_completes_jobs_with_their_names(scene):
    script = "fairgrant completion fish | source; complete -C 'fairgrant why '"
    done = subprocess.run(
        [need("fish"), "--no-config", "-c", script], env=environment(scene), capture_output=True, text=True
    )
    assert re.fullmatch(r"2\tfit: a  b\\n\$\(touch pwned\) \(waiting\)\n", done.stdout), done


@pytest.mark.parametrize("trouble", ["down", "silent", "wrong token"])
def test_a_server_that_cannot_answer_gives_nothing_and_no_message(scene, trouble):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = {"down": free_port(), "silent": silent.getsockname()[1], "wrong token": scene.port}[trouble]
        words = f"fairgrant show --url 127.0.0.1:{port} "
        env = {"_FAIRGRANT_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": 4}
        # A command would wait for the silent one for a minute.
        done = scene.cli(env={**env, "FAIRGRANT_TOKEN": "wrong"}, timeout=30)
    assert (done.stdout.strip(), done.stderr) == ("", "")
