"""Which Python runs a gang's tracker."""

import os

import pytest

from fairgrant.agent.runner.steps import interpreter


@pytest.mark.parametrize(
    ("command", "first_line", "expected"),
    [
        ("/opt/env/bin/python3.12 -u fit.py -p", "", "/opt/env/bin/python3.12"),
        ("env A=1 python fit.py", "", "env A=1 python"),
        ("conda run -n python3 --live-stream python -m fit", "", "conda run -n python3 --live-stream python"),
        ("uv run --python python3.12 fit.py python", "", "uv run --python python3.12 python3"),
        ("./fit.py", "#!/opt/env/bin/python -u", "/opt/env/bin/python"),
        ("fit", "#! /usr/bin/env python3.12", "/usr/bin/env python3.12"),
        ("./fit.sh --language python", "#!/bin/sh", "python3"),
    ],
)
def test_it_is_the_one_that_the_command_runs(tmp_path, command, first_line, expected):
    program = tmp_path / "program"
    program.write_text(f"{first_line}\n")
    found = interpreter.of(command.encode().split(), lambda _: os.fsencode(program))
    assert found == expected.encode().split()
