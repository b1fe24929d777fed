"""Allocation files from public repositories."""

import json

import pytest

from fairgrant.queuefiles import read_allocations, read_toml, to_toml


@pytest.fixture
def files(shared_data):
    found = sorted((shared_data / "allocations").glob("*.xml"))
    assert found
    return found


def expected_reading(file):
    reading = json.loads(file.with_suffix(".expected.json").read_text())
    for settings in reading.values():
        for amounts in (settings.get("min", {}), settings.get("max", {})):
            if (size := amounts.pop("memory_mib", None)) is not None:
                amounts["memory"] = size if isinstance(size, str) else size * 2**20
    return reading


def assert_reads_as_expected(file, queues):
    expected = expected_reading(file)
    found = {path: {key: queues[path][key] for key in settings} for path, settings in expected.items()}
    assert found == expected, file.name


def test_every_file_imports_to_its_expected_reading(files):
    for file in files:
        queues = read_allocations(file).configuration["queues"]
        assert_reads_as_expected(file, queues)
        assert queues.keys() - expected_reading(file).keys() <= {"root", "root.default"}


def test_every_file_can_be_imported_over_the_one_before(files, cluster):
    for file in files:
        merged = read_allocations(file).over(cluster.client.configuration())
        cluster.client.apply_configuration(merged.configuration)
        assert_reads_as_expected(file, {queue["path"]: queue for queue in cluster.client.queues()})
        again = read_allocations(file).over(cluster.client.configuration())
        assert cluster.client.apply_configuration(again.configuration)["changes"] == [], file.name


def test_every_file_can_be_applied_as_toml(files, cluster, write):
    for file in files:
        path = write(to_toml(read_allocations(file).configuration), "queues.toml")
        cluster.client.apply_configuration(read_toml(path))
        assert_reads_as_expected(file, {queue["path"]: queue for queue in cluster.client.queues()})
