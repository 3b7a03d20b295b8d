"""The embedded model, for real: SmolLM2-135M under llama.cpp, and a hub on loopback for the downloads."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Literal

import nbformat
import psutil
import pytest

from helpers import ROOT, Notebook, command, is_gone, until
from loopback import repl
from rlm_kernel import CallError, ConfigError, Scripted, llm, llm_batch, llm_map, rlm
from rlm_kernel.models.local.model import open_local

pytest.importorskip("xllamacpp", reason="needs the local extra")
local_weights = pytest.importorskip("rlm_kernel.models.local.weights", reason="needs the local extra")

SMOL_1700M, SMOL_360M, SMOL_135M = (f"HuggingFaceTB/SmolLM2-{n}-Instruct" for n in ("1.7B", "360M", "135M"))
LARGE = "unsloth/Qwen3.5-4B-GGUF/Qwen3.5-4B-Q4_K_M.gguf"
GGUF_1700M = f"{SMOL_1700M}-GGUF/smollm2-1.7b-instruct-q4_k_m.gguf"
GGUF_360M = f"{SMOL_360M}-GGUF/smollm2-360m-instruct-q8_0.gguf"
SMALL = f"local/{SMOL_135M}"
WORD_COUNT = 'How many times does "Software" appear?'


@pytest.fixture(scope="session")
def gguf():
    """Fetched by a process of its own, since this one is kept from the hub."""
    code = f"from rlm_kernel.models.local import weights; weights.fetch({SMOL_135M!r})"
    environment = os.environ | {"HF_HUB_OFFLINE": os.environ["TESTS_HF_HUB_OFFLINE"]}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    if done.returncode and re.search(r"^(http\w*|huggingface_hub|OSError)\b", done.stderr, re.MULTILINE):
        pytest.skip(f"needs the Hugging Face hub: {done.stderr.splitlines()[-1]}")
    assert not done.returncode, done.stderr
    return local_weights.fetch(SMOL_135M).path


class Hub(ThreadingHTTPServer):
    """Serves `files`, a mapping of (repository, name) to bytes, and refuses all else."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.files, self.downloads = {}, []

    def serve(self, *names, body=b"x"):
        """Each name is that of a GGUF file, or of a repository of safetensors."""
        for name in names:
            whole = name if name.endswith(".gguf") else f"{name}/model.safetensors"
            self.files[tuple(whole.rsplit("/", 1))] = body


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        parts, files = self.path.partition("?")[0].strip("/").split("/"), self.server.files
        body = files.get(("/".join(parts[:2]), parts[-1]))
        if parts[0] == "api" and (names := [name for repo, name in files if repo == "/".join(parts[2:4])]):
            body = json.dumps(
                [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in names]
            ).encode()
        self.send_response(403 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        self.send_header("X-Repo-Commit", next((part for part in parts if len(part) == 40), "1" * 40))
        self.send_header("ETag", hashlib.sha256(parts[-1].encode()).hexdigest())
        self.end_headers()
        return body or b""

    def do_GET(self):
        self.server.downloads += [self.path] * ("/resolve/" in self.path)
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(gguf, tmp_path, monkeypatch):
    """The hub of the processes that a test starts. They have the 135M model converted, and nothing else."""
    started = Hub()
    threading.Thread(target=started.serve_forever, daemon=True).start()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{started.server_port}")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    converted = tmp_path / "assets" / gguf.relative_to(gguf.parents[3])
    converted.parent.mkdir(parents=True)
    converted.symlink_to(gguf)
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    yield started
    started.shutdown()
    started.server_close()


def python(code, *, memory=10**10):
    """Start a script that has `local` imported and sees `memory` bytes free."""
    start = "from rlm_kernel.models.local import default, model as local, weights as local_weights\n"
    start += f"default.free_memory = lambda: {memory}\n"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-uc", start + code], text=True, **pipes)


def sub_calls(run):
    [batch] = run.iterations[0].cells[0].batches
    assert batch.calls
    return batch.calls


def servers(owner=None):
    children = psutil.Process(owner).children(recursive=True)
    return [c for c in children if not is_gone(c.pid) and "llama_program.py" in " ".join(c.cmdline())]


def test_a_question_is_answered_with_no_key(hub):
    done = command("rlm", WORD_COUNT, ROOT / "LICENSE")
    assert done.stdout.strip() == str((ROOT / "LICENSE").read_text().count("Software")), done.stderr
    said = " ".join(done.stderr.split())
    assert f"{SMOL_135M}, because" in said
    assert "only shows the loop" in said
    [trace] = Path(".rlm").rglob("trace.ipynb")
    nbformat.validate(nbformat.read(trace, 4))
    assert "only shows the loop" in trace.read_text()


def test_the_worked_turns_hold_neither_the_readme_question_nor_what_the_run_lacks(gguf):
    def told(**settings):
        run = rlm.run("What is the total?", [1, 2], model=SMALL, max_iterations=1, **settings)
        return "\n".join(message.content for message in run.history[:-2])

    whole = told()
    assert "llm(" in whole
    assert "llm_map(" in whole
    assert not [word for word in ("software", "exchange", "refund", "bank") if word in whole.lower()]
    assert "llm" not in told(max_calls=0)


def test_typed_calls_fit_their_type(gguf):
    colour = Literal["red", "blue"]
    assert llm("What colour is the sky?", returns=colour, model=SMALL) in ("red", "blue")
    assert type(llm("How many legs has a dog?", returns=int, model=SMALL)) is int


@pytest.mark.parametrize(
    "returns", [Literal["red", 'a "blue" \\ one', "grün"], bool, int, float | None], ids=str
)
def test_a_pack_is_held_to_its_ids_and_its_type(gguf, returns):
    things = ["blood", "the sky", "grass", "a cherry", "the sea"]
    found = llm_map("Write a poem about it.", things, returns=returns, per_call=5, model=SMALL)
    assert not found.failures
    assert found.table()["call"].nunique() == 1


def test_a_small_model_gets_one_record_a_call(gguf):
    found = llm_map("Is it red?", ["blood", "the sky", "grass"], returns=bool, model=SMALL)
    assert found.table()["call"].nunique() == 3


def test_a_small_model_reads_the_record_before_a_question_of_yes_or_no(gguf):
    code = "RETURN(llm_map('Is it red?', context, returns=bool)[0])"
    run = rlm.run("?", ["blood"], model=Scripted([repl(code)]), sub_model=SMALL)
    [call] = sub_calls(run)
    assert call.prompt == '"blood"\n\nIs it red? Answer yes or no.'
    assert call.end.reply in ("Yes", "No")
    assert run.value is (call.end.reply == "Yes")


def test_the_worked_turns_are_read_once_for_all_runs_whatever_calls_come_between(gguf):
    rlm.configure(model=SMALL, max_iterations=1)
    rlm.run("What is the total?", [1, 2])
    llm_map("Is it red?", ["blood", "the sky", "grass"], returns=bool)
    turn = rlm.run("What is the word count?", "one two").iterations[0].call.end
    assert turn.input_tokens > 1000
    assert turn.input_tokens - turn.cached_tokens < 50


def test_calls_of_all_batches_beyond_the_slots_wait_outside_the_server(gguf, monkeypatch):
    model = open_local(SMOL_135M)
    complete, inside, counts = model.complete, set(), []

    async def counted(request, on_text):
        inside.add(id(request))
        counts.append(len(inside))
        try:
            return await complete(request, on_text)
        finally:
            inside.remove(id(request))

    monkeypatch.setattr(model, "complete", counted)
    prompts = [f"Is {n} even?" for n in range(4)]
    with ThreadPoolExecutor() as pool:
        batches = list(pool.map(lambda _: llm_batch(prompts, returns=bool, model=SMALL), range(3)))
    assert not any(batch.failures for batch in batches)
    assert max(counts) == 1


def test_a_prompt_beyond_the_window_fails_with_the_true_window(gguf):
    with pytest.raises(CallError, match=r"8,192 tokens.*partition"):
        llm("1 2 3 4 5 6 7 8 9 " * 1000, model=SMALL)


def test_a_gguf_path_is_a_model(gguf, tmp_path):
    (tmp_path / "my model.gguf").symlink_to(gguf)
    run = rlm.run("How many entries does it have?", [4, 5, 6], model="local/my model.gguf")
    assert run.value == 3
    assert run.usage.total.cost == 0
    assert open_local("my model.gguf").info.window == 8192  # What it was trained for, not what we asked.


def test_weights_that_were_replaced_do_not_get_the_old_answers(gguf):
    call = "llm_batch(['Hi.'], returns=bool, model='local/m.gguf')"
    code = f"from rlm_kernel import llm_batch; print({call}.table().status[0])"

    def status():
        return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip()

    shutil.copyfile(gguf, "m.gguf")
    assert [status(), status()] == ["answered", "reused"]
    shutil.copyfile(gguf, "m.gguf")
    assert status() == "answered"


@pytest.mark.parametrize("name", ["nonsense", "models/missing.gguf", "/no/such/file.gguf"])
def test_a_bad_name_gives_the_forms_of_a_good_one(name):
    with pytest.raises(ConfigError, match=f"local/{name} is neither.*local/PATH.gguf"):
        llm("Hello", model=f"local/{name}")


def test_a_file_that_is_no_model_is_named(tmp_path):
    (tmp_path / "broken.gguf").write_text("This is not a model.")
    with pytest.raises(ConfigError, match=r"cannot load .*broken\.gguf"):
        llm("Hello", model="local/broken.gguf")


def test_a_repository_that_the_hub_refuses_is_named(hub):
    done = command("rlm", "Hello?", ROOT / "LICENSE", "--model", "local/nobody/nothing")
    assert (done.returncode != 0, done.stdout) == (True, "")
    assert "Cannot fetch local/nobody/nothing" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_larger_model_is_downloaded_once_by_two_processes_and_then_works_offline(hub, gguf, monkeypatch):
    hub.serve(LARGE, body=gguf.read_bytes())
    size = f"{gguf.stat().st_size / 1e6:.0f} MB"
    assert f"({size} to download)" in python("print(local.describe())").communicate()[0]
    assert not hub.downloads
    code = "info = local.open_local('').info; print(info.name, repr(info.caveat))"
    outputs, errors = zip(*(each.communicate() for each in [python(code), python(code)]), strict=True)
    assert set(outputs) == {f"local/{LARGE} ''\n"}, errors
    assert f"({size})" in "".join(errors)
    assert len(hub.downloads) == 1
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert python(code).communicate()[0] == outputs[0]


@pytest.mark.parametrize(
    ("served", "gigabytes", "taken"),
    [
        ([LARGE, GGUF_1700M], 10, LARGE),
        ([GGUF_1700M, SMOL_1700M], 10, GGUF_1700M),
        ([SMOL_1700M, GGUF_360M], 10, SMOL_1700M),
        ([SMOL_1700M, GGUF_360M, SMOL_360M], 5, GGUF_360M),
        ([GGUF_1700M, SMOL_360M], 2, SMOL_360M),
        ([LARGE, GGUF_1700M, GGUF_360M], 1, SMOL_135M),
    ],
)
def test_the_default_is_the_largest_model_that_fits_and_its_makers_file_if_served(
    hub, served, gigabytes, taken
):
    hub.serve(*served)
    said, errors = python("print(local.describe())", memory=gigabytes * 10**9).communicate()
    assert said.startswith(f"local would use {taken} ("), errors
    assert not hub.downloads


def test_the_makers_file_is_all_that_is_downloaded_and_then_works_offline(hub, gguf, monkeypatch):
    hub.serve(GGUF_1700M, SMOL_1700M, body=gguf.read_bytes())
    code = "info = local.open_local('').info; print(info.name, info.caveat)"
    said, errors = python(code).communicate()
    assert said.startswith(f"local/{GGUF_1700M} This 1.7B model"), errors
    assert [path.rpartition("/")[2] for path in hub.downloads] == [GGUF_1700M.rpartition("/")[2]]
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert python(code).communicate()[0] == said


def test_safetensors_are_converted_where_the_makers_file_is_refused_and_kept_once_it_is_served(hub, gguf):
    source = local_weights.hub.try_to_load_from_cache(SMOL_135M, "config.json", revision=gguf.parent.name)
    hub.files = {(SMOL_360M, file.name): file.read_bytes() for file in Path(source).parent.iterdir()}
    said, errors = python(
        f"import rlm_kernel; print(rlm_kernel.rlm({WORD_COUNT!r}, 'Software'))"
    ).communicate()
    assert said == "1\n", errors
    assert f"The local model is {SMOL_360M}, because" in " ".join(errors.split())
    hub.serve(GGUF_360M)
    assert f"{SMOL_360M} (cached)" in python("print(local.describe())").communicate()[0]


def test_the_small_model_says_why_it_was_taken(hub, monkeypatch):
    code = "print(local.open_local('').info.notice)"
    assert "HTTP 403" in python(code).communicate()[0]
    assert "4.5 GB of memory and 2 GB is free" in python(code, memory=2 * 10**9).communicate()[0]
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "HF_HUB_OFFLINE is set" in python(code).communicate()[0]


def test_a_repository_gives_its_four_bit_file_or_lists_the_choices(hub, monkeypatch):
    hub.files = {("some/one", name): b"x" for name in ("a-Q8_0.gguf", "a-Q4_K_M.gguf", "README.md")}
    hub.files |= {("some/two", name): b"x" for name in ("b-Q8_0.gguf", "b-F16.gguf")}
    assert "b-F16.gguf, b-Q8_0.gguf" in python("local_weights.fetch('some/two')").communicate()[1]
    code = "print(local_weights.fetch('some/one').name)"
    assert python(code).communicate()[0] == "some/one/a-Q4_K_M.gguf\n"
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert python(code).communicate()[0] == "some/one/a-Q4_K_M.gguf\n"


def test_a_missing_extra_gives_the_install_command():
    code = "import sys; sys.modules['xllamacpp'] = None; print(local.describe()); local.open_local('')"
    for text in python(code).communicate():
        assert "pip install 'rlm-kernel[local]'" in text


def test_the_server_is_on_loopback_and_refuses_a_request_with_no_key(gguf):
    open_local(SMOL_135M)
    [listening] = [c.laddr for c in servers()[0].net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening.ip == "127.0.0.1"
    connection = HTTPConnection(*listening)
    connection.request("POST", "/v1/chat/completions", "{}")
    assert connection.getresponse().status == 401


def test_a_server_that_died_is_started_again(gguf):
    assert open_local(SMOL_135M) is open_local(SMOL_135M)
    for server in servers():
        server.kill()
        until(lambda: is_gone(server.pid))  # noqa: B023
    assert type(llm("Is water wet?", returns=bool, model=SMALL)) is bool


@pytest.mark.skipif(os.name != "posix", reason="needs fork and SIGKILL")
def test_the_server_ends_with_an_owner_that_is_killed_though_a_fork_lives_on(gguf):
    with python(f"import os; local.open_local({SMOL_135M!r}); os.fork() and print(); input()") as owner:
        owner.stdout.readline()
        [server] = servers(owner.pid)
        owner.send_signal(signal.SIGKILL)
        assert until(lambda: is_gone(server.pid))


def test_the_server_outlives_an_interrupt_and_ends_with_the_kernel(gguf):
    kernel = Notebook(env={"RLM_MODEL": SMALL})
    try:
        ask = "llm('Is water wet?', returns=bool, cache=False)"
        kernel.value(ask)
        owner = int(kernel.value("import os, time; os.getpid()"))
        [server] = servers(owner)
        request = kernel.start("open('asleep', 'w').close(); time.sleep(200)")
        until(Path("asleep").exists)
        kernel.manager.interrupt_kernel()
        assert not kernel.finish(request).ok
        assert kernel.value(ask) in ("True", "False")
        assert servers(owner) == [server]
    finally:
        kernel.close()
    assert until(lambda: is_gone(server.pid))
