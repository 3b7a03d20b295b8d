"""Two real processes do what users do, in a seeded order, beside a few lines that say what must come of it.

No person's label is lost or lands on another record, and nothing that was answered is sent again. Replies are scripted.
"""

import random
import shutil
from collections import Counter, defaultdict
from dataclasses import dataclass

import pytest
from click.testing import CliRunner
from person import Session

from helpers import by_record, records_in, sent, sized, until
from loopback import HANG
from rlm_kernel.cli.traces import clean

LABELS = list("abcdefghi")
MAP = "llm_map({wording!r}, {rows!r}, returns=Literal[{labels}], name='topic', per_call=3, model={model!r})"
IN_A_RUN = (
    "rlm.run('Go.', namespace=dict(Literal=Literal), model=Scripted([{!r}]), sub_model={!r}).batches[0]"
)


class Reference:
    """What must be kept. Each of several identical records has an answer of its own, and they share a label."""

    def __init__(self):
        self.answers = defaultdict(lambda: defaultdict(list))  # By model and wording, and then by record.
        self.labels, self.reviewed = {}, set()

    def to_buy(self, asked, rows):
        return Counter(rows) - Counter({row: len(found) for row, found in self.answers[asked].items()})

    def model_says(self, asked, rows):
        found = {row: iter(self.answers[asked][row]) for row in rows}
        return [next(found[row]) for row in rows]

    def shows(self, rows, said):
        return [self.labels.get(row, answer) for row, answer in zip(rows, said, strict=True)]


@dataclass
class User:
    """A process, with the `rows` of its variable `batch`, what the model `said` of them, and its type's `labels`."""

    session: Session
    rows: list | None = None
    said: list | None = None
    labels: tuple = ()


class Project:
    """A folder in which two users work. `user` is the one who is at it."""

    def __init__(self, server, seed):
        self.server, self.chance, self.reference = server, random.Random(seed), Reference()
        self.rows, self.wording, self.model = [], "Topic?", "endpoint/first"
        self.user, self.other = self._new_user(), self._new_user()
        self.hangs_at = None
        server.sub = self._reply
        # IPython makes its folder of settings at its first start, which a full disk would stop.
        self.user.session.run(r"rlm('Go.', model=Scripted(['```repl\nRETURN(1)\n```']), trace_dir=None)")
        self.add_rows()

    def _new_user(self):
        return User(Session(concurrency=1, sub_api_base=self.server.url))

    @property
    def asked(self):
        return self.model, " ".join(self.wording.split())

    def _reply(self, seen):
        if len(self.server.subs) == self.hangs_at:
            return HANG
        answers = [self.chance.choice(LABELS) for _ in records_in(seen)]
        for row, answer in zip(records_in(seen), answers, strict=True):
            self.reference.answers[self.asked][row].append(answer)
        return by_record(lambda _: answers.pop(0))(seen)

    def _map_line(self):
        self.user.labels = tuple(self.chance.sample(LABELS, len(LABELS)))
        line = MAP.format(wording=self.wording, rows=self.rows, labels=self.user.labels, model=self.model)
        if self.chance.random() < 0.3:
            line = IN_A_RUN.format(f"```repl\nRETURN(len({line}))\n```", self.model)
        return f"batch = {line}"

    def rerun(self):
        to_buy = self.reference.to_buy(self.asked, self.rows)
        self.server.requests.clear()
        self.user.session.run(self._map_line())
        assert Counter(sent(self.server)) == to_buy
        self.user.rows, self.user.said = list(self.rows), self.reference.model_says(self.asked, self.rows)
        assert self.user.session.value("list(batch)") == self.reference.shows(self.rows, self.user.said)

    def reword(self):
        self.wording = self.chance.choice(["Topic?", " Topic? ", "Which topic?", "Which  topic?", "About?"])
        self.rerun()

    def change_the_model(self):
        self.model = self.chance.choice(["endpoint/first", "endpoint/second"])
        self.rerun()

    def sort(self):
        self.chance.shuffle(self.rows)
        self.rerun()

    def _change_rows(self):
        """Some go, and may come back. Some of the new ones repeat a record."""
        kept = self.chance.sample(self.rows, min(len(self.rows), 18))
        self.rows = [f"row {self.chance.randrange(60)}" for _ in range(9)] + kept

    def add_rows(self):
        self._change_rows()
        self.rerun()

    def correct(self):
        given = {row: self.chance.choice(LABELS) for row in self.chance.sample(self.user.rows, 2)}
        by_position, session = {self.user.rows.index(row): given[row] for row in given}, self.user.session
        session.run("import contextlib, io; told = io.StringIO()")
        session.run(f"with contextlib.redirect_stderr(told): batch.correct({by_position})")
        if "insist=True" in session.value("told.getvalue()"):  # By chance it repeats an old correction.
            session.run(f"batch.correct({by_position}, insist=True)")
        self.reference.labels |= given

    def audit(self):
        def press(row):
            assert row not in self.reference.reviewed, "a person is asked twice"
            if (key := self.chance.choice("1234567899sq")) not in "sq":
                self.reference.labels[row] = self.user.labels[int(key) - 1]
                self.reference.reviewed.add(row)
            return key

        self.user.session.run(f"batch.audit({self.chance.randint(1, 8)})", press)

    def kill(self):
        """While a request is in flight, if there is one to make."""
        self._change_rows()
        if to_buy := self.reference.to_buy(self.asked, self.rows).total():
            self.server.requests.clear()
            self.hangs_at = self.chance.randint(1, -(-to_buy // 3))
            self.user.session.start(self._map_line())
            until(lambda: len(self.server.subs) == self.hangs_at)
        self.user.session.close()
        self.user, self.hangs_at = self._new_user(), None
        self.rerun()

    def fill_the_disk(self):
        """Work goes on. Once there is room, the next use of the batch writes what was held."""
        self.user.session.run(f"room({self.chance.choice([0, self.chance.randrange(6000)])})")
        for step in self.chance.sample([self.add_rows, self.correct, self.audit, self.reword], 3):
            step()
        self.user.session.run("room(); batch.table()")
        self.second_process()

    def clean(self):
        keep = self.chance.choice([0, 1000])
        assert CliRunner().invoke(clean, ["--yes", "--keep", keep], catch_exceptions=False).exit_code == 0
        if not keep:
            self.reference.answers.clear()

    def delete_the_traces(self):
        shutil.rmtree(".rlm", ignore_errors=True)
        self.reference.answers.clear()

    def second_process(self):
        self.user, self.other = self.other, self.user
        self.rerun()

    def check(self):
        """Also the batch that the other process made some steps ago."""
        for user in (self.user, self.other):
            if user.rows:
                shown = user.session.value("batch.to_pandas().tolist()")
                assert shown == self.reference.shows(user.rows, user.said)


STEPS = ["rerun", "reword", "change_the_model", "sort", "add_rows", "correct", "correct", "audit", "audit"]
STEPS += ["kill", "fill_the_disk", "clean", "delete_the_traces", "second_process"]


@pytest.mark.parametrize("seed", range(sized(quick=1, full=5)))
def test_whatever_users_do_no_label_is_lost_or_misplaced_and_no_answer_is_bought_twice(server, seed):
    project, steps = Project(server, seed), STEPS * sized(quick=2, full=4)
    try:
        for step in project.chance.sample(steps, len(steps)):
            print(step)  # The report of a failure then shows the way to it.
            getattr(project, step)()
            project.check()
    finally:
        project.user.session.close()
        project.other.session.close()
