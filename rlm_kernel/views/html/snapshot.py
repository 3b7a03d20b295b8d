"""Draws a run's snapshot: HTML that needs no script or kernel, and is small enough to save in a notebook."""

from __future__ import annotations

import json
from dataclasses import replace

from ...trace.run_span import RunSpan
from ...trace.spans import BatchSpan
from ...trace.trace import Trace
from .answer import Recomputed
from .markup import framed
from .renderer import RunRenderer, SizeLimits

_SAVED_BYTES = 900_000
_LIMITS = (
    SizeLimits(),
    SizeLimits(chars=4000, marks=300, calls=60, records=60, children=12, image_bytes=400_000),
    SizeLimits(chars=1000, marks=60, calls=20, records=20, children=4, iterations=100, image_bytes=200_000),
    SizeLimits(chars=300, marks=0, calls=0, children=0, iterations=100, image_bytes=0),
    SizeLimits(chars=100, marks=0, calls=0, children=0, iterations=15, image_bytes=0),
    SizeLimits(chars=100, marks=0, calls=0, children=0, iterations=1, image_bytes=0),
)


def render(run: RunSpan) -> str:
    with run.trace.lock:
        return draw(run.trace, run)


def draw(
    trace: Trace, run: RunSpan | None, only: BatchSpan | None = None, again: Recomputed | None = None
) -> str:
    """Draw `run` in as much detail as fits. If it is None, draw `only`, or the batches outside a run."""
    for limits in _LIMITS:
        renderer = RunRenderer(trace, limits=replace(limits), only=only, recomputed=again)
        body = "".join(renderer.sections(run).values())
        # A notebook file escapes the text, and indents each of its lines.
        if len(json.dumps(body)) + 12 * body.count("\n") < _SAVED_BYTES:
            break
    return framed(body, "run", "calls", "table", "bars")
