"""Forms that edit something which others may change or remove while the form is open.

Such a form carries `was`, the texts with which it opened. They tell the user's edits from everyone else's.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from fairgrant.dashboard import fields
from fairgrant.dashboard.visit import Visit
from fairgrant.server.problems import Problem

_TEXTS = TypeAdapter(dict[str, str])


@dataclass(frozen=True)
class Edit:
    visit: Visit
    kinds: Mapping[str, fields.Kind]
    current: Mapping[str, Any]  # the subject as it is now

    def open(self) -> None:
        """Fill in the form, unless the request came from it."""
        if "was" not in self.visit.form:
            self._fill({})

    def changes(self) -> dict[str, Any]:
        """The fields that the user edited. One that they emptied is None."""
        edited = self._edited()
        return dict.fromkeys(edited) | fields.read(self.kinds, edited)

    def changes_to_save(self) -> dict[str, Any]:
        """Like `changes`. If others changed the subject, it updates the form and raises a Problem."""
        was, edited, now = self._was(), self._edited(), fields.write(self.kinds, self.current)
        # What already is as typed, as after a double click, is no news.
        moved = [name for name in now if now[name] not in (was.get(name), edited.get(name))]
        if not moved:
            return self.changes()
        for name in moved:
            typed = f" You had typed {_quoted(edited.pop(name))}." if name in edited else ""
            before = "" if self.kinds[name] is fields.FLAG else f", from {_quoted(was.get(name, ''))}"
            self.visit.field_notes[name] = f"Changed meanwhile{before}.{typed}"
        self._fill(edited)
        message = (
            "nothing was saved, because this changed after the form was opened. The marked fields now show "
            "what is in force, and your other edits are kept; check them, and save again"
        )
        raise Problem(409, "changed_meanwhile", message, list(self.visit.field_notes.items()))

    def _fill(self, edited: Mapping[str, str]) -> None:
        texts = fields.write(self.kinds, self.current)
        self.visit.form |= {**texts, **edited, "was": _TEXTS.dump_json(texts).decode()}

    def _was(self) -> dict[str, str]:
        if "was" not in self.visit.form:
            raise Problem(400, "bad_form", "this form is out of date; reload the page, and try again")
        return _TEXTS.validate_json(self.visit.form["was"])

    def _edited(self) -> dict[str, str]:
        # A browser sends nothing for a box that is not ticked.
        sent = {name: "" for name, kind in self.kinds.items() if kind is fields.FLAG} | self.visit.form
        was = self._was()
        return {name: sent[name] for name in self.kinds if name in sent and sent[name] != was.get(name)}


def _quoted(text: str) -> str:
    return f"“{text}”" if text else "nothing"
