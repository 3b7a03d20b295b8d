"""Draws what a widget says once its kernel is gone. The page gets it with each frame, and keeps it for then."""

from __future__ import annotations

from ...audit.audit import Review
from ...records import readable
from ...trace.trace import Trace
from .. import format
from ..format import Code
from .markup import Content, Html, spaced, tag

_CACHE = Code("rlm.configure(cache=True)")


def notice(*advice: Content) -> Html:
    return tag("p.gone", spaced(tag("b", "The kernel is gone."), *advice), role="alert")


def of_trace(trace: Trace) -> Html:
    if (run := trace.run) and run.start.exports:
        return notice(None if run.status == "returned" else format.export_again(run))
    if run and (load := format.load_line(run)):
        if run.status == "returned":
            return notice("To work with this run again:", Code(load))
        return notice("To go on with this run:", Code(f"{load}.resume()"))
    if trace.path and not run:
        return notice("To get these answers back and go on, call", _CACHE, "and run the cell again.")
    if any(batch.kind == "rlm_batch" for batch in trace.batches):
        return notice(Code("rlm.runs()"), "lists the child runs that were stored.")
    return notice("This trace had no folder, so only what you saved of it is kept.")


def of_review(review: Review) -> Html:
    batch, checks = review.findings.batch, review.findings.checks
    options = [f"{len(review.slots)}"]
    if checks.field_name is not None:
        options.append(f"field={checks.field_name!r}")
    if checks.seed:
        options.append(f"seed={checks.seed}")
    audit, run = f".audit({', '.join(options)})", batch.trace.run
    if batch.trace.path and not run:
        again = spaced(_CACHE, "and make the batch again, then", Code(audit))
        return notice("Your verdicts are kept. To go on, call", again)
    if batch.trace.path and run and batch in (listed := readable.listed_batches(run)):
        line = f"{format.load_line(run)}.batches[{listed.index(batch)}]{audit}"
        return notice("Your verdicts are kept. To go on:", Code(line))
    return of_trace(batch.trace)
