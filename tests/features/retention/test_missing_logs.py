"""Log files that have gone from the data folder."""

import tarfile

from tests.dashboard.visitor import Visitor


def test_reading_backup_and_doctor_all_name_a_log_that_is_gone_or_cut(cluster):
    gone, cut, whole = (cluster.wait(cluster.submit(["seq", 20_000]))["id"] for _ in range(3))
    cluster.cli("backup", "nightly.tar.gz")
    earlier = (cluster.work / "nightly.tar.gz").read_bytes()
    files = sorted(cluster.data.glob("logs/*/*/*.stdout"), key=lambda path: int(path.name.split("-")[0]))
    files[0].unlink()
    files[1].write_text("1\n")

    for job, cause in ((gone, "is gone"), (cut, "has only 2")):
        read = cluster.cli("logs", job, check=False)
        assert (read.returncode, read.stdout) == (1, "")
        assert f"had 108,894 bytes, and its file on the server {cause}" in read.stderr
    assert cluster.logs(whole).endswith(b"\n20000\n")

    named = f"files of jobs {gone}, {cut} are gone or cut"
    with Visitor(cluster.url) as admin:
        assert "its file on the server is gone" in admin.sign_in(cluster.admin_token).words(f"jobs/{gone}")
        assert named in admin.words("operations")
    doctor, backup = cluster.cli("doctor", check=False), cluster.cli("backup", "nightly.tar.gz", check=False)
    assert (doctor.returncode, named in doctor.stdout) == (1, True)
    assert (backup.returncode, named in backup.stderr) == (1, True)
    assert (cluster.work / "nightly.tar.gz").read_bytes() == earlier
    with tarfile.open(cluster.work / "nightly.tar.gz.incomplete") as archive:
        assert "fairgrant.db" in archive.getnames()

    cluster.cli("remove", gone, cut)
    cluster.cli("backup", "nightly.tar.gz")
    cluster.cli("doctor")
