"""HTTP calls that are lost, doubled and late."""

NO_ANSWER = (0, {"detail": "no answer"})


class Call:
    """`then(status, body)` is called once. A request may reach the server long after its sender gave up."""

    def __init__(self, run, route, seconds, then, cuts=()):
        """`cuts` holds "requests" and "replies" while they do not get through."""
        self._run, self._route, self._then, self._cuts = run, route, then, cuts
        self._timeout = run.clock.call_later(seconds, self._end, NO_ANSWER)
        self._travel("requests", self._arrive)
        if run.mishap(doubled=0.04):
            run.clock.call_later(run.random.choice([0.001, 0.1, 2, 9]), self._arrive, False)

    def _travel(self, way, arrive, *arguments):
        run = self._run
        fate = "lost" if way in self._cuts else run.mishap(lost=0.012, reset=0.03, late=0.04)
        if fate == "reset":
            run.clock.call_later(0.001, self._end, NO_ANSWER)
        elif fate != "lost":
            longest = run.random.choice([0.05, 0.5, 3, 12]) if fate else 0.002
            run.clock.call_later(run.random.uniform(0, longest), arrive, *arguments)

    def _arrive(self, is_awaited=True):
        host = self._run.pick_host()
        if not host.is_up:
            if is_awaited:
                self._end(NO_ANSWER)
        elif is_awaited:
            host.spawn(host.answer(self._route)).add_done_callback(self._reply)
        else:
            host.spawn(host.answer(self._route))

    def _reply(self, task):
        self._travel(
            "replies", self._end, NO_ANSWER if task.cancelled() or task.exception() else task.result()
        )

    def _end(self, answer):
        if then := self._then:
            self._then = None
            self._timeout.cancel()
            then(*answer)
