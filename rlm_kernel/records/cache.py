"""Serves `cache=True` from an index of the stored journals, which can always be built again from them."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from ..audit import checks
from ..trace import events as ev
from . import format1
from .index import Index, address
from .recall import EarlierCall, Entry, Job, Need, Recalled, Shelf
from .table import Correction


class Cache:
    """The paid work of earlier runs and batches. Each answer serves once in a tree."""

    def __init__(self, trace_dir: Path) -> None:
        self._index, self._shelf = Index(trace_dir), Shelf()
        self.notice = self._index.notice
        self._seen: Counter[tuple[str, str, str]] = Counter()
        self._fetched: set[tuple[str, str]] = set()
        self._runs: dict[str, dict[tuple[str, int], dict[str, list[Entry]]]] = defaultdict(dict)  # By task.
        self._calls: dict[int, EarlierCall] = {}
        self.verdicts: dict[str, set[int]] = {}  # By a new batch's id: the slots that the user judged before.

    def call(self, key: str, model: str, options: str, older_key: str) -> ev.CallEnded | None:
        """A turn. Its `older_key` holds no path, so it may find only turns of format 1, which were shown none."""
        end = _reply(self._call(Recalled(), model, options, key))
        if older_key == key or not older_key:
            return end
        if end:  # It may be a copy of the older reply, which must not serve again.
            self._seen[older_key, model, options] += 1
        return end or _reply(self._call(Recalled(), model, options, older_key, only_format1=True))

    def _call(
        self, into: Recalled, model: str, options: str, key: str, *, only_format1: bool = False
    ) -> EarlierCall | None:
        """The next reply in the journal that has the most, the earliest of them so that reruns agree.

        With no reply left it gives a call that failed, after which format 1 may have asked in smaller packs.
        """
        rows = self._index.calls(key, model, options, only_format1=only_format1)
        replies = [[*same] for _, same in groupby((row for row in rows if not row[1]), itemgetter(0))]
        nth, most = self._seen[key, model, options], max(replies, key=len, default=[])
        row = most[nth] if nth < len(most) else next((row for row in rows if row[1]), None)
        if nth < len(most):
            into.count(self._seen, (key, model, options))
        return row and EarlierCall("cached", model, options, row[2], end=_end(row[3]))

    def recall(self, need: Need, recalled: Recalled) -> None:
        job = need.job
        # A batch outside any run had no pilot, so it stands for the largest batch of an earlier run.
        self._fetch(job, largest_first=bool(need.batch and not need.batch.enclosing))
        runs = [run for _, run in sorted(self._runs[job.task].items())]
        for position, entries in self._shelf.line_up(need, runs, recalled):
            if position not in recalled.failures:  # A finished cell must do what it did.
                recalled.take(position, entries, job.is_answered_by)
            recalled.correct(position, entries)
        self._shelf.lend(need, runs, recalled, job.is_answered_by)
        recalled.inherit(self._index.audits(job.task), need)
        if need.batch and (judged := checks.judged_by_user(recalled.audited)):
            self.verdicts[need.batch.id] = judged
        if self._index.has_format1 and len(recalled.answers) < len(job.keys) == len(need.fresh):
            find = partial(self._call, recalled, job.model["name"], job.options)
            format1.Batch(job).recall(recalled, find, None, exact=False)
        for position in recalled.failures.keys() & recalled.answers.keys():
            del recalled.answers[position]

    def _fetch(self, job: Job, *, largest_first: bool) -> None:
        keys = {address(job.task, key): key for key in job.keys if (job.task, key) not in self._fetched}
        runs = self._runs[job.task]
        rows = self._index.records(list(keys), largest_first=largest_first)
        for at, journal, run, batch_size, call, data, made, correction in rows:
            entry = Entry(batch_size, self._earlier(call), json.loads(data or "null"))
            if correction is not None:
                entry.correction = Correction(made, json.loads(correction))
            else:
                entry.withdrawn = made
            runs.setdefault((journal, run), {}).setdefault(keys[at], []).append(entry)
        self._fetched.update((job.task, key) for key in keys.values())

    def _earlier(self, call: int | None) -> EarlierCall | None:
        if call is not None and call not in self._calls and (row := self._index.call(call)):
            model, options, records, end = row
            self._calls[call] = EarlierCall("cached", model, options, records, end=_end(end))
        return self._calls.get(call or 0)


def _reply(call: EarlierCall | None) -> ev.CallEnded | None:
    return call.end if call and call.end and not call.end.failure else None


def _end(line: str | None) -> Any:
    return line and ev.decode(line)
