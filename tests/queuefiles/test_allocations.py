"""How each part of an allocation file is read."""

import pytest

from fairgrant.queuefiles import read_allocations

MIB = 2**20


def queue(name, inside="", **settings):
    elements = "".join(f"<{tag}>{text}</{tag}>" for tag, text in settings.items())
    return f'<queue name="{name}">{elements}{inside}</queue>'


def settings(imported, key):
    return {path: own[key] for path, own in imported.configuration["queues"].items() if key in own}


def warned(imported, *words):
    return any(all(word in warning for word in words) for warning in imported.warnings)


@pytest.mark.parametrize(
    ("text", "amounts", "warning"),
    [
        ("1024 mb, 2 vcores", {"cpu": 2, "memory": 1024 * MIB}, None),
        ("2vcores,1024MB", {"cpu": 2, "memory": 1024 * MIB}, None),
        ("\n  1024 mb 2 VCores\n", {"cpu": 2, "memory": 1024 * MIB}, None),
        ("1024.0 mb, 2.9 vcores", {"cpu": 2, "memory": 1024 * MIB}, "cut to 2"),
        ("1024 mb, 0 vcores", {"cpu": 0, "memory": 1024 * MIB}, "real cap"),
        ("1024 mb", {"memory": 1024 * MIB}, "only memory"),
        ("1.5 GB, 2 vcores", {"cpu": 2, "memory": 1536 * MIB}, "YARN refuses"),
        ("50%", {"cpu": "50%", "memory": "50%"}, "cpu and memory only"),
        ("50.0 %", {"cpu": "50%", "memory": "50%"}, "cpu and memory only"),
        ("50% cpu, 25% memory", {"cpu": "50%", "memory": "25%"}, "every other resource"),
        ("12.5 % MEMORY,50%cpu", {"cpu": "50%", "memory": "12.5%"}, "every other resource"),
        ("vcores=2, memory-mb=1024, gpu=1", {"cpu": 2, "memory": 1024 * MIB, "gpu": 1}, None),
        ("yarn.io/gpu = 4", {"gpu": 4}, None),
        ("resource-1=4", {"resource-1": 4}, "agents offer"),
        ("vcores=50%, memory-mb=25.0%", {"cpu": "50%", "memory": "25%"}, None),
        ("vcores=50%", {"cpu": "50%"}, None),
        ("vcores=50%, memory-mb=8", {"cpu": "50%", "memory": 8 * MIB}, "mixes"),
    ],
)
def test_every_form_of_resource_string_is_read(read, text, amounts, warning):
    imported = read(queue("a", maxResources=text))
    assert settings(imported, "max") == {"root.a": amounts}
    assert warned(imported, "root.a: <maxResources>", warning or "") == bool(warning)


def test_a_percentage_minimum_takes_effect_and_says_so(read):
    imported = read(queue("a", minResources="vcores=10%"))
    assert settings(imported, "min") == {"root.a": {"cpu": "10%"}}
    assert warned(imported, "root.a", "minResources", "YARN ignores")


@pytest.mark.parametrize(
    ("text", "weight"), [(".25", 0.25), ("0.5f", 0.5), ("2D", 2), (" 1e2 ", 100), ("0", 0)]
)
def test_decimals_follow_java(read, text, weight):
    assert settings(read(queue("a", weight=text)), "weight") == {"root.a": weight}


@pytest.mark.parametrize(("text", "protected"), [("TRUE", False), ("false", True), ("yes", True)])
def test_only_true_allows_preemption(read, text, protected):
    imported = read(queue("a", allowPreemptionFrom=text))
    assert settings(imported, "protected") == {"root.a": protected}
    assert warned(imported, "read as false") == (text == "yes")


def test_names_are_trimmed_and_root_is_found_in_any_case(read):
    imported = read(queue("ROOT", '<pool name=" a " type="parent"/>', weight=2) + queue("b"))
    assert list(imported.configuration["queues"]) == ["root", "root.a", "root.b"]
    assert settings(imported, "parent") == {"root.a": True}
    assert warned(imported, "root.b", "beside root")


def test_the_last_of_a_repeated_setting_counts(read):
    imported = read(queue("a", weight=2, maxRunningApps=3) + queue("a", weight=5))
    assert imported.configuration["queues"]["root.a"] == {
        "weight": 5,
        "max_running_jobs": 3,
        "policy": "fair",
    }
    assert warned(imported, "root.a", "<weight>", "last one")


def test_what_is_skipped_is_named_with_its_queue(read):
    inside = queue("a", maxAMShare="0.5f", maxResource="1 mb", userMaxAppsDefault=1, minMaps=2)
    imported = read(inside + '<weight>3</weight><reservation-agent/><queue name="b" weight="2"/>')
    assert warned(imported, "root.a: <maxAMShare> is skipped")
    assert warned(imported, "root.a: <maxResource>", "did you mean <maxResources>")
    assert warned(imported, "root.a: <userMaxAppsDefault>", "belongs directly under <allocations>")
    assert warned(imported, "root.a: <minMaps> is skipped")
    assert warned(imported, "<weight> is skipped: it belongs in a <queue>")
    assert warned(imported, "<reservation-agent> is skipped")
    assert warned(imported, "root.b", "attribute 'weight'")
    assert not settings(imported, "weight")


def test_a_file_that_reads_the_same_here_draws_no_warning(read):
    imported = read(
        queue("a", weight=2, maxResources="8 mb, 1 vcores")
        + "<defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>"
        + '<queuePlacementPolicy><rule name="specified"/><rule name="default"/></queuePlacementPolicy>'
    )
    assert imported.warnings == []


def test_a_queue_without_a_policy_takes_yarns_default_and_not_its_parents(read):
    imported = read(queue("a", queue("b"), schedulingPolicy="DRF"))
    assert settings(imported, "policy") == {"root": "fair", "root.a": "drf", "root.a.b": "fair"}
    assert warned(imported, "root, root.a.b: no policy is named")
    assert warned(imported, "root.a: drf below a fair parent")


def test_a_policy_may_be_a_java_class(read):
    name = "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.policies.FifoPolicy"
    assert settings(read(queue("a", schedulingPolicy=name)), "policy")["root.a"] == "fifo"


def test_a_fifo_default_reaches_leaves_only(read):
    imported = read(
        queue("a", queue("b")) + '<queue name="c" type="parent"/>'
        "<defaultQueueSchedulingMode>FIFO</defaultQueueSchedulingMode>"
    )
    fifo = {path for path, policy in settings(imported, "policy").items() if policy == "fifo"}
    assert fifo == {"root.a.b", "root.default"}
    assert warned(imported, "root, root.a, root.c", "leaves only")


def test_default_limits_reach_every_queue_without_its_own(read):
    imported = read(
        queue("a", maxRunningApps=2)
        + queue("b", maxResources="vcores=1")
        + "<queueMaxAppsDefault>9</queueMaxAppsDefault>"
        + "<queueMaxResourcesDefault>vcores=8</queueMaxResourcesDefault>"
    )
    assert settings(imported, "max_running_jobs") == {"root": 9, "root.a": 2, "root.b": 9, "root.default": 9}
    cores = {path: amounts["cpu"] for path, amounts in settings(imported, "max").items()}
    assert cores == {"root": 8, "root.a": 8, "root.b": 1, "root.default": 8}
    assert warned(imported, "queueMaxAppsDefault", "whole cluster")


def test_users_limits_are_imported(read):
    imported = read(
        '<user name="ana"><maxRunningApps>2147483647</maxRunningApps></user>'
        '<user name="*"><maxRunningApps>7</maxRunningApps></user><userMaxAppsDefault>3</userMaxAppsDefault>'
    )
    assert imported.configuration["max_running_jobs_by_user"] == {"ana": 10**9, "*": 3}
    assert warned(imported, "user ana", "lowered")
    assert warned(imported, "<user> is skipped", "'*'")


def test_task_sizes_and_childrens_maximums_are_imported(read):
    child = queue("b", maxContainerAllocation="vcores=8") + queue("c", maxContainerAllocation="50%")
    imported = read(queue("a", child, maxContainerAllocation="vcores=4", maxChildResources="vcores=50%"))
    assert settings(imported, "max_task") == {"root.a": {"cpu": 4}, "root.a.b": {"cpu": 8}}
    assert settings(imported, "child_max") == {"root.a": {"cpu": "50%"}}
    assert warned(imported, "root.a.b: <maxContainerAllocation>", "limit of root.a")
    assert warned(imported, "root.a.c: <maxContainerAllocation> is skipped")


def test_spark_pools_default_to_fifo_and_share_cores(read):
    imported = read(
        '<pool name="a.b"><schedulingMode>FAIR</schedulingMode><minShare>2</minShare></pool>'
        '<pool name="c"><weight> </weight></pool>'
    )
    assert imported.configuration["queues"] == {
        "root": {"policy": "fair", "fair_resource": "cpu"},
        "root.a_dot_b": {"policy": "fair", "fair_resource": "cpu", "min": {"cpu": 2}},
        "root.c": {"policy": "fifo"},
    }
    assert warned(imported, "root.c", "fifo as in Spark")
    assert warned(imported, "'a.b'", "_dot_")


def test_mr1_limits_on_jobs_are_imported_and_its_slots_are_not(read):
    imported = read(
        '<pool name="a"><maxMaps>5</maxMaps><maxRunningJobs>4</maxRunningJobs></pool><pool name="b"/>'
        "<poolMaxJobsDefault>2</poolMaxJobsDefault><userMaxJobsDefault>3</userMaxJobsDefault>"
        "<defaultPoolSchedulingMode>fifo</defaultPoolSchedulingMode>"
    )
    assert settings(imported, "max_running_jobs") == {"root.a": 4, "root.b": 2, "root.default": 2}
    assert settings(imported, "policy")["root.b"] == "fifo"
    assert imported.configuration["max_running_jobs_by_user"] == {"*": 3}
    assert warned(imported, "root.a: <maxMaps> is skipped")


def test_a_minimum_timeout_alone_preempts_for_the_minimum_only(read):
    imported = read(queue("a", minResources="vcores=1", minSharePreemptionTimeout=30) + queue("b"))
    assert settings(imported, "preempt_after") == {"root.a": 30}
    assert settings(imported, "preempt_threshold") == {"root.a": 0}
    assert warned(imported, "turn preemption on")


def test_a_share_timeout_brings_yarns_threshold_of_a_half(read):
    child = queue("b", fairSharePreemptionTimeout=10, minResources="vcores=1")
    imported = read(
        queue("a", child, minSharePreemptionTimeout=10) + queue("c", fairSharePreemptionTimeout=5)
    )
    assert settings(imported, "preempt_after") == {"root.a": 10, "root.c": 5}
    assert settings(imported, "preempt_threshold") == {"root.a": 0, "root.a.b": 0.5, "root.c": 0.5}


def test_of_two_timeouts_the_nearer_counts_and_then_the_shorter(read):
    imported = read(
        queue("a", minSharePreemptionTimeout=300)
        + queue("b", fairSharePreemptionThreshold=7)
        + "<defaultFairSharePreemptionTimeout>60</defaultFairSharePreemptionTimeout>"
        + "<fairSharePreemptionTimeout>1</fairSharePreemptionTimeout>"
        + "<defaultMinSharePreemptionTimeout>90</defaultMinSharePreemptionTimeout>"
        + "<defaultFairSharePreemptionThreshold>.2</defaultFairSharePreemptionThreshold>"
    )
    assert settings(imported, "preempt_after") == {"root": 60, "root.a": 300}
    assert settings(imported, "preempt_threshold") == {"root": 0.2, "root.b": 1}
    assert warned(imported, "root.a: minSharePreemptionTimeout (300s)", "(60s)", "preempt_after of 300s")
    assert warned(imported, "root.b", "outside 0 to 1")


def test_a_threshold_alone_does_not_turn_preemption_on(read):
    imported = read(queue("a", fairSharePreemptionThreshold=0.8))
    assert not settings(imported, "preempt_after")


@pytest.mark.parametrize(
    ("text", "entries", "warning"),
    [
        ("ana,bo bio,ml", ["ana", "bo", "@bio", "@ml"], None),
        ("ana", ["ana"], None),
        ("ana ", ["ana"], None),
        (" bio, ml", ["@bio", "@ml"], None),
        (" ", [], None),
        ("*", ["*"], None),
        ("* ", ["*"], None),
        ("ana *", ["*"], None),
        ("", [], "admits nobody"),
        ("ana, bo", ["ana", "@bo"], "read as groups"),
        ("\n    ana\n  ", ["@ana"], "read as groups"),
        ("ana,*", ["ana"], "'*'"),
        ("@bio", [], "'@bio'"),
        ("ana Domain Users", ["ana"], "'Domain Users'"),
    ],
)
def test_every_form_of_acl_admits_no_more_than_in_yarn(read, text, entries, warning):
    imported = read(queue("root", queue("a", aclSubmitApps=text), aclSubmitApps=" ", aclAdministerApps=text))
    assert settings(imported, "submitters") == {"root": [], "root.a": entries}
    assert settings(imported, "admins") == {"root": entries}
    assert warned(imported, "root.a: <aclSubmitApps>", warning or "") == bool(warning)


def test_a_list_that_yarn_would_not_enforce_is_enforced_with_a_warning(read):
    imported = read(queue("a", aclSubmitApps="ana", aclAdministerApps="bo"))
    assert settings(imported, "submitters") == {"root.a": ["ana"]}
    assert warned(imported, "root.a: <aclSubmitApps> is enforced here")
    assert warned(imported, "root: has no <aclAdministerApps>")


def test_a_wildcard_that_opens_queues_is_pointed_out(read):
    imported = read(queue("root", queue("a", aclSubmitApps="ana"), aclAdministerApps="*"))
    assert warned(imported, "root: <aclAdministerApps> is *")
    assert warned(imported, "root.a: <aclSubmitApps> keeps nobody out")


def rules(read, text):
    imported = read(f'<queue name="users" type="parent"/><queuePlacementPolicy>{text}</queuePlacementPolicy>')

    def brief(rule):
        return {key: brief(value) if key == "under" else value for key, value in rule.items() if value}

    return imported, [brief(rule) for rule in imported.configuration["placement"]]


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ('<rule name="specified"/>', {"rule": "specified", "create": True}),
        ('<rule name="specified" create="false"/>', {"rule": "specified"}),
        ('<rule name="user" create="TRUE"/>', {"rule": "user", "create": True}),
        ('<rule name="primaryGroup" create="no"/>', {"rule": "primary_group"}),
        ('<rule name="secondaryGroupExistingQueue"/>', {"rule": "any_group"}),
        ('<rule name="default"/>', {"rule": "default", "create": True}),
        ('<rule name="default" queue="x.y" create="false"/>', {"rule": "default", "queue": "root.x.y"}),
        ('<rule name="reject"/>', {"rule": "reject"}),
        ('<specified create="false"/>', {"rule": "specified"}),
        (
            '<rule name="nestedUserQueue"><rule name="primaryGroup" create="false"/></rule>',
            {"rule": "user", "create": True, "under": {"rule": "primary_group"}},
        ),
        (
            '<rule name="primaryGroup"><rule name="default" queue="root.users" create="false"/></rule>',
            {"rule": "primary_group", "create": True, "under": {"rule": "default", "queue": "root.users"}},
        ),
    ],
)
def test_every_form_of_placement_rule_is_read(read, text, rule):
    assert rules(read, text)[1] == [rule]


@pytest.mark.parametrize(
    "text",
    [
        '<rule name="byMoon"/>',
        '<rule name="nestedUserQueue"/>',
        '<rule name="nestedUserQueue"><rule name="byMoon"/></rule>',
        '<rule name="user"><rule name="reject"/></rule>',
        '<rule name="user"><rule name="user"><rule name="default"/></rule></rule>',
    ],
)
def test_a_rule_that_cannot_be_read_is_skipped_whole(read, text):
    imported, found = rules(read, text + '<rule name="reject"/>')
    assert found == [{"rule": "reject"}]
    assert warned(imported, "placement rule 1", "is skipped")


def test_rules_that_yarn_would_refuse_are_kept_with_a_warning(read):
    imported, found = rules(read, '<rule name="user"/><rule name="default"/>')
    assert len(found) == 2
    assert warned(imported, "placement rule 2", "always decides")
    imported, _ = rules(read, '<rule name="default" queue="gone" create="false"/>')
    assert warned(imported, "placement rule 1", "root.gone")
    assert warned(imported, "no placement rule always decides")


CLEAN = '<?xml version="1.0"?>\n<allocations>\n<queue name="é"><weight>2</weight></queue>\n</allocations>\n'


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        f"\n\n{CLEAN}".encode(),
        CLEAN.replace("?>", ' encoding="ISO-8859-1"?>').encode("latin-1"),
        CLEAN.replace("?>", "?><!DOCTYPE allocations>").encode(),
        CLEAN.replace("<allocations>", '<allocations xmlns="urn:example">').encode(),
        CLEAN.replace(">2<", "><!-- was 1 --><![CDATA[2]]><").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(write, data):
    assert read_allocations(write(data)) == read_allocations(write(CLEAN))
