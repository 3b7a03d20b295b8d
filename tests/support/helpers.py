"""What several test modules need: a real kernel, the commands, the outside data and a patient wait."""

import json
import os
import subprocess
import sys
import tempfile
import time
import weakref
from dataclasses import dataclass
from pathlib import Path
from queue import Empty

import psutil
import pytest

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
FULL_SIZE = bool(os.environ.get("TESTS_FULL_SIZE"))


def sized(*, quick, full):
    """How many kills, seeds or programs to try: `full` where TESTS_FULL_SIZE is set, as it is by `.ci/run`."""
    return full if FULL_SIZE else quick


def skip_without_libraries(*blocks):
    """Skip if scripted code uses a library that only the dev extra installs."""
    uses = {"to_excel": "openpyxl", **{name: name for name in ("polars", "duckdb", "joblib", "sklearn")}}
    for word, library in uses.items():
        if any(word in code for code in blocks):
            pytest.importorskip(library)


def shared(name):
    """A file of the outside data, which is not part of the project."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/data/{name}")
    return path


def until(condition, seconds=60):
    """Wait for something that must happen. The limit only turns a hang into a failure."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def seconds_that_end_when(condition, monkeypatch):
    """A value for `max_seconds` that runs out once `condition` holds, however fast or slow the machine is."""
    from rlm_kernel.support import background

    later, day = background.later, 86_400

    def ring(callback):
        try:
            until(condition)
        finally:
            later(0, callback)

    def set_timer(seconds, callback):
        if seconds > day / 2:
            background.spawn(lambda: ring(callback), "clock")
        else:
            later(seconds, callback)

    monkeypatch.setattr(background, "later", set_timer)
    return day


def another_process(monkeypatch):
    """From here on this process knows its earlier runs only from their traces, as a new one would."""
    from rlm_kernel.repl.state import history

    monkeypatch.setattr(history, "_by_run", {})
    monkeypatch.setattr(history, "_alive", weakref.WeakValueDictionary(), raising=False)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def command(name, *arguments, stdin=b"", env=None):
    """Run `rlm` or `rlm-kernel`, and give the finished process with its output as text."""
    words = [BIN / name, *map(str, arguments)]
    done = subprocess.run(words, input=stdin, capture_output=True, env=os.environ | (env or {}), timeout=280)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


@dataclass
class Executed:
    reply: dict
    messages: list

    def of(self, *kinds):
        return [message["content"] for message in self.messages if message["msg_type"] in kinds]

    @property
    def ok(self):
        return self.reply["status"] == "ok"

    @property
    def text(self):
        return "".join(content["text"] for content in self.of("stream"))

    @property
    def result(self):
        return next((content["data"]["text/plain"] for content in self.of("execute_result")), None)


def _ends(request, message):
    is_idle = message["content"].get("execution_state") == "idle"
    return is_idle and message["parent_header"].get("msg_id") == request


def _without_ports(folder):
    """Settings for a kernel's sockets. A port is chosen long before it is bound, and another test may take it."""
    return {"transport": "ipc", "ip": f"{folder}/k"} if os.name == "posix" else {}


def execute_notebook(notebook, **options):
    """Run all the cells with nbclient, and give the notebook with their outputs."""
    from nbclient import NotebookClient
    from traitlets.config import Config

    with tempfile.TemporaryDirectory() as folder:
        config = Config({"KernelManager": _without_ports(folder)})
        return NotebookClient(notebook, config=config, **options).execute()


class Notebook:
    """A real kernel, used as a front end would use it."""

    def __init__(self, name="rlm", env=None):
        from jupyter_client import KernelManager

        self._sockets = tempfile.TemporaryDirectory()
        self.manager = KernelManager(kernel_name=name, **_without_ports(self._sockets.name))
        self.manager.start_kernel(env=os.environ | (env or {}))
        self.client = self.manager.client()
        self.client.start_channels()
        try:
            until(self._is_ready)
        except BaseException:
            self.close()
            raise

    def _is_ready(self):
        """Whether a request is answered on both channels. `wait_for_ready` would then idle for 0.2 s."""
        assert self.manager.is_alive(), "the kernel died as it started"
        request = self.client.kernel_info()
        try:
            while self.client.get_shell_msg(timeout=1)["parent_header"]["msg_id"] != request:
                pass
            while not _ends(request, self.client.get_iopub_msg(timeout=0.2)):
                pass
        except Empty:
            return False
        return True

    def start(self, code, **options):
        # With `stop_on_error`, a kernel aborts what arrives just after an error's reply, as the next cell may.
        return self.client.execute(code, **{"allow_stdin": False, "stop_on_error": False} | options)

    def finish(self, request):
        messages = []
        while not messages or messages[-1]["content"].get("execution_state") != "idle":
            message = self.client.get_iopub_msg(timeout=120)
            if message["parent_header"].get("msg_id") == request:
                messages.append(message)
        while (reply := self.client.get_shell_msg(timeout=120))["parent_header"]["msg_id"] != request:
            pass
        return Executed(reply["content"], messages)

    def run(self, code):
        return self.finish(self.start(code))

    def value(self, code):
        """The `repr` of a cell's result. The cell must succeed."""
        done = self.run(code)
        assert done.ok, "\n".join(done.reply["traceback"])
        return done.result

    def close(self, *, now=True):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=now)
        self._sockets.cleanup()


def records_in(seen, instruction=True):
    """The records of a pack, or the one of a plain call."""
    return list(seen.records.values()) or [seen.texts[0].split("\n\n")[instruction]]


def sent(server):
    """Every record that the server has been asked about."""
    return [record for seen in server.subs for record in records_in(seen)]


def by_record(judge, instruction=True):
    """A scripted sub-model that answers in the form that it is asked for. It has no answer where `judge` gives None."""

    def answer(seen):
        values = list(map(judge, records_in(seen, instruction)))
        if not seen.records:
            return (
                ""
                if values[0] is None
                else values[0]
                if isinstance(values[0], str)
                else json.dumps(values[0])
            )
        given = [(id, value) for id, value in zip(seen.records, values, strict=True) if value is not None]
        if "one line for each id" in seen.prompt:
            return "\n".join(f"{id} {value}" for id, value in given) or "Sorry."
        return json.dumps({"results": [{"id": id, "value": value} for id, value in given]})

    return answer
