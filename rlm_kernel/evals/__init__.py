"""Measures a model on tasks with known answers. See docs/evaluation.md.

>>> results = evaluate(sniah(), strategies="all", model="local")
>>> analyze(results)
"""

from .evaluation import evaluate
from .haystack import sniah
from .labelled import counting
from .oolong import oolong_real, oolong_synth
from .report import analyze
from .results import Result, Results, load_results
from .tasks import Task, load_tasks

__all__ = [
    "Result",
    "Results",
    "Task",
    "analyze",
    "counting",
    "evaluate",
    "load_results",
    "load_tasks",
    "oolong_real",
    "oolong_synth",
    "sniah",
]
