"""What a finished run counts as in an evaluation or a comparison: its answer, and its facts."""

from typing import Any

from .. import values
from ..trace.run_span import RunSpan
from ..views.compare.lanes import usage


def answer(run: RunSpan) -> Any:
    """The returned value as JSON data."""
    try:
        return values.jsonable(run.value)
    except Exception:  # Model code may return anything, such as a list that holds itself.
        return run.stored_value and run.stored_value.get("preview")


def cause(run: RunSpan) -> str | None:
    """Why there is no answer: the kind of the call's failure where one ended the run, else its status."""
    if run.status != "failed":
        return None if run.status == "returned" else run.status
    turns = run.root_calls() or run.calls
    if turns and turns[-1].failure:
        return turns[-1].failure
    return "no_code" if run.iterations and not run.iterations[-1].cells else "failed"


def facts(run: RunSpan) -> dict[str, Any]:
    used = usage(run)
    root, sub, total = used.root, used.sub, used.total
    return {
        "status": run.status,
        "cause": cause(run),
        "error": run.error,
        "iterations": len(run.iterations),
        "errors": sum(cell.status == "error" for cell in run.cells()),
        "sub_calls": sub.calls + sub.reused,
        "children": len(run.children),
        "seconds": round(run.seconds, 3),
        "root_tokens": root.tokens,
        "sub_tokens": sub.tokens,
        "tokens": total.tokens,
        "cost": total.cost,
        "model": run.model,
        "caveats": [model["caveat"] for model in (run.start.model, run.start.sub_model) if model["caveat"]],
    }
