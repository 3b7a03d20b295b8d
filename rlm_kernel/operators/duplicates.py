"""`llm_dedupe`: merges groups of records in rounds, in each of which a group chooses among its nearest others."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import cycle, islice
from typing import Any

from ..errors import whole_number
from ..records.batch import Batch, plain_batch
from ..records.estimate import CostEstimate
from ..records.llm import llm_map
from .common import Table, answers, check, on_one_budget, renamed, scaled
from .shortlist import Shortlist

_CHOOSE = (
    "{}\n\nAnswer with the number of one candidate that is the same thing as the record, or null if none is."
)
_MOST_ROUNDS = 30  # Groups mostly halve in each.
_VOTES = 3  # Other pairs of members that are asked about before two groups merge.
_SEEKERS = 3  # The members by whose texts a group looks for its neighbours.
_USUAL_COST = 2.5  # In first rounds.

Pair = tuple[int, int]


class Deduplication:
    """Records are their places among the distinct ones. A group goes by its lowest member."""

    def __init__(self, instruction: str, records: Any, candidates: int, options: dict[str, Any]) -> None:
        check("llm_dedupe", instruction, options, "sample")
        self._instruction, self._options = _CHOOSE.format(instruction), renamed(options, "duplicates")
        self._count = whole_number("candidates", candidates, 1)
        self._table = table = Table(records, "records")
        table.require_unique_labels()
        self._texts = [table.texts[at] for at in table.distinct]
        self._shortlist = Shortlist(self._texts or [""])
        self._group = list(range(len(self._texts)))
        self._members = {record: [record] for record in self._group}
        self._apart: set[Pair] = set()  # Records whose groups were voted to be different things.
        place = {table.keys[at]: nth for nth, at in enumerate(table.distinct)}
        self._places = [place[key] for key in table.keys]
        self._type = table.row_type(self._count, self._places)

    def _map(self, function: Any, asked: list[tuple[int, list[int]]]) -> Any:
        table = self._table
        offers = [
            table.offer(table.records[table.distinct[record]], [table.distinct[each] for each in candidates])
            for record, candidates in asked
        ]
        return function(self._instruction, offers, returns=self._type, **self._options)

    def estimate(self) -> CostEstimate:
        return scaled(self._map(llm_map.estimate, self._questions(set(self._members), 0)), _USUAL_COST)

    def run(self) -> Batch:
        on_one_budget(self._merge_all)
        first_of_group: dict[int, Any] = {}
        firsts = []
        for place, label in zip(self._places, self._table.labels, strict=True):
            if self._texts[place].strip():
                firsts.append(first_of_group.setdefault(self._group[place], label))
            else:  # Nothing says that two records with no text are the same thing.
                firsts.append(label)
        return plain_batch(firsts, self._table.index)

    def _merge_all(self) -> None:
        seeking, doubtful = set(self._members), list[Pair]()
        for turn in range(_MOST_ROUNDS):
            questions = self._questions(seeking, turn)
            ballots = {link: self._ballots(*link) for link in doubtful}
            votes = [(one, [other]) for pairs in ballots.values() for one, other in pairs]
            if not (questions or votes):
                return
            chosen = answers(self._map(llm_map, questions + votes), "llm_dedupe")
            said, changed = iter(chosen[len(questions) :]), set[int]()
            for link, pairs in ballots.items():
                # A person's label may name a third member, and counts by its group.
                groups = [each if each is None else self._group[each] for each in islice(said, len(pairs))]
                if groups.count(self._group[link[1]]) > groups.count(None):
                    self._merge(*link)
                else:
                    self._apart.add(link)
                changed.update(link)
            links: dict[Pair, None] = {}
            for (record, _), other in zip(questions, chosen, strict=False):
                if other is None or self._group[other] == self._group[record]:
                    continue
                if min(len(self._members[self._group[each]]) for each in (record, other)) == 1:
                    self._merge(record, other)
                    changed.add(record)
                else:  # One wrong link must not merge two groups.
                    links[record, other] = None
            by_groups = {frozenset(self._group[each] for each in link): link for link in links}
            doubtful = [link for groups, link in by_groups.items() if len(groups) == 2]
            waiting = {self._group[each] for link in doubtful for each in link}
            seeking = {self._group[each] for each in changed} - waiting

    def _questions(self, groups: set[int], turn: int) -> list[tuple[int, list[int]]]:
        """For each group that has neighbours: one member, and the nearest member of each of the nearest groups."""
        apart = {
            (self._group[one], self._group[other])
            for pair in self._apart
            for one, other in (pair, pair[::-1])
        }
        asked = []
        # Groups whose sizes have as many binary digits need shortlists of one length, and are looked up together.
        for digits in sorted({len(self._members[group]).bit_length() for group in groups}):
            alike = [group for group in sorted(groups) if len(self._members[group]).bit_length() == digits]
            seekers = [self._texts[each] for group in alike for each in self._members[group][:_SEEKERS]]
            # Its own members and those of a few large neighbours must not fill a group's shortlist.
            found = self._shortlist.nearest(seekers, 2**digits * (1 + min(digits, 4) * self._count))
            for group in alike:
                members = self._members[group]
                shortlists = islice(found, min(len(members), _SEEKERS))
                if candidates := self._candidates(group, shortlists, apart):
                    member = members[turn % len(members)]  # They take turns, since one may not belong.
                    asked.append((member, candidates))
        return asked

    def _candidates(self, group: int, shortlists: Iterable[Iterable[int]], apart: set[Pair]) -> list[int]:
        """The nearest member of each of the nearest other groups, but for those that were voted `apart`."""
        ranked: list[tuple[int, int]] = []
        for shortlist in shortlists:
            others = (each for each in shortlist if self._group[each] != group)
            ranked += enumerate(each for each in others if (group, self._group[each]) not in apart)
        nearest: dict[int, int] = {}
        for _, record in sorted(ranked):
            nearest.setdefault(self._group[record], record)
        return list(nearest.values())[: self._count]

    def _ballots(self, one: int, other: int) -> list[Pair]:
        """Pairs of the two groups' members, those of the link itself last."""
        ones, others = (
            sorted(self._members[self._group[each]], key=lambda member: member in (one, other))
            for each in (one, other)
        )
        return list(dict.fromkeys(islice(zip(cycle(ones), cycle(others), strict=False), _VOTES)))

    def _merge(self, one: int, other: int) -> None:
        kept, gone = sorted((self._group[one], self._group[other]))
        if kept != gone:
            for record in self._members[gone]:
                self._group[record] = kept
            self._members[kept] = sorted(self._members[kept] + self._members.pop(gone))
