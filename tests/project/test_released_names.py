"""What users wrote against a release keeps working: its names may be added to, and never changed.

`snapshot()` describes the running code. `scripts/make_release_fixtures.py` stored its result as names.json.
"""

import inspect
import json
import keyword
import pkgutil
import sys
from contextlib import closing
from importlib.metadata import distribution
from pathlib import Path

import click
import pytest

import rlm_kernel
from helpers import ROOT, Notebook
from loopback import repl
from rlm_kernel import CallError, Failure, RunError, Scripted, evals, llm_batch, rlm

SNAPSHOT = ROOT / "tests/fixtures/015ea49/names.json"
MODULES = (rlm_kernel, evals)
# Users get these from the package and cannot make them, as their constructors take internal objects.
NOT_CONSTRUCTED = ("Run", "Results")
DOCUMENTED = {
    "rlm": "run last last_batch runs load configure compare",
    "run": "id query value error path status iterations calls children parent depth earlier variables rebound "
    "usage notices departure events summary undo save ask resume replay fork",
    "iteration": "reply messages calls cells",
    "cell": "code status output outputs",
    "call": "prompt reply failure error source retries seconds usage",
    "usage": "root sub total",
    "totals": "calls input_tokens output_tokens cached_tokens cost reused",
    "batch": "failures retry to_pandas",
    "failure": "index kind message",
    "run error": "run",
    "call error": "kind",
    "comparison": "scores summary to_pandas",
    "task": "id query context answer scorer",
    "results": "scores stopped to_pandas",
    "result": "task strategy hash length score answer expected status error cause iterations errors sub_calls "
    "children seconds root_tokens sub_tokens tokens cost model caveats trace",
    "report": "tables plots save",
}
ENTRY_POINTS = [
    "rlm_kernel:playback",  # Trace notebooks.
    "rlm_kernel:load_ipython_extension",  # %load_ext.
    "rlm_kernel.evals:analyze",  # Report notebooks.
    "rlm_kernel.cli:ask",  # The installed scripts, and those of a shell block.
    "rlm_kernel.cli:main",
    "rlm_kernel.cli:give",
]
KERNEL_ARGUMENTS = ["-P", "-m", "rlm_kernel.kernel", "-f", "{connection_file}"]


def answer_of(code, **settings):
    return rlm("Go.", "data", model=Scripted([repl(code)]), trace_dir=None, **settings)


def exported():
    return {
        f"{module.__name__}.{name}": getattr(module, name) for module in MODULES for name in module.__all__
    }


def examples():
    """One object of each kind whose attributes the manual documents."""
    model = Scripted(lambda prompt: "1" if prompt == "one" else repl("RETURN(1)"))
    run = rlm.run("Go.", model=Scripted([repl("RETURN(llm('one'))")]), sub_model=model)
    task = evals.Task("one", "How many?", "one", 1)
    results = evals.evaluate([task], strategies="direct", model=model)
    return {
        "rlm": rlm,
        "run": run,
        "iteration": run.iterations[0],
        "cell": run.iterations[0].cells[0],
        "call": run.calls[0],
        "usage": run.usage,
        "totals": run.usage.total,
        "batch": llm_batch(["one"], model=model),
        "failure": Failure(0, "empty", "The reply was blank."),
        "run error": RunError(run),
        "call error": CallError("The reply was blank.", "empty"),
        "comparison": rlm.compare("How many?", "one", expected=1, model=model),
        "task": task,
        "results": results,
        "result": results[0],
        "report": evals.analyze(results, results),
    }


def keys(objects):
    return {
        "run.summary()": list(objects["run"].summary()),
        "comparison": list(objects["comparison"]),
        "comparison.summary()": list(objects["comparison"].summary()["rlm"]),
        "report.tables": list(objects["report"].tables),
    }


def parameters(function):
    """Each parameter in order, as "name KIND" or "name KIND default"."""
    return [
        f"{each.name} {each.kind.name}" + ("" if each.default is each.empty else f" {each.default!r}")
        for each in inspect.signature(function).parameters.values()
    ]


def has_own_parameters(thing):
    """False for a class that only inherits the constructor of `Exception` or `list`."""
    return inspect.isfunction(thing.__init__) if isinstance(thing, type) else callable(thing)


def signatures(objects, in_blocks):
    functions = {
        name: thing for name, thing in exported().items() if name.rpartition(".")[2] not in NOT_CONSTRUCTED
    }
    for kind, names in DOCUMENTED.items():
        methods = (name for name in names.split() if callable(getattr(type(objects[kind]), name, None)))
        functions |= {f"{kind}.{name}": getattr(objects[kind], name) for name in methods}
    functions |= {
        f"block.{name}": thing for name, thing in in_blocks.items() if name not in rlm_kernel.__all__
    }
    return {name: parameters(thing) for name, thing in functions.items() if has_own_parameters(thing)}


def bases():
    """For each public class, the public and built-in classes that it derives from."""
    classes = {name: thing for name, thing in exported().items() if isinstance(thing, type)}
    return {
        name: [
            base.__name__
            for base in thing.__mro__[1:-1]
            if base.__module__ == "builtins" or base in classes.values()
        ]
        for name, thing in classes.items()
    }


def settings():
    return json.loads(json.dumps(rlm.configure(), default=str))


def usage_of(command):
    """A command's arguments in order, and what each of its flags takes."""
    arguments, flags = [], {}
    for each in command.get_params(click.Context(command)):
        default = each.to_info_dict()["default"]
        need = "required" if each.required else "optional"
        if isinstance(each, click.Argument):
            arguments.append(f"{need} {'many' if each.nargs == -1 else each.nargs}")
        elif each.is_flag:
            flags |= dict.fromkeys(each.opts + each.secondary_opts, f"{need} switch {bool(default)}")
        else:
            flags |= dict.fromkeys(each.opts, f"{need} {'values' if each.multiple else 'value'} {default}")
    return {"arguments": arguments, "flags": flags}


def commands():
    ask, main, give = (pkgutil.resolve_name(f"rlm_kernel.cli:{name}") for name in ("ask", "main", "give"))
    context = click.Context(main)
    found = {"rlm": ask, "RETURN": give, "rlm-kernel": main}
    found |= {f"rlm-kernel {name}": main.get_command(context, name) for name in main.list_commands(context)}
    return {name: usage_of(command) for name, command in found.items()}


def magics(kernel):
    """What Tab offers, without the completions that IPython adds for any line."""
    kernel.value("%config Completer.use_jedi = False")

    def offered(line):
        return sorted(kernel.client.complete(line, reply=True, timeout=60)["content"]["matches"])

    return {
        "options": [word for word in offered("%%rlm -") if word.startswith("--") or word == "-o"],
        "subcommands": [word for word in offered("%rlm ") if word.isalpha() and not keyword.iskeyword(word)],
    }


def snapshot():
    """Call it in an empty folder, with no setting in force."""
    found = answer_of("RETURN(dict(globals()))")
    of_ipython = ("In", "Out", "exit", "quit", "get_ipython", "open")
    in_blocks = {name: found[name] for name in sorted(found) if name[0] != "_" and name not in of_ipython}
    objects = examples()
    with closing(Notebook()) as kernel:
        return {
            "names": list(exported()),
            "attributes": {kind: names.split() for kind, names in DOCUMENTED.items()},
            "keys": keys(objects),
            "signatures": signatures(objects, in_blocks),
            "bases": bases(),
            "settings": settings(),
            "commands": commands(),
            "magics": magics(kernel),
            "builtins": [name for name in rlm_kernel.__all__ if kernel.run(name).ok],
            "block": list(in_blocks),
        }


def lost(old, new):
    """The items that a dict of lists has lost, as "key: item"."""
    return [f"{key}: {item}" for key, items in old.items() for item in items if item not in new.get(key, ())]


def extends(old, new):
    """Whether the parameters `new` keep `old` as they were, and add only what a caller can leave out."""

    def positional(described):
        return [each for each in described if "POSITIONAL" in each.split()[1]]

    return (
        [each for each in new if each in old] == old
        and positional(new)[: len(positional(old))] == positional(old)
        and all(len(each.split()) > 2 or " VAR_" in each for each in new if each not in old)
    )


@pytest.fixture
def released():
    return json.loads(SNAPSHOT.read_text())


@pytest.fixture
def released_kernel(server, monkeypatch):
    """A kernel started from a kernelspec as the release installed it."""
    folder = Path("jupyter/kernels/released")
    folder.mkdir(parents=True)
    spec = {"argv": [sys.executable, *KERNEL_ARGUMENTS], "display_name": "RLM", "language": "python"}
    (folder / "kernel.json").write_text(json.dumps(spec))
    monkeypatch.setenv("JUPYTER_PATH", str(Path("jupyter").absolute()))
    with closing(Notebook("released")) as kernel:
        yield kernel


def test_every_name_is_still_exported(released):
    assert not set(released["names"]) - exported().keys()
    assert isinstance(rlm_kernel.__version__, str)


def test_every_class_keeps_its_bases(released):
    assert not lost(released["bases"], bases())


def test_every_attribute_key_and_parameter_is_kept(released):
    objects = examples()
    # `dir` comes first so that no property runs: `report.plots` would draw.
    assert not [
        f"{kind}.{name}"
        for kind, names in released["attributes"].items()
        for name in names
        if name not in dir(objects[kind]) and not hasattr(objects[kind], name)
    ]
    assert not lost(released["keys"], keys(objects))
    today = signatures(objects, answer_of(f"RETURN({{name: eval(name) for name in {released['block']}}})"))
    assert not {
        name: {"released": old, "today": today.get(name)}
        for name, old in released["signatures"].items()
        if name not in today or not extends(old, today[name])
    }


@pytest.mark.parametrize(
    ("changed", "is_allowed"),
    [
        (lambda a, b=1, *, c=2, d=3: None, True),
        (lambda a, b=1, new=0, *, c=2, other=0, d=3, **more: None, True),
        (lambda a, *, c=2, d=3: None, False),
        (lambda renamed, b=1, *, c=2, d=3: None, False),
        (lambda a, b=5, *, c=2, d=3: None, False),
        (lambda a, b, *, c=2, d=3: None, False),
        (lambda a, *, b=1, c=2, d=3: None, False),
        (lambda a, new=0, b=1, *, c=2, d=3: None, False),
        (lambda a, b=1, *, d=3, c=2: None, False),
        (lambda a, b=1, *, c=2, d=3, needed: None, False),
    ],
)
def test_only_an_optional_parameter_counts_as_an_extension(changed, is_allowed):
    assert extends(parameters(lambda a, b=1, *, c=2, d=3: None), parameters(changed)) is is_allowed


def test_every_setting_keeps_its_default(released, monkeypatch):
    monkeypatch.delenv("RLM_API_KEY_FILE")
    today = settings()
    assert {name: today.get(name, "removed") for name in released["settings"]} == released["settings"]


def test_every_command_keeps_its_arguments_and_flags(released):
    today = commands()
    assert not released["commands"].keys() - today.keys()
    for name, old in released["commands"].items():
        arguments, flags, count = today[name]["arguments"], today[name]["flags"], len(old["arguments"])
        assert arguments[:count] == old["arguments"], name
        assert {flag: flags.get(flag) for flag in old["flags"]} == old["flags"], name
        added = arguments[count:] + [flags[flag] for flag in flags.keys() - old["flags"].keys()]
        assert all(each.startswith("optional") for each in added), name


def test_a_block_starts_with_the_same_names(released):
    assert answer_of(f"RETURN([{', '.join(released['block'])}].count(context))") == 1


def test_a_shell_block_still_has_its_commands():
    assert answer_of("!command -v rlm && command -v rlm-kernel && RETURN found", allow="shell") == "found"


def test_the_entry_points_that_stored_files_name_are_in_place():
    assert all(callable(pkgutil.resolve_name(name)) for name in ENTRY_POINTS)
    scripts = distribution("rlm-kernel").entry_points.select(group="console_scripts")
    assert {"rlm", "rlm-kernel"} <= scripts.names


def test_a_released_kernelspec_starts_a_kernel_with_the_same_builtins_and_magics(
    released, released_kernel, server
):
    value = released_kernel.value
    value(", ".join(released["builtins"]))
    assert not lost(released["magics"], magics(released_kernel))

    server.script(repl("words = None; RETURN(double(len(context)))"), repl("RETURN(context[0])"))
    value("words = ['a', 'b']; tools = {'double': lambda n: 2 * n}")
    value("%%rlm words -o n --returns int --tools tools --max-cost 1 --quiet --no-cache\nTwice how many?")
    assert value("n, words") == "(4, None)"
    assert value("%%rlm --continue --quiet\nAnd the first?") == "'a'"
    value("%rlm undo")
    assert value("words") == "['a', 'b']"
    value("%rlm save bare.ipynb --no-data")
    assert rlm.load("bare.ipynb").value == "a"
    value("%rlm config max_iterations=7\nruns = %rlm runs")
    assert value("rlm.configure()['max_iterations'], len(runs)") == "(7, 2)"
    flags = (f"--{name.replace('_', '-')}={default}" for name, default in released["settings"].items())
    assert value(f"shown = %rlm config {' '.join(flags)}\nshown['max_iterations']") == "15"
