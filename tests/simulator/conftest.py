import pytest


@pytest.fixture
def log(tmp_path):
    """`log(text)` or `log(bytes, name)` gives the path of a file that holds it."""

    def write(content, name="jobs.log"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write
