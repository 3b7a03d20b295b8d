"""Circles of imports, the public names, and the package as it is installed."""

import ast
import json
import subprocess
import sys
import zipfile
from importlib.util import resolve_name

import pytest

import rlm_kernel
from helpers import ROOT

MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "rlm_kernel").rglob("*.py")
}
TREES = {name: ast.parse(path.read_text(encoding="utf-8")) for name, path in MODULES.items()}
WITHOUT_JUPYTER = {"answers", "audit", "inputs", "models", "records", "support", "values"}
JUPYTER = {
    "IPython",
    "ipykernel",
    "ipywidgets",
    "anywidget",
    "jupyter_client",
    "jupyter_core",
    "nbformat",
    "zmq",
}


def imports(module):
    """What a module imports, inside functions and for types too."""
    package = ".".join(MODULES[module].relative_to(ROOT).parts[:-1])
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for each in node.names:
                name = f"{source}.{each.name}"
                yield name if name in MODULES else source


def folder_of(module):
    return module.partition(".")[2].partition(".")[0]


def test_no_circle_of_imports_has_more_than_three_files():
    graph = {module: set(imports(module)) & MODULES.keys() for module in MODULES}
    reached = {}
    for module in MODULES:
        reached[module], waiting = set(), [module]
        while waiting:
            new = graph[waiting.pop()] - reached[module]
            reached[module] |= new
            waiting += new
    circles = {frozenset(each for each in reached[module] if module in reached[each]) for module in MODULES}
    assert [sorted(circle) for circle in circles if len(circle) > 3] == []


def test_no_module_finds_another_by_a_string():
    """The kernel's module is named only in the command that starts it."""
    named = {
        (module, node.value)
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant)
        and str(node.value).partition(":")[0] in MODULES.keys() - {"rlm_kernel", "rlm_kernel.kernel"}
    }
    assert named == set()


def test_objects_keep_out_of_each_others_private_attributes():
    reaches = [
        f"{module}: {ast.unparse(node)}"
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and node.attr[0] == "_" and node.attr[-1] != "_"
        if node.attr not in ("_replace", "_asdict", "_fields")  # A named tuple's public methods.
        if ast.unparse(node.value) not in ("self", "cls", "super()")
    ]
    assert len(reaches) < 30, reaches


def test_data_and_calls_need_no_jupyter_and_only_one_module_imports_litellm():
    tops = {module: {name.partition(".")[0] for name in imports(module)} for module in MODULES}
    assert not [
        module for module, names in tops.items() if folder_of(module) in WITHOUT_JUPYTER and names & JUPYTER
    ]
    assert [module for module, names in tops.items() if "litellm" in names] == ["rlm_kernel.models.litellm"]


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, rlm_kernel; print(*sys.modules)"
    loaded = set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split())
    assert "rlm_kernel" in loaded and not loaded & {
        *JUPYTER,
        "litellm",
        "pydantic",
        "aiohttp",
        "pandas",
        "rich",
    }


def test_the_public_names():
    """A released name must keep working, so the list changes only on purpose."""
    assert set(rlm_kernel.__all__) == {
        *(
            "rlm",
            "rlm_batch",
            "llm",
            "llm_batch",
            "llm_map",
            "llm_codebook",
            "llm_match",
            "llm_dedupe",
            "llm_top",
            "partition",
            "RETURN",
            "playback",
            "command_line",
            "exported",
        ),
        *("Batch", "Codebook", "Failure", "Quote", "Run", "Scripted"),
        *("RLMError", "RunError", "CallError", "BudgetError", "ConfigError", "TraceError"),
    }


def test_the_wheel_holds_the_kernelspec_widget_prompts_and_lessons_and_runs_outside_the_checkout(tmp_path):
    pytest.importorskip("hatchling")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    spec = json.loads(
        next(tmp_path.glob("site/*.data/data/share/jupyter/kernels/rlm/kernel.json")).read_text()
    )
    assert "rlm_kernel.kernel" in spec["argv"]
    assert (
        len(list(tmp_path.glob("site/rlm_kernel/notebooks/*.ipynb")))
        == len(list(ROOT.glob("notebooks/*.ipynb")))
        == 9
    )
    code = (
        "import rlm_kernel as k; run = k.rlm.run('Go.', model=k.Scripted(['```repl\\nRETURN(6 * 7)\\n```']));"
        "print(k.__file__, run.value, '<style' in run._repr_html_())"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path / "site", capture_output=True, text=True)
    assert done.stdout == f"{tmp_path}/site/rlm_kernel/__init__.py 42 True\n", done.stderr
