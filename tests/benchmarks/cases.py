"""One measurement, in a process of its own: `cases.py ADDRESS SUBJECT CASE [ARGUMENT]` prints it as JSON.

Each case warms the subject up first, so that imports are not counted, and checks the answer.
"""

import csv
import json
import os
import resource
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from urllib.request import urlopen

import psutil
import subjects

sys.path.append(str(Path(__file__).parents[1] / "support"))
TREC_LABELS = {
    "ABBR": "abbreviation",
    "DESC": "description",
    "ENTY": "entity",
    "HUM": "human",
    "LOC": "location",
    "NUM": "numeric",
}


@contextmanager
def measured():
    """Seconds, seconds of CPU, peak megabytes, and the megabytes by which that exceeds those at the start."""
    figures, resident = {}, psutil.Process().memory_info().rss
    if sys.platform == "linux":
        Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
    began, cpu = time.perf_counter(), time.process_time()
    yield figures
    figures["seconds"], figures["cpu"] = time.perf_counter() - began, time.process_time() - cpu
    if sys.platform == "linux":
        peak = 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    figures["peak"], figures["megabytes"] = peak / 1e6, max(peak - resident, 0) / 1e6


def fan_out(subject, count):
    subject.fan_out(subjects.CONCURRENCY)
    with measured() as figures:
        assert subject.fan_out(int(count)) == int(count)
    return figures


def hosted(subject, provider, prompt):
    """A run whose sub-model is the provider's default model, which has a listed price."""
    from rlm_kernel.models.select import DEFAULTS

    base = subject.address if provider == "anthropic" else subject.url
    subject.configure(sub_model=DEFAULTS[provider], sub_api_base=base)
    subject.fan_out(subjects.CONCURRENCY)
    block = f"found = llm_batch(['{prompt} %d' % n for n in range(1000)])"
    with measured() as figures:
        assert subject.run([block], "found.count('pong')") == "1000"
    return figures


def iteration(subject):
    """The mean time between two turns of a 15-iteration run, at a server that answers at once.

    This leaves out what a run costs once, which for rlms is half a second of shutting a server down.
    No two blocks are the same, so that nothing can be kept from one for the next.
    """
    gaps = []
    for run in range(11):
        blocks = ["n = 0", *(f"n += 1; print(n, {run}, {at})" for at in range(14))]
        assert subject.run(blocks, "n") == "14"
        first, *_, last = json.load(urlopen(f"{subject.address}/arrivals"))
        gaps.append((last - first) / 14)
    return {"seconds": median(gaps[1:])}


def context(subject, kind):
    if kind == "text":
        small, large = "a line\n", "a line of text, 25 chars\n" * 4_000_000
    else:
        import pandas

        large = pandas.DataFrame({"n": range(10**6), "text": [f"row {n}" for n in range(10**6)]})
        small = large.head()
    subject.run(["pass"], "len(context)", small)
    with measured() as figures:
        assert subject.run(["pass"], "len(context)", large) == str(len(large))
    return figures


def flood(subject):
    subject.run(["print(1)"], "1")
    with measured() as figures:
        assert subject.run(["for n in range(1_000_000): print('x' * 999)", "pass"], "n") == "999999"
    return figures


def trace(subject, count):
    from rlm_kernel import rlm

    subject.fan_out(int(count))
    with measured() as saving:
        path = rlm.last.save("saved.ipynb")
    with measured() as loading:
        assert len(rlm.load(path).calls) == int(count)
    return {"save": saving["seconds"], "load": loading["seconds"], "megabytes": path.stat().st_size / 1e6}


def children(subject):
    block = "found = rlm_batch([('CHILD', 'x' * n) for n in range(16)])"
    subject.run([block], "sum(found)")
    with measured() as figures:
        assert subject.run([block], "sum(found)") == "120"
    return figures


def trec(subject, path):
    rows = [line.split(" ", 1) for line in Path(path).read_text("latin-1").splitlines()]
    labelled = {question: TREC_LABELS[label.partition(":")[0]] for label, question in rows}
    instruction = "Label each question with the kind of answer that it asks for."
    return cost(subject, instruction, dict([*labelled.items()][:2433]))


def banking77(subject, path):
    with open(path, encoding="utf-8", newline="") as file:
        labelled = {row["text"]: row["category"] for row in csv.DictReader(file)}
    return cost(subject, "Label each question with the customer's intent.", labelled)


def cost(subject, instruction, labelled):
    """Tokens by cl100k_base, which litellm bundles. The floor is the records in and the labels out."""
    import litellm

    def tokens(texts):
        return sum(len(litellm.encode(text=text)) for text in texts)

    records, labels = list(labelled), list(labelled.values())
    urlopen(f"{subject.address}/labels", json.dumps(labelled).encode()).close()
    assert subject.label(instruction, records, sorted(set(labels))) == labels
    requests, replies = zip(*json.load(urlopen(f"{subject.address}/exchanges")), strict=True)
    read, written = sum(map(tokens, requests)), tokens(replies)
    return {
        "records": len(records),
        "calls": len(requests),
        "input": read / len(records),
        "output": written / len(records),
        "floor": (floor := tokens(records) + 5 * tokens(labels)) / len(records),
        "ratio": (read + 5 * written) / floor,
    }


def cached(subject, count, stored):
    """The median CPU time of 100 cached calls, and that of the first, which indexes what the index lacks."""
    from rlm_kernel import llm, llm_batch
    from rlm_kernel.run import cell_samples

    subject.configure()
    prompts = [f"ECHO {n}" for n in range(int(count))]
    assert (llm_batch(prompts) if stored == "batch" else [*map(llm, prompts)]) == prompts
    cell_samples._by_cell.clear()  # As in a new cell. In this one, they would be second samples.
    answered, seconds = json.load(urlopen(f"{subject.address}/echoes")), []
    for prompt in prompts[:: len(prompts) // 100]:
        began = time.process_time()
        assert llm(prompt) == prompt
        seconds.append(time.process_time() - began)
    assert json.load(urlopen(f"{subject.address}/echoes")) == answered
    return {"seconds": median(seconds), "first": seconds[0]}


def interrupt(_):
    """From a kernel's interrupt in the middle of a batch until the server has no request left."""
    from helpers import Notebook, until
    from loopback import HANG, Server, repl

    server = Server()
    server.turn, server.sub = repl("llm_batch(['x'] * 400)"), HANG
    notebook = Notebook(env=server.environment)
    request = notebook.start("rlm('Go.', concurrency=64)")
    until(lambda: server.in_flight == 64)
    with measured() as figures:
        notebook.manager.interrupt_kernel()
        until(lambda: server.in_flight == 0)
    notebook.finish(request)
    notebook.close()
    assert len(server.subs) == 64
    return figures


def start(_, name):
    from jupyter_client.manager import start_new_kernel

    with measured() as figures:
        manager, client = start_new_kernel(kernel_name=name)
        assert client.execute_interactive("1")["content"]["status"] == "ok"
    manager.shutdown_kernel(now=True)
    return figures


if __name__ == "__main__":
    address, name, case, *arguments = sys.argv[1:]
    print("\n" + json.dumps(globals()[case](getattr(subjects, name)(address), *arguments)), flush=True)
    os._exit(0)  # Some subjects leave threads and sessions open.
