from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Semaphore

from tests.harness import is_alive


def test_cancelling_2000_jobs_while_20_clients_submit_and_follow_logs_loses_nothing(cluster):
    cluster.put_queue("doomed", max={"cpu": 4})
    cluster.add_agents("a", "b", cpu=4)
    gate = cluster.gate()
    cancelled, rounds = Event(), Semaphore(0)

    def submit_and_follow(client):
        api = cluster.api_for(cluster.admin_token)
        jobs = []
        while len(jobs) < 2 or (rounds.acquire() and not cancelled.is_set()):
            text = f"{client}-{len(jobs)}"
            jobs.append(cluster.submit(["echo", text], api=api))
            log = api.get(f"/jobs/{jobs[-1]}/logs", params={"follow": True})
            assert (log.status_code, log.text) == (200, f"{text}\n")
        return jobs

    def cancel(thread, api, jobs):
        """The clients go in rounds, from the first cancel to the last, so a slow machine gets no more."""
        statuses = Counter()
        for number, job in enumerate(jobs):
            if number % 100 == thread * 12:
                rounds.release(20)
            statuses[api.post(f"/jobs/{job}/cancel").status_code] += 1
        return statuses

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
            assert sum(admin.map(cancel, range(8), apis, batches), Counter()) == {200: 2000}
        finally:
            cancelled.set()
            rounds.release(20)
        kept = [job for jobs in submitting for job in jobs]

    for job in cluster.items("/jobs", state=["waiting", "running"]):
        cluster.wait(job["id"])
    expected = {job: "cancelled" for jobs in batches for job in jobs} | dict.fromkeys(kept, "succeeded")
    assert {job["id"]: job["state"] for job in cluster.items("/jobs")} == expected
    assert not any(is_alive(start.pid) for start in gate.starts())
    assert cluster.items("/grants") == cluster.items("/requests") == []
    assert "Traceback" not in cluster.server.output()
