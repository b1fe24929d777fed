"""An import laid over the settings that are in force."""


def widenings(imported):
    return [warning for warning in imported.warnings if "access widens" in warning]


def test_what_the_file_does_not_declare_stays(read):
    current = {
        "queues": {"root": {"max": {"gpu": 8}}, "root.other": {"weight": 3}},
        "placement": [{"rule": "reject"}],
        "max_running_jobs_by_user": {"ana": 1, "*": 2},
    }
    merged = read('<queue name="a"/><userMaxAppsDefault>5</userMaxAppsDefault>').over(current).configuration
    assert merged["queues"] == {
        "root": {"max": {"gpu": 8}, "policy": "fair"},
        "root.other": {"weight": 3},
        "root.a": {"policy": "fair"},
    }
    assert merged["placement"] == [{"rule": "reject"}]
    assert merged["max_running_jobs_by_user"] == {"ana": 1, "*": 5}


def test_a_declared_queue_takes_the_files_settings_but_stays_closed(read):
    current = {"queues": {"root.a": {"max": {"cpu": 1}, "submitters": [], "half_life": 60}}}
    merged = read('<queue name="a"><minResources>vcores=4</minResources></queue>').over(current)
    kept = {"submitters": [], "half_life": 60}
    assert merged.configuration["queues"]["root.a"] == {"min": {"cpu": 4}, "policy": "fair", **kept}
    assert not widenings(merged)


def test_opening_root_warns_about_closed_queues_that_the_file_never_names(read):
    current = {"queues": {"root.secret": {"submitters": ["ana"]}, "root.open": {}}}
    merged = read('<queue name="root"><aclSubmitApps>*</aclSubmitApps></queue>').over(current)
    assert widenings(merged) == ["root.secret: access widens: everyone may now submit"]


def test_new_submitters_and_admins_are_named(read):
    current = {"queues": {"root.a": {"submitters": ["ana"]}}}
    merged = read(
        '<queue name="a"><aclSubmitApps>ana bio</aclSubmitApps>'
        "<aclAdministerApps>bo</aclAdministerApps></queue>"
    ).over(current)
    assert widenings(merged) == [
        "root.a: access widens: @bio, bo may now submit",
        "root.a: access widens: bo may now change any job",
    ]


def test_a_kept_list_that_undoes_the_files_is_pointed_out(read):
    current = {"queues": {"root": {"submitters": ["*"]}}}
    merged = read('<queue name="a"><aclSubmitApps>ana</aclSubmitApps></queue>').over(current)
    assert "root.a: lists already in force also admit everyone" in merged.warnings
