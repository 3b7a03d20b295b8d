"""Everything that can happen in a run, as frozen events whose fields are JSON.

An event's `parent` is the span that it happened in. The `...Started` events open a span, named by
their `id`: run > iteration > cell > batch > call. A child run lies in a batch; the root call lies in
its iteration. A retry is a batch that `mends` another. Stored events are the trace format
(docs/traces.md): add fields only with defaults, and handle any other change in `upgrade.py`.
"""

from __future__ import annotations

import json
import time as clock
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NotRequired, dataclass_transform

from typing_extensions import TypedDict

FORMAT = 3
TABLE = "application/vnd.rlm.table+json"
# The one notice that is ordinary news, and that the views do not show as a warning.
REUSED = "Answers that were paid for before were reused, at no cost. To ask afresh, pass cache=False."

Status = Literal["running", "returned", "max_iterations", "budget", "interrupted", "failed", "crashed"]
CellStatus = Literal["running", "ok", "error", "returned", "held", "rejected", "skipped", "interrupted"]
CallSource = Literal["live", "replayed", "cached", "user"]
BatchKind = Literal["llm", "llm_batch", "llm_map", "rlm", "rlm_batch"]
Output = dict[str, Any]  # An nbformat output. Its data is only ever text/plain, PNG, JPEG or TABLE.


class TablePreview(TypedDict):
    """The first rows of a table as text, the index being the first column."""

    columns: list[str]
    rows: list[list[str]]
    shape: list[int]


class StoredQuote(TypedDict):
    """A quote in an answer, with its place in the context. With no `line` it was not found there.

    `path` leads to it in the answer, if that holds it as a `Quote`.
    """

    text: str
    start: int | None
    line: int | None
    source: str | None
    part: str
    before: str
    after: str
    page: NotRequired[int | None]
    path: NotRequired[list[str | int]]


class Piece(TypedDict):
    """Where a part of a record lies in the file or text that it was cut from.

    The part is the record's nth `text`, without so many characters `before` and `after`.
    """

    text: int
    before: int
    after: int
    start: int
    line: int
    source: str | None
    page: NotRequired[int | None]


class Layout(TypedDict):
    """What quotes need to know of a record. A prompt `has_json` if it ends in an `input` that is data."""

    pieces: list[Piece]
    has_json: bool


class Value(TypedDict, total=False):
    """An object as a trace holds it. With no `kind` it was not stored, only described."""

    type: str
    preview: str
    table: TablePreview
    kind: Literal["json", "frame", "series", "tables", "images"]
    data: Any
    quotes: list[StoredQuote]


class Context(TypedDict, total=False):
    description: str
    fingerprint: str
    value: Value
    source: str | dict[str, str]  # The path that it was read from, or several by name.
    input: str  # The file that shell blocks find at $RLM_INPUT.
    remarks: list[str]  # What reading its files left out or assumed.
    made: list[str]  # Files that earlier attempts made, which are no part of a folder.


class Variable(TypedDict):
    name: str
    type: str
    size: str
    preview: str


class StoredModel(TypedDict):
    name: str
    caveat: str  # To be shown beside every result of this model, as for a scripted one.
    window: int | None
    max_output: int | None


class IndexForm(TypedDict):
    """The name and dtype of each level of a pandas index."""

    names: list[Any]
    dtypes: list[str]


class Label(TypedDict):
    """What a person, or another `judge`, says of a record's answer or of one `field` of it."""

    question: str
    record: str  # Its key.
    value: Any
    coder: str
    time: str
    how: Literal["picked", "drawn"]
    wording: NotRequired[str]  # A hash of the instruction and type under which it was given.
    choices: NotRequired[dict[str, str]]  # By field, a hash of the labels that it was chosen from.
    field: NotRequired[str]
    overrules: NotRequired[list[str]]  # The labels of other coders that this one's had seen.
    row: NotRequired[str]  # A hash of the record's index label or position at the time.
    call: NotRequired[Literal["correct", "insist"]]  # If it came from `correct`, which may run again.
    # Of one that was drawn: the `seed` and `size` of its audit.
    seed: NotRequired[int]
    size: NotRequired[int]
    among: NotRequired[int]  # If it was drawn by its position, and not by its key: from how many records.
    rows: NotRequired[int]  # And how many records like this one were drawn.
    pair: NotRequired[str]  # If it was drawn from where two batches differ: a hash of those.
    # Of a match: how the keys of the rows that it was chosen from start, and what share of all was searched for those.
    offered: NotRequired[list[str]]
    searched: NotRequired[float]
    judge: NotRequired[str]
    nth: NotRequired[int]  # Which of several identical records the judge was asked about.
    began: NotRequired[str]  # Tells the audits of two judges of one name apart.


class Origin(TypedDict):
    kind: Literal["ask", "resume", "replay", "fork", "export"]
    run: str


_TYPES: dict[str, type[Event]] = {}


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
@dataclass(frozen=True, kw_only=True)
class Event:
    """Each subclass is a frozen dataclass too, which a journal knows by its name."""

    parent: str | None
    time: float = field(default_factory=clock.time)

    def __init_subclass__(cls) -> None:
        _TYPES[cls.__name__] = dataclass(frozen=True, kw_only=True)(cls)


class Transient(Event):
    """Shown while it happens and never stored; a later stored event holds its result."""


class Started(Event):
    id: str


class RunStarted(Started):
    query: str
    depth: int
    model: StoredModel
    sub_model: StoredModel
    settings: dict[str, Any]  # Those that the user gave, without keys.
    limits: dict[str, float | None]
    context: Context
    returns: str | None = None
    schema: dict[str, Any] | None = None
    tools: dict[str, str] = field(default_factory=dict)
    key: str = ""
    index: int = 0
    origin: Origin | None = None
    plain: bool = False  # The run is one call that holds the whole context, and has no iterations.
    output: str | None = None  # The notebook variable that is to get its answer.
    lane: str | None = None  # Its strategy, if it is part of a comparison or an evaluation.
    step: bool = False  # Whether it began in step mode.
    changed: list[str] | None = None  # Of a follow-up: variables that were not as the earlier run left them.

    @property
    def exports(self) -> str | None:
        """If this is an export, the id of the run that it makes a module of. An export is never run again."""
        return self.origin["run"] if self.origin and self.origin["kind"] == "export" else None


class RunEnded(Event):
    status: Status
    error: str | None = None
    value: Value | None = None
    rebound: list[str] = field(default_factory=list)


class Notice(Event):
    text: str
    of_files: bool = False  # It names files or sheets, which are part of the data.


class Departed(Event):
    """The first place where re-executed code gave another result than it did before."""

    text: str


class MessageAdded(Event):
    role: str
    content: str
    aside: str = ""  # Sent after the content: the budget left and the like. It varies, so no key holds it.


class MessageShortened(Event):
    index: int
    content: str


class IterationStarted(Started):
    number: int


class StepChanged(Event):
    """The user began or ended step mode while the run was under way."""

    on: bool


class NoteQueued(Event):
    """The user wrote a note. It waits for the root's next turn, in this run or in one that resumes it."""

    text: str


class NoteAdded(Event):
    text: str
    queued: bool = False  # It is the oldest of those that waited, and not one that a replay repeats.


class CellStarted(Started):
    code: str
    proposed: str | None = None  # The model's code, where the user edited it.
    console: bool = False  # It is no block of the reply: the user typed it while the run waited.


class CellEnded(Event):
    status: CellStatus
    outputs: list[Output] = field(default_factory=list)
    error: str | None = None
    variables: list[Variable] = field(default_factory=list)
    needs: dict[str, str] = field(default_factory=dict)  # The types of the user variables that it reads.
    # As the run got them: user variables that it is first to read, and by path, files that were read and changed.
    fingerprints: dict[str, str] | None = None
    # Of a console line: the variables that it changed, and those whose state cannot be compared, as a generator's.
    changed: list[str] | None = None
    maybe_changed: list[str] | None = None
    wrote: dict[str, str] | None = None  # By path, the fingerprints of the run's own files that it wrote.


class BatchStarted(Started):
    kind: BatchKind
    total: int
    key: str = ""
    system: str | None = None
    model: StoredModel | None = None
    task: str = ""  # A hash of what is asked about each record. Without one, the batch has no records.
    # The batch that it retries. That is its parent too, if the user retried it later.
    mends: str | None = None
    instruction: str = ""
    schema: dict[str, Any] | None = None
    options: str = ""  # A hash of `model_options`.
    max_tokens: int | None = None
    per_call: int | None = None
    dedupe: bool = False
    distill: float | None = None
    index: IndexForm | None = None
    sample: int | None = None  # How many records were drawn, if it asks for no others.
    name: str | None = None  # That of its question, under which people's labels are kept.
    repeat: int = 1
    since: float | None = None  # When its wording was first used, if that was before.
    wordings: int = 1  # How many have been used under its name, with this one.


class RecordsEvent(Event):
    """What happened to some records. `slots` are their positions in the batch, or in the one that it mends."""

    slots: Sequence[int]


class RecordsAdded(RecordsEvent):
    records: Sequence[Any]
    labels: list[Any] | None = None  # In the records' index.
    layouts: list[Layout | None] | None = None  # Only for quotes, and for records that are files.


class RecordsAnswered(RecordsEvent):
    """Records got their answers from `call`, which is the id of a call or of a child run. A child holds its own."""

    values: list[Any]
    call: str | None
    reused: bool = False


class RecordsPredicted(RecordsAnswered):
    """A classifier gave these answers. The last such event has the random slots that `tested` it, with its `guesses`."""

    tested: list[int] = field(default_factory=list)
    guesses: list[Any] = field(default_factory=list)


class RecordsFailed(RecordsEvent):
    kind: str
    message: str
    call: str | None = None


class RecordsLabelled(RecordsEvent):
    """People or judges labelled records, with a label for each of the `slots`. It is `late` if code had their answers."""

    labels: list[Label]
    late: bool = False


class ImagesAdded(Event):
    """Images were stored beside the journal. Only in a saved notebook does `data` hold them, by id, as base64."""

    ids: list[str]
    data: dict[str, str] = field(default_factory=dict)


class CostEstimated(Event):
    """What `estimate` told code, which must be told the same when it runs again."""

    key: str
    figures: dict[str, Any]


class BatchEnded(Event):
    answered: int
    failures: dict[str, int] = field(default_factory=dict)  # How many of each kind.
    causes: dict[str, str] = field(default_factory=dict)  # The first message of each kind.
    refused: str | None = None
    predicted: int = 0


class CallStarted(Started):
    model: str
    key: str
    options: str = ""  # A hash of `model_options`.
    prompt: str = ""  # Empty for a root call, whose prompt is the run's history.
    index: int | None = None  # Its slot in the batch; None for a pack of records.
    records: int = 1
    source: CallSource = "live"
    # Records are stored once, so the prompt leaves out those of these `slots`. They belong `at` this place in it.
    slots: Sequence[int] | None = None
    at: int = 0


class CallRetried(Event):
    reason: str
    delay: float


class CallEnded(Event):
    reply: str | None = None
    reasoning: str = ""
    finish: str = "stop"
    failure: str | None = None
    error: str | None = None
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cached_tokens: int | None = 0
    cost: float | None = 0.0
    sent: bool = True  # False if it ended before any request went out.


class ReplyStreamed(Transient):
    text: str = ""
    reasoning: str = ""


class OutputChanged(Transient):
    outputs: list[Output]


class Waiting(Transient):
    """The tree waits for the user: paused, or with `code` to review or a question. No `reason` ends the wait."""

    reason: Literal["paused", "step", "consent"] | None
    code: str = ""
    # The answers to a question, by key. The first is no.
    choices: dict[str, str] = field(default_factory=dict)
    ticket: str = ""


class Delayed(Transient):
    """Calls wait for their server, until this time at the least."""

    reason: str
    until: float


def repeated(end: CallEnded, call: str | None) -> CallEnded:
    """The end of an earlier call as that of another, which costs nothing."""
    return replace(
        end, parent=call, time=clock.time(), input_tokens=0, output_tokens=0, cached_tokens=0, cost=0.0
    )


def encode(event: Event) -> str:
    return json.dumps({"event": type(event).__name__, **vars(event)}, default=list)


def decode(line: str | bytes) -> Event:
    return from_fields(json.loads(line))


def from_fields(fields: dict[str, Any]) -> Event:
    return _TYPES[fields.pop("event")](**fields)


def module_of(kind: str) -> str | None:
    """The module's name, if `kind`, a value of `CellEnded.needs`, describes an imported module."""
    return kind.removeprefix("module ") if kind.startswith("module ") else None
