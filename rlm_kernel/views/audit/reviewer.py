"""The user's review as sections of a widget: draws the record on screen, and acts on keys and clicks."""

from __future__ import annotations

import secrets
from typing import Any

from ...answers.quotes.records import file_names
from ...audit.audit import Findings, Review
from ...audit.checks import AuditName
from ...audit.labelling import labelling_of
from ...errors import ConfigError, ReturnTypeError
from ...records import people
from ...support.text import clip
from ...trace.spans import BatchSpan
from .. import format, thumbnails
from ..html import basis, record_detail, table
from ..html.markup import Content, Html, button, faint, fold, spaced, tag, text_box
from . import chart, contents, report

_KEYS = 9  # With more labels than this, they are searched.
_RECORD_CHARS = 200_000
_FEWEST = 5  # With fewer verdicts, the chart would show little but the model's own counts.


class Reviewer:
    """A review on the page, where widgets/review.js takes the keys. A `closable` one lies in a run's widget."""

    def __init__(self, review: Review, *, closable: bool = False) -> None:
        self.review, self._closable = review, closable
        self._drawn: tuple[object, Html] = (None, Html())
        self._turn_page()

    @classmethod
    def of(cls, batch: BatchSpan, field: str | None) -> Reviewer:
        """Begin a review of the next hundred records, as `audit()` does."""
        assert batch.table
        findings = Findings(
            batch, AuditName(field, coder=people.coder(batch)), labelling_of(batch.table, field)
        )
        size = (len(findings.checks.verdicts) // basis.REVIEWED + 1) * basis.REVIEWED
        return cls(Review(findings, size), closable=True)

    def act(self, message: dict[str, Any]) -> None:
        """Take a verdict or a move. It names the turn that the user saw, so a second press judges no second record."""
        if message.get("turn") != self._turn:
            return
        labelling, problem = self.review.findings.labelling, ""
        choices = self.review.choices()
        options = range(len(choices))
        match message:
            case {"review": "give", "code": int(code)} if labelling.kind != "labels" and code in options:
                self.review.give(choices[code][0])
            case {"review": "enter", "ticked": list(ticked), "text": str(text)}:
                try:
                    self.review.give(labelling.entered([at for at in options if at in ticked], text))
                except ReturnTypeError as mismatch:
                    problem = f"That does not fit: {str(mismatch).removeprefix('$: ')}."
            case {"review": "skip"}:
                self.review.skip()
            case {"review": "back"}:
                self.review.back()
        self._turn_page(problem)

    def sections(self) -> dict[str, Html]:
        state = (self._turn, len(self.review.findings.batch.trace.events))
        if self._drawn[0] != state:
            try:
                self._drawn = (state, self._findings())
            except ConfigError as lacking:  # Verdicts need neither NumPy nor pandas, and counts do.
                self._drawn = (state, tag("div.audit", tag("p.problem", str(lacking))))
        return {"card": self._card, "findings": self._drawn[1]}

    def _turn_page(self, problem: str = "") -> None:
        self._turn = secrets.token_hex(4)
        self._card = self._draw_card(problem)

    def _findings(self) -> Html:
        """The findings so far. Until the end they show nothing that gives away the model's answer to a record."""
        review, findings = self.review, self.review.findings
        if review.slot is None:
            return report.draw(findings)
        shown: Content
        if findings.audit.pair:
            blind = "The two batches differ on these records. Which said what is shown at the end."
            shown = tag("p.faint.passing", blind)
        elif review.verdict() is not None:
            shown = faint("The chart is hidden while you look at a record again.")
        elif len(findings.pairs()) < _FEWEST:
            soon = tag("p.faint.passing", f"A chart appears after {_FEWEST} verdicts.")
            shown = [map(faint, contents.left_out(findings)), soon]
        else:
            found = chart.Chart.of(findings.figures())
            rests_on = faint(f"It rests on {found.rests_on}.")
            shown = [tag("p.accuracy", found.agreement), rests_on, found.draw(with_raw=False)]
        return tag("div.audit", shown)

    def _draw_card(self, problem: str) -> Html:
        review, findings, slot = self.review, self.review.findings, self.review.slot
        place = "Review finished" if slot is None else f"Record {review.at + 1:,} of {len(review.slots):,}"
        at_start = "true" if review.at == 0 else None
        top = spaced(
            tag("b", place, role="status"),
            tag("progress", value=review.at, max=len(review.slots) or 1, aria_label="Progress"),
            tag("span.grow.faint", f"{review.skipped:,} skipped" if review.skipped else ""),
            _control("←", "Back", data_review="back", data_key="back", aria_disabled=at_start),
            None if slot is None else _control("→", "Skip", data_review="skip", data_key="skip"),
            button("Close", "close-review", data_key="close") if self._closable else None,
        )
        body: list[Content] = []
        if slot is not None:
            record, names = findings.table.subject(slot), file_names(findings.table.layouts.get(slot))
            instruction, is_match = findings.batch.start.instruction, findings.table.rows is not None
            if is_match:  # Its last paragraph tells the model how to answer.
                instruction = instruction.rpartition("\n\n")[0]
            question = spaced(report.field(findings), clip(instruction, 2000))
            body = [
                tag("p.question", question),
                None if is_match else self._labels(),
                tag("p.problem", problem, role="alert") if problem else None,
                # Below the labels, so that they stay under the pointer whatever its length.
                tag(
                    "div.record",
                    faint(names),
                    thumbnails.in_text(findings.batch.trace.images, str(record), thumbnails.LARGE),
                    table.prose(clip(record_detail.in_full(record), _RECORD_CHARS), record),
                    data_key=slot,
                ),
                self._labels() if is_match else None,  # Candidates differ in length anyway.
                self._definitions(),
                tag(
                    "p.hint.faint.passing",
                    tag("span.unfocused", "Click here to use the keys. "),
                    self._how_it_is_saved(),
                ),
            ]
        elif review.skipped:
            body = [tag("p.problem", format.skipped(review.skipped))]
        attributes = {"data_turn": self._turn, "data_lm_suppress_shortcuts": True, "aria_label": "Review"}
        return tag("div.card", tag("div.line", top), body, tabindex=0, role="group", **attributes)

    def _definitions(self) -> Html | None:
        defined = self.review.findings.labelling.definitions
        listed = tag("dl.definitions", ([tag("dt", name), tag("dd", text)] for name, text in defined.items()))
        return fold("aside", "Definitions", listed, open=True, data_key="definitions") if defined else None

    def _how_it_is_saved(self) -> str:
        kept = "Each verdict is saved at once."
        trace = self.review.findings.batch.trace
        if people.folders_of(trace).people is None and trace.path is None:
            kept = "There is no labels_dir, so the verdicts are not on disk."
        return f"The model's answer is hidden. {kept}"

    def _labels(self) -> Html:
        before, labelling = self.review.verdict(), self.review.findings.labelling
        if labelling.kind == "number":
            hint = "A number, then Enter" + (". Empty for none" if labelling.takes_none else "")
            said = "" if before is None else f"You said {labelling.names[before]}."
            entry = text_box(hint, selector="input.entry.number", inputmode="decimal")
            give = _control("↵", "Give", data_review="enter")
            return tag("div.line.passing", spaced(entry, give, tag("span.faint", said)))
        searched, is_list = len(labelling.options) > _KEYS, labelling.kind == "labels"
        offered = self.review.choices()
        keys = [*"1234567890", *[""] * len(offered)]
        if labelling.kind == "match":
            keys[len(offered) - 1] = "n"
        choices = (
            _control(
                "" if searched else keys[at],
                format.line(name, 200),
                title=labelling.definitions.get(name),
                data_review="tick" if is_list else "give",
                data_code=at,
                aria_pressed=str(before is not None and labelling.has(before, code)).lower(),
            )
            for at, (code, name) in enumerate(offered)
        )
        search = text_box("Type part of a label, then Enter") if searched else None
        done = spaced(
            _control("↵", "Done", data_review="enter"),
            tag("span.faint", "Tick all that apply, or none."),
            tag("output") if searched else None,
        )
        return tag(
            "div.choices.passing",
            search,
            tag("div.labels.rows-to-match" if labelling.kind == "match" else "div.labels", choices),
            tag("div.line", done) if is_list else None,
        )


def _control(key: str, label: str, **attributes: object) -> Html:
    shortcut = tag("kbd", key, aria_hidden="true") if key else None
    return tag("button", spaced(shortcut, label), type="button", **attributes)
