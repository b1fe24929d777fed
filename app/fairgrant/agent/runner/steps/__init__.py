"""What surrounds a task's command. A turn has the steps that its plan asks for, in any combination."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fairgrant.agent.runner import wire
    from fairgrant.agent.runner.steps.step import Step

# Outermost first. Each is the module that has the class, and the key that switches it on, in the
# plan or in its `execution`.
_STEPS = (
    ("account", "Account"),
    ("limits", "Limits"),
    ("workspace", "Workspace"),
    ("environment", "Environment"),
    ("gang", "Member"),
    ("output", "Output"),
    ("script", "Script"),
)


def of(plan: wire.Plan) -> list[type[Step]]:
    """A step's module is imported only when a plan first needs it."""
    wanted = [
        (f"{__name__}.{key}", name) for key, name in _STEPS if plan.get(key) or plan["execution"].get(key)
    ]
    for module, _ in wanted:
        __import__(module)
    return [getattr(sys.modules[module], name) for module, name in wanted]
