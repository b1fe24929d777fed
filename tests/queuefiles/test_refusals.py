"""A bad file gets one message with the file, the queue and the cause."""

import pytest

from fairgrant.queuefiles import QueueFileError, read_allocations, read_toml


def refusal(reader, path):
    with pytest.raises(QueueFileError) as caught:
        reader(path)
    assert str(caught.value).startswith(f"{path}: ")
    return str(caught.value)


@pytest.mark.parametrize(
    ("inside", "cause"),
    [
        ("<weight>-1</weight>", "weight: -1 is out of range"),
        ("<weight>NaN</weight>", "not a finite number"),
        ("<weight>Infinity</weight>", "not a finite number"),
        ("<weight>1e999</weight>", "not a finite number"),
        ("<weight>1,5</weight>", "not a finite number"),
        ("<weight/>", "not a finite number"),
        ("<maxRunningApps>-1</maxRunningApps>", "0 or more"),
        ("<minSharePreemptionTimeout>1.5</minSharePreemptionTimeout>", "whole number"),
        ("<minResources>-1024 mb, 2 vcores</minResources>", "negative"),
        ("<maxResources>vcores=-2</maxResources>", "negative"),
        ("<maxResources>vcores=</maxResources>", "plain number"),
        ("<maxResources>memory-mb=4G</maxResources>", "plain number"),
        ("<maxResources>memory=4096</maxResources>", "memory-mb="),
        ("<maxResources>10,000 mb, 2 vcores</maxResources>", "not a resource string"),
        ("<maxResources>1024</maxResources>", "not a resource string"),
        ("<maxResources></maxResources>", "not a resource string"),
        ("<maxResources>,=</maxResources>", "not allowed"),
        ("<maxResources>1 mb, 2 mb</maxResources>", "twice"),
        pytest.param(f"<maxResources>{'1' * 4001}</maxResources>", "limit of 4,000", id="long"),
        ("<maxResources>150%</maxResources>", "more than the whole cluster"),
        ("<minResources>vcores=4</minResources><maxResources>vcores=2</maxResources>", "above the maximum"),
        ("<schedulingPolicy>os.system</schedulingPolicy>", "os.system"),
        ('<schedulingPolicy>fifo</schedulingPolicy><queue name="c"/>', "leaves only"),
        ('<queue name="c.d"/>', "has a dot"),
        ('<queue name="c d"/>', "not allowed"),
        ('<queue name=" "/>', "has no name"),
    ],
)
def test_a_bad_setting_is_refused_with_its_queue(write, inside, cause):
    path = write(f'<allocations><queue name="a"><queue name="b">{inside}</queue></queue></allocations>')
    message = refusal(read_allocations, path)
    assert " root.a.b: " in message
    assert cause in message


def test_a_minimum_above_the_default_maximum_names_the_default(write):
    path = write(
        '<allocations><queue name="a"><minResources>vcores=4</minResources></queue>'
        "<queueMaxResourcesDefault>vcores=2</queueMaxResourcesDefault></allocations>"
    )
    assert "<queueMaxResourcesDefault>: queue root.a: min" in refusal(read_allocations, path)


def many_queues(count):
    return "".join(f'<queue name="q{number}"/>' for number in range(count))


BAD_XML = {
    "empty": ("", "line 1: broken XML"),
    "unclosed": ('\n\n<allocations>\n<queue name="a">\n</allocations>', "line 5: broken XML: mismatched tag"),
    "bytes": (b"<allocations>\xff</allocations>", "broken XML"),
    "encoding": ('<?xml version="1.0" encoding="klingon"?><allocations/>', "save it as UTF-8"),
    "capacity scheduler": ("<configuration><property/></configuration>", "not <allocations>"),
    "entity": ('<!DOCTYPE a [<!ENTITY x "y"><!ENTITY z "&x;&x;">]><allocations>&z;</allocations>', "entity"),
    "external": ('<!DOCTYPE a [<!ENTITY x SYSTEM "other.xml">]><allocations>&x;</allocations>', "entity"),
    "default attribute": ('<!DOCTYPE a [<!ATTLIST queue name CDATA "x">]><allocations/>', "ATTLIST"),
    "namespace": (f'<allocations xmlns="{"x" * 300}"/>', "namespace"),
    "deep elements": ("<allocations>" + "<a>" * 100_000, "limit of 32"),
    "deep queues": (
        "<allocations>" + '<pool name="a">' * 16 + "</pool>" * 16 + "</allocations>",
        "limit of 16",
    ),
    "many queues": (f"<allocations>{many_queues(10_001)}</allocations>", "limit of 10,000"),
    "many elements": (f"<allocations>{'<a/>' * 250_000}</allocations>", "limit of 250,000"),
    "large": (" " * (8 * 2**20 + 1), "limit of 8 MiB"),
}


@pytest.mark.parametrize(("content", "cause"), BAD_XML.values(), ids=BAD_XML)
def test_broken_and_expanding_xml_is_refused(write, content, cause):
    assert cause in refusal(read_allocations, write(content))


BAD_TOML = {
    "misspelt": ("[queues.a]\nwieght = 2", "queue root.a: wieght: unknown field; did you mean 'weight'?"),
    "misspelt table": (
        "[queues.a]\nmaxx = {cpu = 2}",
        "queue root.a: maxx: unknown field; did you mean 'max'?",
    ),
    "misspelt top": ("[queue.a]\nweight = 2", "did you mean 'queues'?"),
    "read-only": ("[queues.a]\nrunning_jobs = 2", "queue root.a: running_jobs"),
    "negative": ("[queues.a]\nweight = -1", "queue root.a: weight: -1 is out of range"),
    "nan": ("[queues.a]\nweight = nan", "queue root.a: weight"),
    "inf": ("[queues.a]\nweight = inf", "queue root.a: weight"),
    "min above max": ("[queues.a]\nmin.cpu = 4\nmax.cpu = 2", "queue root.a: min: the minimum of 4 cpu"),
    "no unit": ("[queues.a]\nmax.memory = 4096", "queue root.a: max: memory: 4096 would be bytes"),
    "stray": ("[queues.a.max]\ncpu = 4\nweight = 2", "queue root.a: weight would be a resource of max"),
    "twice": ('[queues.a]\nweight = 1\n[queues."root.a"]\nweight = 2', "queue root.a: it has two tables"),
    "no table": ("[queues]\nweight = 2", "settings belong in a queue's table"),
    "array": ('[[queues]]\nname = "a"', "a table of its own"),
    "path": ('[queues."a b"]', "not a queue's path"),
    "rule": ('[[placement]]\nrule = "moon"', "placement.0.rule"),
    "syntax": ("[queues.a]\npolicy = fair", "line 2"),
    "empty": ("# nothing\n", "is empty"),
    "xml": ("<allocations/>", "queues import"),
    "utf-16": ("[queues.a]".encode("utf-16"), "save it as UTF-8"),
    "deep queues": ("[queues" + ".a" * 16 + "]", "limit of 16"),
    "deep key": ("a." * 1_000_000 + "a = 1", "more than 64 parts"),
    "many tables": ("\n[a]" * 100_001, "limit of 100,000"),
    "deep array": ("a = " + "[" * 100_000, "nested too deeply"),
    "large": (" " * (8 * 2**20 + 1), "limit of 8 MiB"),
}


@pytest.mark.parametrize(("content", "cause"), BAD_TOML.values(), ids=BAD_TOML)
def test_bad_toml_is_refused(write, content, cause):
    assert cause in refusal(read_toml, write(content, "queues.toml"))


@pytest.mark.parametrize("reader", [read_toml, read_allocations])
def test_a_missing_file_is_refused(tmp_path, reader):
    assert "No such file" in refusal(reader, tmp_path / "gone")
