"""Serves `cache=True` from an index of the stored journals, which can always be built again from them."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import cast

from ..audit import checks
from ..trace import events as ev
from .index import Index, address
from .recall import EarlierCall, Entry, Job, Lookup, Recalled, RecordCounter
from .table import Correction


class Cache:
    """The paid work of earlier runs and batches. Each answer serves once in a tree."""

    def __init__(self, trace_dir: Path) -> None:
        self._index, self._counter = Index(trace_dir), RecordCounter()
        self.notice = self._index.notice
        self._seen: Counter[tuple[str, str, str]] = Counter()
        self._fetched: set[tuple[str, str]] = set()
        self._runs: dict[str, dict[tuple[str, int], dict[str, list[Entry]]]] = defaultdict(dict)  # By task.
        self._calls: dict[int, EarlierCall] = {}
        self.verdicts: dict[str, set[int]] = {}  # By a new batch's id: the slots that the user judged before.

    def call(self, key: str, model: str, options: str) -> ev.CallEnded | None:
        """The next reply to a turn, from the journal that has the most: the earliest of them, so that reruns agree."""
        by_journal = groupby(self._index.turns(key, model, options), itemgetter(0))
        replies = max(([end for _, end in rows] for _, rows in by_journal), key=len, default=[])
        nth = self._seen[key, model, options]
        if nth >= len(replies):
            return None
        self._seen[key, model, options] += 1
        return _end(replies[nth])

    def recall(self, lookup: Lookup, recalled: Recalled) -> None:
        job = lookup.job
        # A batch outside any run had no pilot, so it stands for the largest batch of an earlier run.
        self._fetch(job, largest_first=bool(lookup.batch and not lookup.batch.enclosing))
        runs = [run for _, run in sorted(self._runs[job.task].items())]
        for position, entries in self._counter.match(lookup, runs, recalled):
            if position not in recalled.failures:  # A finished cell must do what it did.
                recalled.take(position, entries, job.is_answered_by)
            recalled.correct(position, entries)
        self._counter.take_from_later_batches(lookup, runs, recalled, job.is_answered_by)
        recalled.inherit(self._index.audits(job.task), lookup)
        if lookup.batch and (judged := checks.judged_by_user(recalled.audited)):
            self.verdicts[lookup.batch.id] = judged
        for position in recalled.failures.keys() & recalled.answers.keys():
            del recalled.answers[position]

    def _fetch(self, job: Job, *, largest_first: bool) -> None:
        keys = {address(job.task, key): key for key in job.keys if (job.task, key) not in self._fetched}
        runs = self._runs[job.task]
        rows = self._index.records(list(keys), largest_first=largest_first)
        for at, journal, run, batch_size, data, made, correction, call, model, options, records, end in rows:
            if call and call not in self._calls:
                self._calls[call] = EarlierCall("cached", model, options, records, end=_end(end))
            entry = Entry(batch_size, self._calls.get(call), json.loads(data or "null"))
            if correction is not None:
                entry.correction = Correction(made, json.loads(correction))
            else:
                entry.withdrawn = made
            runs.setdefault((journal, run), {}).setdefault(keys[at], []).append(entry)
        self._fetched.update((job.task, key) for key in keys.values())


def _end(line: str | None) -> ev.CallEnded | None:
    return cast(ev.CallEnded, ev.decode(line)) if line else None
