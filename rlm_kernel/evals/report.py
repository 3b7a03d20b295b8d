"""`analyze`: what one or two results files show, as tables, plots and a notebook."""

from __future__ import annotations

import base64
import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from .. import settings as configuration
from ..errors import ConfigError, TraceError
from ..inputs.files import locate
from ..support.text import plural
from ..trace.notebook import disk
from ..trace.notebook.ipynb import KERNEL
from ..views import format
from ..views.runs import links
from ..views.text_table import TextTable
from . import plots, tables
from .plots import Plot
from .results import Results, load_results
from .results_writer import latest

_OPENING = """# Evaluation report

Written by `rlm-kernel analyze`. Run All works it out again from the results. It quotes answers and errors, \
and links to traces that hold the tasks' data."""


class Report:
    """`tables` has overview, score, difference, distribution, length, effort, behaviour and failures.

    `plots` has distribution, length and effort, and needs matplotlib.
    """

    def __init__(self, *files: Results) -> None:
        self._files = dict(zip(("A ", "B ") if len(files) > 1 else ("",), files, strict=True))
        self._groups: tables.Groups = {}
        self._folders: dict[str, Path] = {}
        for mark, file in self._files.items():
            for name, group in file.groups().items():
                self._groups[mark + name], self._folders[mark + name] = group, file.path.parent
        self._caveats = list(dict.fromkeys(caveat for file in files for caveat in file.caveats))
        self._unit = files[0].setup.unit
        home = links.home()
        self.tables = self._tables(home or Path.cwd(), served=home is not None)

    @cached_property
    def plots(self) -> dict[str, Plot]:
        return plots.draw(self._groups, self._unit, self._caveats)

    def save(self, path: str | Path) -> Path:
        """Write the report as a notebook with its outputs in place. It replaces only an untouched report."""
        return self._save(path, beside=False)[0]

    def _save(self, path: str | Path, *, beside: bool) -> tuple[Path, str | None]:
        """With `beside`, a file that must stay is no error: the report takes the next name, with a notice."""
        path = locate(path)
        if path.suffix != ".ipynb":
            raise ConfigError(f"A report is a notebook, so its name must end in .ipynb, unlike {path.name}.")
        notebook = self._notebook(path)
        kind = disk.Kind("report")
        try:
            if beside:
                return kind.write_or_beside(notebook, path)
            kind.write(notebook, path)
        except disk.NotReplaced as refusal:
            raise ConfigError(f"{refusal} Choose another name, or delete it first.") from None
        except OSError as error:
            raise ConfigError(f"Cannot write the report to {path}: {error.strerror}.") from None
        return path, None

    def _notebook(self, path: Path) -> disk.Notebook:
        from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

        files = ", ".join(repr(os.path.relpath(file.path, path.parent)) for file in self._files.values())
        opening = f"from rlm_kernel.evals import analyze\n\nreport = analyze({files})"
        cells = [new_markdown_cell(_OPENING), new_code_cell(opening)]

        def add(code: str, data: dict[str, Any]) -> None:
            cells.append(new_code_cell(code, outputs=[new_output("display_data", data)]))

        for name, table in self._tables(path.parent, served=True).items():
            add(f'report.tables["{name}"]', {"text/plain": repr(table), "text/html": table._repr_html_()})
            if plot := self.plots.get(name):
                image = base64.b64encode(plot.png).decode()
                add(f'report.plots["{name}"]', {"text/plain": repr(plot), "image/png": image})
        return dict(new_notebook(cells=cells, metadata={"kernelspec": KERNEL}))

    def _tables(self, shown_from: Path, *, served: bool) -> dict[str, TextTable]:
        groups, (first, *rest) = self._groups, self._files.values()
        compared = tables.pairs(first, rest[0] if rest else None)
        return {
            "overview": self._overview(),
            "score": tables.score(groups, self._caveats + self._gaps()),
            **({"difference": tables.difference(groups, compared, self._caveats)} if compared else {}),
            "distribution": replace(tables.distribution(groups), remarks=self._caveats),
            "length": replace(tables.length(groups, self._unit), remarks=self._caveats),
            "effort": tables.effort(groups),
            "behaviour": tables.behaviour(groups),
            "failures": tables.failures(groups, self._folders, shown_from, served=served),
        }

    def _overview(self) -> TextTable:
        described = [_describe(file) for file in self._files.values()]
        rows: list[Any] = [[name, *(each[name] for each in described)] for name in described[0]]
        columns = ["", *(mark.strip() or "Evaluation" for mark in self._files)]
        return TextTable("What was run", columns, [row for row in rows if any(row[1:])], prose=(0, 1, 2))

    def _gaps(self) -> list[str]:
        return [
            f"{mark}{name}: no result yet for {left:,} of {plural(planned, 'task')}, left out of the mean."
            for mark, file in self._files.items()
            for name, planned in file.planned.items()
            if (left := planned - len(self._groups.get(mark + name, ()))) > 0
        ]

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self.tables.values()))

    def _repr_html_(self) -> str:
        return "".join(table._repr_html_() for table in self.tables.values())


def _describe(results: Results) -> dict[str, str]:
    def listed(pairs: dict[str, Any]) -> str:
        return ", ".join(f"{name}={format.line(str(value), 80)}" for name, value in pairs.items())

    setup, (tokens, cost) = results.setup, results.spent
    return {
        "Results": results.path.name,
        "Tasks": f"{setup.suite} {listed(setup.options)}",
        "Revision": ", ".join(results.revisions()),
        "Model": ", ".join(dict.fromkeys(each.model for each in results if each.model)) or setup.model,
        "Sub-model": setup.sub_model if setup.sub_model != setup.model else "",
        "Settings": listed(setup.settings),
        "Charged to the budget": f"{tokens:,} tokens" + (f", {format.money(cost)}" if cost else ""),
    }


def analyze(results: Results | str | Path | None = None, other: Results | str | Path | None = None) -> Report:
    """Report on `results`, by default the latest. With `other`, also on its paired difference from them."""
    given = [latest(configuration.resolve({}).trace_dir) if results is None else results]
    given += [] if other is None else [other]
    files = [each if isinstance(each, Results) else load_results(each) for each in given]
    for file in files:
        if not file:
            raise TraceError(f"{file.path} has no result yet. Run its evaluation again to get some.")
    if other is not None:
        tables.check_pairable(*files)
    return Report(*files)
