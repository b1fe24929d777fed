"""A task's {output}: private while it runs, and published if the server chooses this attempt."""

from __future__ import annotations

import os
from time import monotonic

from fairgrant.agent.runner import outputs, wire
from fairgrant.agent.runner.refusal import Refusal, is_success
from fairgrant.agent.runner.steps.step import Step

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fairgrant.agent.runner.steps.step import Inner
    from fairgrant.api.sync import Result


class Output(Step):
    def open(self) -> None:
        assert self.plan["output"]
        self._output = self.plan["output"]
        self._final = f"{self._output['final']!r:.250}"
        self._private = outputs.private_folder(self._output)
        self.turn.output_path = outputs.private_path(self._output)

    def run(self, task: wire.Task, inner: Inner) -> Result:
        result: Result = {"task": task[0], "started": monotonic(), "seconds": 0}
        attempt = task[1]
        try:
            if earlier := next((each for each in self._output["earlier"] if each["recover"]), None):
                attempt = earlier["attempt"]
                if self._publish(attempt, earlier["receipt"], task[1]):
                    message = (
                        f"attempt {attempt} had made the output when it was lost, so it did not run again"
                    )
                    return {**result, "exit_code": 0, "reason": "output_recovered", "message": message}
                if self.plan["gang"]:
                    raise Refusal(
                        "stopped", f"the output of attempt {attempt} is gone, so the gang runs again"
                    )
                attempt = task[1]
            if self._is_skipped():
                return {**result, "exit_code": 0, "reason": "output_exists"}
            with self.rights:
                os.makedirs(self._private)
            result = inner(task)
            if is_success(result):
                self._deliver(result)
        except Refusal as refusal:
            if "exit_code" not in result:
                raise
            refusal.amend(result)
        except outputs.InTheWay as cause:
            Refusal("output_error", f"cannot publish: {cause}").amend(result)
        except OSError as error:
            problem = f"cannot write {self._final}: {error.strerror}; check its folder's rights and space"
            Refusal("output_error", problem).amend(result)
        finally:
            with self.rights:
                is_unpublished = result.get("reason") in ("output_error", "missing_output")
                if (
                    is_unpublished
                    and not self.plan["workspace"]
                    and (kept := outputs.keep(self._output, attempt))
                ):
                    result["message"] = f"{result['message'][:650]}; what it made is kept in {kept!r:.320}"
                outputs.discard(self._private)
        return result

    def _is_skipped(self) -> bool:
        with self.rights:
            is_there = self._output["skip_existing"] and os.path.exists(self._output["final"])
        if is_there and self.turn.outbox:
            self.turn.outbox.send(self.turn.outbox.pack_output(self._output["final"], None))
        return is_there

    def _deliver(self, result: Result) -> None:
        assert self.turn.output_path
        with self.rights:
            receipt = outputs.receipt_of(self.turn.output_path)
            others = sorted(os.listdir(self._private)) if not receipt and os.path.isdir(self._private) else []
        if receipt is None:
            remedy = "have the command write to {output}"
            if others:
                remedy = f"if {{output}} is a prefix, as for {others[0]!r:.100}, also create it with touch"
            raise Refusal("missing_output", f"it exited 0 without making {self._final}; {remedy}")
        if outbox := self.turn.outbox:
            # Packed before the choice, so that an output that cannot travel stops no rival.
            listing = outbox.pack_output(self._output["final"], self._private)
            self.turn.await_choice(result)
            outbox.send(listing)
            return
        # Durable before the choice, since from then on another attempt may publish it.
        with self.rights:
            outputs.sync_tree(self._private)
        if not self._publish(self._output["attempt"], receipt, self.turn.await_choice(result, receipt)):
            raise Refusal("output_error", f"its private copy of {self._final} was removed or changed")

    def _publish(self, attempt: int, receipt: str, attempts_made: int) -> bool:
        with self.rights:
            is_published = outputs.publish(self._output, attempt, receipt)
            for number in range(1, attempts_made + 1) if is_published else ():
                outputs.discard(f"{self._output['prefix']}{number}")
        return is_published
