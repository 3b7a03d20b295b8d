"""Gives every test an empty folder, no keys and no settings, and offers a loopback server and real kernels.

It also decides which tests wait for TESTS_FULL_SIZE=1, so that a run without it takes only a few minutes.
"""

import gc
import os
import signal
from collections import defaultdict

import pytest
from hypothesis import settings as hypothesis_settings

from helpers import BIN, FULL_SIZE, ROOT, Notebook, sized
from loopback import Server
from rlm_kernel import settings
from rlm_kernel.models import scheduler

os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # For tests that import litellm before we do.
# With no model set, a run downloads gigabytes. Only the `gguf` fixture may reach the hub, for the smallest model.
os.environ.setdefault("TESTS_HF_HUB_OFFLINE", os.environ.get("HF_HUB_OFFLINE", "0"))
os.environ["HF_HUB_OFFLINE"] = "1"
hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=sized(quick=30, full=100)
)
hypothesis_settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "full_size: runs only with TESTS_FULL_SIZE=1")
    config.addinivalue_line("markers", "quick_cases(n): only n of its cases run without TESTS_FULL_SIZE=1")
    # A shell starts a background job with SIGINT ignored, and the processes that tests interrupt would inherit that.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Quick tests often wait, so they get a spare worker. At full size, a model or a browser uses every core."""
    return 2 if FULL_SIZE else min(os.cpu_count() or 1, 7) + 1


def _spread(cases, count):
    """So many cases, evenly spaced from the first to the last. In a grid, those two differ in every parameter."""
    step = (len(cases) - 1) / max(count - 1, 1)
    return [cases[round(at * step)] for at in range(count)]


@pytest.hookimpl(tryfirst=True)  # Before -k drops any, so that it does not change which cases are quick.
def pytest_collection_modifyitems(items):
    cases_by_test = defaultdict(list)
    for item in items:
        if item.path.is_relative_to(ROOT / "tests/browser") or "gguf" in item.fixturenames:
            item.add_marker("full_size")
        if marker := item.get_closest_marker("quick_cases"):
            cases_by_test[item.function, marker.args[0]].append(item)
    for (_, count), cases in cases_by_test.items():
        for item in set(cases) - set(_spread(cases, count)):
            item.add_marker("full_size")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Skipped here and not by a mark, so that the summary has one line for them all."""
    if item.get_closest_marker("full_size") and not FULL_SIZE:
        pytest.skip("browser, real-model and exhaustive tests run with TESTS_FULL_SIZE=1")


def _set_aside_what_lives():
    gc.collect()
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the tests import stays to the end, so searching it for garbage, now or later, only takes time."""
    gc.disable()
    try:
        return (yield)
    finally:
        _set_aside_what_lives()
        gc.enable()


def pytest_sessionfinish():
    """pytest collects garbage as it exits, and xdist interrupts a worker whose exit takes five seconds."""
    _set_aside_what_lives()


@pytest.fixture(autouse=True)
def _clean_slate(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith("RLM_") or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("RLM_API_KEY_FILE", "none")
    monkeypatch.setenv("LOGNAME", "kim")  # The default coder.
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    monkeypatch.setattr(settings, "_configured", {})
    monkeypatch.chdir(tmp_path)
    scheduler._shared.cache_clear()  # A new server may get the port of an old one.


@pytest.fixture
def server(monkeypatch):
    """A loopback server that is the model of this process and of those that it starts."""
    started = Server()
    for name, value in started.environment.items():
        monkeypatch.setenv(name, value)
    yield started
    started.close()


@pytest.fixture
def provider():
    """Starts a loopback server with a provider's profile. The first one becomes the model of this process."""
    started = []

    def start(profile, **habits):
        started.append(Server(profile, **habits))
        if len(started) == 1:
            settings.configure(started[0].settings)
        return started[-1]

    yield start
    for each in started:
        each.close()


@pytest.fixture
def kernel(server):
    started = Notebook()
    yield started
    started.close()
