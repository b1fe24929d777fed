import pytest

import fairgrant
from fairgrant.client import task


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRGRANT_PROGRESS", str(tmp_path / "progress"))
    monkeypatch.setattr(task, "_next_write", 0.0)
    monkeypatch.setattr(task, "_INTERVAL_SECONDS", 3600)
    return tmp_path / "progress"


def test_small_steps_are_throttled_but_large_ones_and_the_end_are_not(file):
    written = []
    for fraction in (0.5, 0.501, 0.995, 0.999, 1, 7):
        fairgrant.progress(fraction)
        written.append(float(file.read_text()))
    assert written == [0.5, 0.5, 0.995, 0.995, 1, 1]


def test_outside_a_task_it_does_nothing(file, monkeypatch):
    monkeypatch.delenv("FAIRGRANT_PROGRESS")
    fairgrant.progress(0.5)
    assert not file.exists()


def test_a_file_that_cannot_be_written_does_not_fail_the_task(file):
    file.mkdir()
    assert fairgrant.progress(0.5) is None
