"""Fields that are typed below a table's heading, where TOML makes them part of the table."""

import pytest

from tests.dashboard.visitor import Visitor, words

COMMAND = 'command = ["true"]\n'


@pytest.mark.parametrize(
    ("text", "key", "table"),
    [
        (COMMAND + "[resources]\ncpu = 1\nretries = 3\n", "retries", "resources"),
        (COMMAND + '[ env ]\r\nA = "1"\r\ntime-limit = "1h"\r\n', "time-limit", "env"),
        (COMMAND + '[env]\nmemory = "4G"\n', "memory", "env"),
        (COMMAND + '[require]\ndisk = "ssd"\nqueue = "bio"\n', "queue", "require"),
        (COMMAND + '[grid]\nk = [1, 2]\nexclude = ["a"]\n', "exclude", "grid"),
        (f'[[stages]]\nname = "a"\n{COMMAND}[stages.env]\ntime_limit = 60\n', "time_limit", "env"),
    ],
)
def test_a_field_below_a_table_is_refused_by_name(shared_cluster, text, key, table):
    (shared_cluster.work / "job.toml").write_text(text)
    done = shared_cluster.cli("submit", "--file", "job.toml", check=False)
    assert f"job.toml: {key} stands below [{table}]" in done.stderr
    with Visitor(shared_cluster.url) as admin:
        reply = admin.sign_in(shared_cluster.admin_token).send_form("jobs/new", file=text)
    assert f"{key} stands below [{table}]" in words(reply)


def test_such_a_name_is_kept_where_it_is_clearly_meant(shared_cluster):
    text = COMMAND + 'env = { retries = "3" }\n[grid]\ncount = [1, 2]\n[require]\ngpu = "a100"\n'
    (shared_cluster.work / "job.toml").write_text(text)
    job = int(shared_cluster.cli("submit", "--file", "job.toml").stdout)
    (stage,) = shared_cluster.get(f"/jobs/{job}/spec")["stages"]
    assert (stage["env"]["retries"], stage["grid"]) == ("3", {"count": ["1", "2"]})
