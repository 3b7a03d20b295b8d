"""Lets pickles of release 0.1.0 load: they name their classes by the modules that held them then."""

import importlib
import sys
from types import ModuleType

# Each old module under `core`, with the modules that have its names now. A package needs an entry too.
_MOVED = {
    "batch": ["records.batch"],
    "data": [],
    "data.folder": ["inputs.folder"],
    "data.files": ["inputs.files"],
    "data.passage": ["inputs.passage"],
    "data.returns": ["answers.returns"],
    "errors": ["errors", "run.run"],
    "events": ["trace.upgrade", "trace.events"],
    "failure": ["answers.failure"],
    "quotes": [],
    "quotes.quote": ["answers.quotes.quote"],
    "records": [],
    "records.ledger": ["records.ledger"],
    "records.request": ["records.request"],
    "records.rows": ["records.rows"],
    "run": ["run.run"],
    "spans": ["trace.spans"],
}

for _old, _modules in _MOVED.items():
    _alias = sys.modules[f"{__name__}.{_old}"] = ModuleType(f"{__name__}.{_old}")
    for _module in _modules:
        vars(_alias).update(vars(importlib.import_module(f".{_module}", __package__)), __spec__=None)
