"""Draws what a widget says once its kernel is gone. The page gets it with each frame, and keeps it for then."""

from __future__ import annotations

from ...audit.audit import Review
from ...records import people, readable
from ...trace.trace import Trace
from .. import format
from ..format import Code
from .markup import Content, Html, spaced, tag


def notice(*advice: Content) -> Html:
    return tag("p.gone", spaced(tag("b", "The kernel is gone."), *advice), role="alert")


def of_trace(trace: Trace) -> Html:
    if (run := trace.run) and run.start.exports:
        return notice(None if run.status == "returned" else format.export_again(run))
    if run and (load := format.load_line(run)):
        if run.status == "returned":
            return notice("To work with this run again:", Code(load))
        return notice("To go on with this run:", Code(f"{load}.resume()"))
    if any(batch.kind == "rlm_batch" for batch in trace.batches):
        return notice(Code("rlm.runs()"), "lists the child runs that were stored.")
    if not run and people.folders_of(trace).judges:
        return notice("To get these answers back and go on, run the cell again.")
    return notice("This trace had no folder, so only what you saved of it is kept.")


def of_review(review: Review) -> Html:
    batch, name = review.findings.batch, review.findings.audit
    if name.pair and people.folders_of(batch.trace).people:
        return notice(
            "Your verdicts are kept. To go on, make both batches again, and call", Code(".compare()")
        )
    options = [f"{len(review.slots)}"]
    if name.field is not None:
        options.append(f"field={name.field!r}")
    if name.seed:
        options.append(f"seed={name.seed}")
    if name.coder != people.coder(batch):
        options.append(f"coder={name.coder!r}")
    audit, run = f".audit({', '.join(options)})", batch.trace.run
    if not run and people.folders_of(batch.trace).people:
        return notice("Your verdicts are kept. To go on, make the batch again, and call", Code(audit))
    if batch.trace.path and run and batch in (listed := readable.listed_batches(run)):
        line = f"{format.load_line(run)}.batches[{listed.index(batch)}]{audit}"
        return notice("Your verdicts are kept. To go on:", Code(line))
    return of_trace(batch.trace)
