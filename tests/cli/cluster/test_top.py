"""`fairgrant top` in a real terminal."""

import re
import termios

import pytest

from tests.cli.keyboard import Keyboard
from tests.harness import wait_until


def top(cluster, size=(24, 100)):
    return Keyboard([*cluster.program, "top", "--interval", "0.2s"], cluster.env(), size=size)


def last_frame(terminal):
    """The rows of the last picture that has been drawn to its end."""
    frames = wait_until(lambda: re.findall(r"(?s)Fairgrant at.*?q quit", terminal.text), "a picture")
    return frames[-1].splitlines()


def test_it_follows_the_cluster_and_switches_views(live):
    with top(live) as terminal:
        terminal.expect("No live jobs")
        job = live.submit(live.gate().command(), count=10, name="[bold]\x1b[2Jfit")
        terminal.expect(rf"{job} +\[bold\]\\x1b\[2Jfit +admin +default +running +0/10 +8 ")
        terminal.expect(r"cpu +━+ 8/8")
        terminal.expect(r"default +1 +0 +8 cpu +8 cpu +10 cpu")
        terminal.type("n")
        terminal.expect(r"b +ready +4/4")
        terminal.type("q")
        assert terminal.wait() == 0


def test_it_fits_a_terminal_that_shrinks(live):
    for number in range(20):
        live.submit(["true"], held=True, name=f"{number} {'a long name ' * 15}")
    with top(live) as terminal:
        assert len(last_frame(terminal)) == 24
        termios.tcsetwinsize(terminal.master, (12, 60))
        wait_until(lambda: len(last_frame(terminal)) == 12, "a smaller picture")
        rows = last_frame(terminal)
        assert max(map(len, rows)) <= 60
        assert "held" in rows[-2]


@pytest.mark.parametrize(("ending", "code"), [("\x03", 130), (None, 143)])
def test_it_gives_the_terminal_back_however_it_ends(live, ending, code):
    with top(live) as terminal:
        terminal.expect("q quit")
        assert not terminal.echoes
        terminal.type(ending) if ending else terminal.process.terminate()
        assert terminal.wait() == code
        assert terminal.echoes
        assert b"\x1b[?1049l" in terminal.raw


def test_it_outlasts_its_server(cluster):
    with top(cluster) as terminal:
        terminal.expect("q quit")
        cluster.server.kill()
        terminal.expect("Out of date")
        cluster.start().submit(["true"], name="afterwards")
        terminal.expect("(?s)afterwards.*q quit")
        assert "Out of date" not in "".join(last_frame(terminal))


def test_a_pipe_gets_one_plain_picture_of_the_chosen_jobs(live):
    live.put_queue("bio")
    live.submit(["true"], held=True, name="chosen", queue="bio")
    live.submit(["true"], held=True, name="other")
    text = live.cli("top", "--queue", "bio").stdout
    assert "chosen" in text
    assert not re.search("other|quit|\x1b", text)
