"""What a user installs is whole: a sweep over real files runs from a wheel and from a git URL."""

import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.dashboard.browser import browser_at, watched

CHECKOUT = Path(__file__).resolve().parents[2]
AWKWARD_NAMES = [
    "two words",
    "it's",
    'a"b',
    "{index}",
    "{{item}}",
    "$(touch pwned)",
    "-n",
    "ünï",
    "a\nb",
    "*",
]


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy without build products, since a stale build/ ships files that no longer exist."""
    copy = tmp_path_factory.mktemp("source") / "fairgrant"
    shutil.copytree(
        CHECKOUT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist")
    )
    return copy


def wheel(source, folder):
    run(sys.executable, "-m", "build", "--outdir", folder, source)
    return next(folder.glob("*.whl"))


def git_url(source, folder):
    repository = shutil.copytree(source, folder)
    shutil.copy(CHECKOUT / ".gitignore", repository)
    run("git", "init", cwd=repository)
    run("git", "add", ".", cwd=repository)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    run("git", *identity, "commit", "--no-verify", "--message", "Test", cwd=repository)
    return f"git+{repository.as_uri()}"


@pytest.fixture(scope="module")
def _environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder


@pytest.fixture
def environment(_environment):
    """Empty for the first install. The second finds the first's dependencies, but nothing of Fairgrant."""
    if (_environment / "bin/fairgrant").exists():
        run(*pip_for(_environment), "uninstall", "--yes", "fairgrant")
    assert not list(_environment.glob("lib/*/site-packages/*fairgrant*"))
    return _environment


def pip_for(environment):
    return [sys.executable, "-m", "pip", "--python", environment / "bin/python"]


def install(requirement, environment):
    pip = pip_for(environment)
    run(*pip, "install", "--no-compile", "--constraint", CHECKOUT / "constraints.txt", requirement)
    return environment / "bin/fairgrant"


def copy_real_files(folder, count):
    """Source files of the installed libraries, some under names that a shell would mangle."""
    names = [*AWKWARD_NAMES, *(f"{number}.py" for number in range(count))]
    originals = itertools.islice(Path(pytest.__file__).parents[1].rglob("*.py"), len(names))
    for name, original in zip(names, originals, strict=True):
        shutil.copyfile(original, folder / name)
    return names


def shipped(folder):
    return {
        path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"
    }


def assert_the_jobs_page_works(cluster, job, chromium):
    """The watcher fails on any template, script or style sheet that the install lacks."""
    with browser_at(chromium) as browser, watched(browser, cluster.url) as context:
        page = context.new_page()
        page.goto(cluster.cli("dashboard").stdout.strip())
        page.get_by_role("link", name="Jobs", exact=True).click()
        page.get_by_role("link", name=f"sums #{job}").click()
        expect(page.locator("#state")).to_have_text("Succeeded")
        expect(page.locator("#progress")).to_contain_text("1,010 succeeded")
        expect(page.get_by_label("Log")).to_contain_text(cluster.logs(job).decode().split()[0])
        page.locator("#timeline").scroll_into_view_if_needed()
        expect(page.locator("#timeline .bars .point").first).to_be_attached()


@pytest.mark.timeout(900)
@pytest.mark.parametrize("package", [wheel, git_url])
def test_a_clean_install_sums_a_thousand_files_on_two_agents(
    package, source, environment, tmp_path, make_cluster, chromium
):
    program = install(package(source, tmp_path / "package"), environment)
    (installed,) = environment.glob("lib/*/site-packages/fairgrant")
    expected = shipped(source / "app/fairgrant")
    expected |= {
        part / path for part in map(Path, ("templates", "migrations")) for path in shipped(source / part)
    }
    assert shipped(installed) == expected
    cluster = make_cluster(program=[program]).start()
    cluster.add_agents("a", "b", cpu=1)
    names = copy_real_files(cluster.work, 1000)

    job = int(
        cluster.cli("submit", "--name", "sums", "--each", "*", "--", "sha256sum", "--", "{item}").stdout
    )
    cluster.cli("wait", job)

    attempts = cluster.attempts(job)
    assert sorted(attempt["item"] for attempt in attempts) == sorted(names)
    assert {attempt["node"] for attempt in attempts} == {"a", "b"}
    logs = b"".join(cluster.logs(job, task=attempt["task"]) for attempt in attempts)
    assert logs == run("sha256sum", "--", *(attempt["item"] for attempt in attempts), cwd=cluster.work)
    assert len(list(cluster.work.iterdir())) == len(names)
    assert_the_jobs_page_works(cluster, job, chromium)
