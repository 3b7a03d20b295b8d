"""Gives every test an empty folder, no keys and no settings, and offers a loopback server and real kernels."""

import gc
import os

import pytest
from hypothesis import settings as hypothesis_settings

from helpers import BIN, Notebook
from loopback import Server
from rlm_kernel import settings
from rlm_kernel.models import scheduler

os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # For tests that import litellm before we do.
# With no model set, a run downloads gigabytes. Only the `gguf` fixture may reach the hub, for the smallest model.
os.environ.setdefault("TESTS_HF_HUB_OFFLINE", os.environ.get("HF_HUB_OFFLINE", "0"))
os.environ["HF_HUB_OFFLINE"] = "1"
hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100
)
hypothesis_settings.load_profile("seeded")


def _set_aside_what_lives():
    gc.collect()
    gc.freeze()


def pytest_collection_finish():
    """What the tests have imported stays to the end, and would slow every full garbage collection."""
    _set_aside_what_lives()


def pytest_sessionfinish():
    """pytest collects garbage as it exits, and xdist interrupts a worker whose exit takes five seconds."""
    _set_aside_what_lives()


@pytest.fixture(autouse=True)
def _clean_slate(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith("RLM_") or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("RLM_API_KEY_FILE", "none")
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
