"""Folds the events of a batch's audits into their verdicts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..trace import events as ev


@dataclass(eq=False)
class Checks:
    """One audit. Its `verdicts` are labels as JSON, by slot. The `judge` is in words, and empty for the user."""

    field_name: str | None
    judge: str
    seed: int
    verdicts: dict[int, Any] = field(default_factory=dict)
    asked: object = None  # The judge itself, in the process that asked it.
    answers: dict[str, Any] = field(default_factory=dict)  # Those of a model that judged there, by record.

    @property
    def whose(self) -> str:
        """The judge in words. It is never "you", since what is saved has other readers."""
        return self.judge or "a person"


class Audits:
    """All the audits of one batch, in the order in which they were last added to."""

    def __init__(self) -> None:
        self.events: list[ev.AuditEvent] = []
        self._checks: dict[tuple[str | None, str, int], Checks] = {}

    @property
    def first(self) -> ev.AuditBegun | None:
        """The start of the first audit, which says how things stood before any sample was drawn."""
        return next((event for event in self.events if isinstance(event, ev.AuditBegun)), None)

    def find(self, field_name: str | None, judge: str, seed: int) -> Checks | None:
        return self._checks.get((field_name, judge, seed))

    def all(self) -> list[Checks]:
        """The audits that have a verdict, the latest first."""
        return [checks for checks in reversed(self._checks.values()) if checks.verdicts]

    def latest(self, field_name: str | None) -> Checks | None:
        return next((checks for checks in self.all() if checks.field_name == field_name), None)

    def apply(self, event: ev.AuditEvent) -> None:
        self.events.append(event)
        key = (event.field, event.judge, event.seed)
        checks = self._checks.pop(key, None)
        if checks is None or (isinstance(event, ev.AuditBegun) and event.anew):
            checks = Checks(*key)
        if isinstance(event, ev.RecordsChecked):
            checks.verdicts.update(zip(event.slots, event.values, strict=True))
        self._checks[key] = checks


def merged(copies: Sequence[list[ev.AuditEvent]]) -> list[ev.AuditEvent]:
    """One history from the audit events of several batches of the same records. Each begins with `AuditBegun`.

    The user's verdicts add up, among the copies that drew in the same order as the latest. Those of another
    judge come from one copy, since two functions may share a name.
    """
    copies = sorted(copies, key=lambda events: events[-1].time)
    copies = [events for events in copies if _order(events) == _order(copies[-1])]
    asked = sorted(
        (event.time, at, _key(event)) for at, each in enumerate(copies) for event in each if event.judge
    )
    latest = {key: at for _, at, key in asked}
    kept = [min((events[0] for events in copies), key=lambda event: event.time)] if copies else []
    kept += (event for at, each in enumerate(copies) for event in each if latest.get(_key(event), at) == at)
    distinct = {ev.encode(replace(event, parent=None)): event for event in kept}
    return sorted(distinct.values(), key=lambda event: event.time)


def judged_by_user(copies: Sequence[list[ev.AuditEvent]]) -> set[int]:
    verdicts = (event for events in copies for event in events if isinstance(event, ev.RecordsChecked))
    return {slot for event in verdicts if not event.judge for slot in event.slots}


def _order(events: list[ev.AuditEvent]) -> int:
    return next(event.inherited for event in events if isinstance(event, ev.AuditBegun))


def _key(event: ev.AuditEvent) -> str:
    return repr((event.field, event.judge, event.seed))
