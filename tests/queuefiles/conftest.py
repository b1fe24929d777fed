import pytest

from fairgrant.queuefiles import read_allocations


@pytest.fixture
def write(tmp_path):
    def write(content, name="fair.xml"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    """Import the inside of an <allocations> element."""
    return lambda body: read_allocations(write(f"<allocations>{body}</allocations>"))
