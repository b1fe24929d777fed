from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from tests.harness import is_alive


def test_cancelling_2000_jobs_while_20_clients_submit_and_follow_logs_loses_nothing(cluster):
    cluster.put_queue("doomed", max={"cpu": 4})
    cluster.add_agents("a", "b", cpu=4)
    gate = cluster.gate()
    cancelled = Event()

    def submit_and_follow(client):
        api = cluster.api_for(cluster.admin_token)
        jobs = []
        while len(jobs) < 2 or not (cancelled.is_set() or len(jobs) == 100):
            text = f"{client}-{len(jobs)}"
            jobs.append(cluster.submit(["echo", text], api=api))
            log = api.get(f"/jobs/{jobs[-1]}/logs", params={"follow": True})
            assert (log.status_code, log.text) == (200, f"{text}\n")
        return jobs

    with ThreadPoolExecutor(8) as admin, ThreadPoolExecutor(20) as clients:
        apis = [cluster.api_for(cluster.admin_token) for _ in range(8)]
        batches = list(
            admin.map(
                lambda api: [cluster.submit(gate.command(), queue="doomed", api=api) for _ in range(250)],
                apis,
            )
        )
        gate.wait_for_starts(4)
        submitting = clients.map(submit_and_follow, range(20))
        try:
            replies = admin.map(
                lambda api, jobs: Counter(api.post(f"/jobs/{job}/cancel").status_code for job in jobs),
                apis,
                batches,
            )
            assert sum(replies, Counter()) == {200: 2000}
        finally:
            cancelled.set()
        kept = [job for jobs in submitting for job in jobs]

    for job in cluster.items("/jobs", state=["waiting", "running"]):
        cluster.wait(job["id"])
    expected = {job: "cancelled" for jobs in batches for job in jobs} | dict.fromkeys(kept, "succeeded")
    assert {job["id"]: job["state"] for job in cluster.items("/jobs")} == expected
    assert not any(is_alive(start.pid) for start in gate.starts())
    assert cluster.items("/grants") == cluster.items("/requests") == []
    assert "Traceback" not in cluster.server.output()
