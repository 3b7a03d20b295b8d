"""A call from any thread or process that model code set going counts against its run, or is refused."""

import multiprocessing
import os
import queue
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from pathlib import Path
from textwrap import dedent

import pytest

from helpers import is_gone, skip_without_libraries, until
from loopback import HANG, repl
from rlm_kernel import llm, rlm, rlm_batch

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
REFUSED = "would escape that run's limits"
IMPORTS = """
import asyncio, multiprocessing, os, subprocess, sys, threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
"""
JOBLIB = "from joblib import Parallel, delayed\n"


def script(code):
    """Run a user's script, which has no `__main__` guard, to its exit."""
    Path("script.py").write_text("from rlm_kernel import *\n" + dedent(code))
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def ask(server, *blocks, **settings):
    for block in blocks:
        if "joblib" in block:
            pytest.importorskip("joblib")
    server.script(*(repl(IMPORTS + block) for block in blocks), repl("RETURN('end')"))
    return rlm.run("Go.", **settings)


@pytest.fixture
def users():
    """The user's own pools and a thread that works through a queue, all made before any run."""
    jobs = queue.Queue()

    def work():
        while job := jobs.get():
            job()
            jobs.task_done()

    threading.Thread(target=work).start()
    with ThreadPool(2) as pool, ThreadPoolExecutor(2) as executor:
        yield {"pool": pool, "executor": executor, "jobs": jobs}
    jobs.put(None)


ON_THREADS = [
    "pool.map(llm, 'abc')",
    "pool.starmap(llm, zip('abc'))",
    "list(pool.imap_unordered(llm, 'abc'))",
    "list(pool.imap(str, map(llm, 'abc')))",
    "[pool.apply(func=llm, args=[each]) for each in 'abc']",
    "[pool.apply_async(str, [each], callback=llm).wait() for each in 'abc']",
    "pool.apply(llm_batch, [list('abc')])",
    "list(executor.map(llm, 'abc'))",
    "for each in 'abc': jobs.put(lambda each=each: llm(each))\njobs.join()",
    "with ThreadPool(2) as own: own.map(llm, 'abc')",
    "ThreadPoolExecutor(1, initializer=llm_batch, initargs=[list('abc')]).submit(int).result()",
    "timer = threading.Timer(0, llm_batch, [list('abc')]); timer.start(); timer.join()",
    "await asyncio.gather(*(asyncio.to_thread(llm, each) for each in 'abc'))",
    JOBLIB + "Parallel(2, backend='threading', pre_dispatch=1)(delayed(llm)(each) for each in 'abc')",
    JOBLIB + "Parallel(2, pre_dispatch=2, batch_size=1)(delayed(str)(each) for each in map(llm, 'abc'))",
]


@pytest.mark.parametrize("code", ON_THREADS)
def test_calls_on_any_thread_are_the_runs(server, users, code):
    run = ask(server, code, namespace=users)
    assert [cell.status for cell in run.cells()] == ["ok", "returned"], run.cells()[0].output
    assert sorted(call.prompt for call in run.calls) == list("abc") and len(server.subs) == 3
    assert users["pool"].map(llm, "d") == list(users["executor"].map(llm, "d")) == ["echo d"]


def test_a_pool_of_the_users_keeps_to_the_runs_limit(server, users):
    run = ask(server, "pool.map(llm, map(str, range(20)), 1)", namespace=users, max_calls=5)
    assert len(server.subs) == len(run.calls) == 5


def test_model_code_cannot_configure_from_a_pool(server, users):
    run = ask(server, "pool.apply(rlm.configure, kwds={'max_calls': 9999})", namespace=users)
    assert "Model code cannot call rlm.configure" in run.cells()[0].error


def test_a_thread_pool_that_a_block_made_serves_the_user_afterwards(server):
    run = ask(server, "pool, executor = ThreadPool(1), ThreadPoolExecutor(1)\nexecutor.submit(int)")
    assert run.variables["pool"].map(llm, "a") == list(run.variables["executor"].map(llm, "a")) == ["echo a"]
    run.variables["pool"].close()


def test_a_return_from_a_task_leaves_the_users_pool_whole(server, users):
    assert ask(server, "pool.map(RETURN, [7] * 9, 1)", namespace=users).value == 7
    users["pool"].close()
    users["pool"].join()


def test_what_a_leftover_thread_starts_after_the_run_is_refused(server, users):
    later = {"go": threading.Event(), "found": queue.Queue(), "llm_of_the_user": llm}
    exec(
        dedent("""
        def linger(pool):
            go.wait()
            pool.apply_async(llm_of_the_user, "a", callback=found.put, error_callback=found.put)
        """),
        later,
    )
    ask(server, "threading.Thread(target=linger, args=[pool]).start()", namespace=users | later)
    later["go"].set()
    assert "has ended" in str(later["found"].get(timeout=60)) and not server.subs


def test_two_runs_and_the_user_share_a_pool_and_stay_apart(server, users):
    barrier = threading.Barrier(3, timeout=60)
    code = "barrier.wait(); pool.map(llm, [context] * 4); barrier.wait(); RETURN(1)"
    server.turn = lambda _: repl(code)
    with ThreadPoolExecutor() as threads:
        runs = [threads.submit(rlm.run, "Go.", each, namespace=users | {"barrier": barrier}) for each in "ab"]
        barrier.wait()
        assert users["pool"].map(llm, "c") == ["echo c"]
        barrier.wait()
    assert [[call.prompt for call in run.result().calls] for run in runs] == [["a"] * 4, ["b"] * 4]


def test_the_threads_of_a_tool_that_serves_another_kernel_are_the_runs(server, users):
    def label(items):
        return users["pool"].map(llm, items)

    server.turn = lambda _: repl("RETURN(label(['a', 'b']))")
    run = rlm.run("Go.", tools=[label], kernel="python3")
    assert run.value == ["echo a", "echo b"] and len(run.calls) == 2


@pytest.mark.parametrize(
    "code",
    [
        *(
            f"multiprocessing.get_context({how!r}).Pool(1).map(llm, 'a')"
            for how in ("fork", "spawn", "forkserver")
        ),
        "ProcessPoolExecutor(1).submit(llm_map, 'Label.', ['a']).result()",
        "ProcessPoolExecutor(1).submit(rlm, 'Child.').result()",
        "ProcessPoolExecutor(1).submit(rlm_batch, ['Child.']).result()",
        "child = multiprocessing.Process(target=llm, args='a'); child.start(); child.join()",
        "subprocess.run([sys.executable, '-c', 'from rlm_kernel import llm; llm(\"a\")'])",
        "os.system(sys.executable + ''' -c 'from rlm_kernel import rlm; rlm(\"a\")' ''')",
        JOBLIB + "Parallel(2)(delayed(llm_batch)([each]) for each in 'ab')",
        # One task: at an error joblib terminates its pool, which hangs if that kills a worker in mid-reply.
        JOBLIB + "Parallel(2, backend='multiprocessing')([delayed(llm)('a')])",
    ],
)
def test_a_call_from_another_process_is_refused(server, code):
    run = ask(server, code, allow="shell" if "sys.executable" in code else ())
    assert REFUSED in run.cells()[0].output
    assert run.value == "end" and len(server.requests) == 2


@pytest.mark.parametrize("how", ["fork", "forkserver"])
def test_the_users_workers_refuse_only_the_runs_calls(server, how):
    context = multiprocessing.get_context(how)
    with context.Pool(1) as pool, ProcessPoolExecutor(1, context) as executor:
        blocks = ["pool.map(llm, 'a')", "executor.submit(llm, 'a').result()"]
        run = ask(server, *blocks, namespace={"pool": pool, "executor": executor})
        assert all(REFUSED in cell.output for cell in run.cells()[:2]) and not server.subs
        assert pool.map(os.getenv, ["RLM_INSIDE_RUN"]) == [None]
        assert executor.submit(rlm.configure, max_calls=3).result()["max_calls"] == 3


DEFINITIONS = """
from dataclasses import dataclass
from functools import partial
factor = 3
@dataclass
class Row:
    n: int
def scale(n, more=0): return n * factor + more
def wrap(row): return Row(scale(row.n))
def prepare(): global factor; factor = 3
spawn = multiprocessing.get_context('spawn')
fork = multiprocessing.get_context('fork')
"""


@pytest.mark.parametrize(
    "code",
    [
        "RETURN(fork.Pool(2).map(scale, [1, 2]))",
        "RETURN([row.n for row in fork.Pool(2).map(wrap, [Row(1), Row(2)])])",
        "factor = 0; RETURN(fork.Pool(2, prepare).map(scale, [1, 2]))",
        "RETURN(list(ProcessPoolExecutor(2, fork).map(scale, [1, 2])))",
        "RETURN(spawn.Pool(1).map(partial(scale, more=3), [0, 1]))",
        "RETURN(list(ProcessPoolExecutor(1, spawn).map(scale, [1, 2])))",
        "RETURN(pool.map(scale, [1, 2]))",
        JOBLIB + "RETURN(Parallel(2)(delayed(scale)(n) for n in [1, 2]))",
        JOBLIB + "RETURN(Parallel(2, backend='multiprocessing')(delayed(scale)(n) for n in [1, 2]))",
    ],
)
def test_other_processes_run_the_functions_that_a_block_defined(server, code):
    with multiprocessing.Pool(1) as pool:
        run = ask(server, DEFINITIONS + code, namespace={"pool": pool}, cell_timeout=60)
    assert run.value == [3, 6], run.cells()[0].output
    assert not hasattr(sys.modules["__main__"], "scale")


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_an_initializer_whose_effect_would_be_lost_is_refused(server):
    run = ask(server, DEFINITIONS + "spawn.Pool(1, prepare)", "import gc; gc.collect()")
    assert "would not see what this initializer sets" in run.cells()[0].error


def test_a_process_that_the_user_starts_during_a_run_outlives_it(server):
    process = multiprocessing.Process(target=threading.Event().wait, daemon=True)

    def turn(_):
        process.start()
        return repl("RETURN(1)")

    server.turn = turn
    rlm("Go.")
    assert process.is_alive()
    process.kill()


@pytest.mark.parametrize("before", [True, False])
@pytest.mark.full_size
def test_joblib_works_in_each_block_and_run_and_for_the_user(server, before):
    pytest.importorskip("joblib")
    total = JOBLIB + "total = sum(Parallel(2)(delayed(abs)(-each) for each in range(5)))\n"
    calls = "Parallel(2, pre_dispatch=2)(delayed(llm)(each) for each in 'ab')"
    server.turn = lambda seen: repl([total + calls, total + "RETURN(total)"][seen.iteration - 1])
    code = (total + f"{calls}\n") * before + "print(rlm('Go.'), rlm('Go.'))\n" + total + f"print({calls}[1])"
    assert script(code) == ["10", "10", "echo", "b"]
    assert len(server.subs) == 2 + 2 * before


@pytest.mark.parametrize("ending", ["RETURN(1)", "pool.map(time.sleep, [1000])", "pass"])
@pytest.mark.quick_cases(1)
def test_an_unclosed_pool_ends_with_the_run_and_the_host_exits(server, ending):
    code = "import multiprocessing, os, time\npool = multiprocessing.Pool(2)\npid = pool.apply(os.getpid)\n"
    server.script(repl(code + ending), repl("RETURN(1)"))
    answer, pid = script("print(rlm('Go.', cell_timeout=2), rlm.last.variables['pid'])")
    assert answer == "1"
    until(lambda: is_gone(int(pid)))


def test_a_spawned_process_does_not_run_the_users_script_again(server):
    code = "import multiprocessing\nchild = multiprocessing.get_context('spawn').Process()\n"
    server.turn = lambda _: repl(code + "child.start(); child.join(); RETURN(child.exitcode)")
    assert script("print(rlm('Go.'))") == ["1"] and len(server.requests) == 1


def test_pools_work_in_a_child_kernel_and_their_calls_are_refused(server):
    pytest.importorskip("joblib")
    start = IMPORTS + JOBLIB + "pool = multiprocessing.Pool(2)\n"
    turns = [
        start + "pool.map(llm, 'a')",
        "Parallel(2)(delayed(llm)(each) for each in 'ab')",
        "RETURN(pool.map(abs, [-1]) + Parallel(2)([delayed(abs)(-2)]) + ThreadPool(1).map(llm, 'c'))",
    ]
    server.turn = lambda seen: repl(turns[seen.iteration - 1])
    assert rlm_batch(["One.", "Two."], max_children=1) == [[1, 2, "echo c"]] * 2
    assert sum(REFUSED in seen.prompt for seen in server.turns) == 4 and len(server.subs) == 2


def test_only_a_block_sees_a_shell_in_a_script(server):
    server.script(
        repl("import IPython\ndisplay('shown')\n%time here = IPython.get_ipython() is get_ipython()"),
        repl("RETURN([here, look()])"),
    )
    code = """
    import builtins, queue, threading, IPython
    asked, seen = threading.Event(), queue.Queue()
    threading.Thread(target=lambda: (asked.wait(), seen.put(IPython.get_ipython()))).start()
    look = lambda: asked.set() or seen.get()
    print(*rlm("Go.", namespace={"look": look}))
    print(IPython.get_ipython(), hasattr(builtins, "__IPYTHON__"), hasattr(builtins, "display"))
    from IPython.terminal.interactiveshell import TerminalInteractiveShell as Own
    print(Own.instance(term_title=False) is IPython.get_ipython())
    """
    assert script(code) == ["True", "None", "None", "False", "False", "True"]


@pytest.mark.parametrize("second_moves", [False, True])
@pytest.mark.parametrize("order", ["ab", "ba"])
def test_overlapping_runs_leave_the_process_where_it_began(server, tmp_path, second_moves, order):
    server.turn = lambda _: repl(
        "import os\nif context: os.chdir(context)\nbegun.set(); go.wait(); RETURN(1)"
    )
    going = {}
    with ThreadPoolExecutor() as threads:
        for name in "ab":
            (tmp_path / name).mkdir()
            events = {"begun": threading.Event(), "go": threading.Event()}
            target = str(tmp_path / name) if name == "a" or second_moves else ""
            going[name] = events["go"], threads.submit(rlm, "Go.", target, namespace=events)
            assert events["begun"].wait(60)
        places = []
        for name in order:
            going[name][0].set()
            going[name][1].result()
            places.append(Path.cwd())
    still_running = tmp_path / order[1] if order[1] == "a" or second_moves else tmp_path
    assert places == [still_running, tmp_path]


def test_a_thread_of_the_users_that_goes_nowhere_leaves_the_run_its_way_back(server, tmp_path):
    (tmp_path / "a").mkdir()
    server.script(repl("import os; os.chdir('a'); moved.set(); stayed.wait(); RETURN(1)"))
    moved, stayed = threading.Event(), threading.Event()
    threading.Thread(target=lambda: (moved.wait(60), os.chdir(os.getcwd()), stayed.set())).start()
    rlm("Go.", namespace={"moved": moved, "stayed": stayed})
    assert Path.cwd() == tmp_path


def test_a_child_gives_its_parents_folder_back(server, tmp_path):
    (tmp_path / "a" / "b").mkdir(parents=True)
    parent = "import os; os.chdir('a'); inner = rlm('Child.'); RETURN([inner, os.getcwd()])"
    server.plays({"Go": [repl(parent)], "Child": [repl("import os; os.chdir('b'); RETURN(os.getcwd())")]})
    assert rlm("Go.") == [str(tmp_path / "a" / "b"), str(tmp_path / "a")] and Path.cwd() == tmp_path


def test_joblibs_workers_follow_each_block_and_are_left_in_the_users_folder(server):
    pytest.importorskip("joblib")
    where = "{os.path.basename(each) for each in Parallel(2)(delayed(os.getcwd)() for _ in range(9))}"
    server.turn = lambda _: repl(f"{IMPORTS}{JOBLIB}os.chdir(context); RETURN([*{where}])")
    for name in "ab":
        Path(name).mkdir()
    code = f"import os\n{JOBLIB}print(*rlm('Go.', 'a'), *rlm('Go.', 'b'), *{where})"
    assert script(code) == ["a", "b", Path.cwd().name]


# Each calls `work` twice.
WORKERS = {
    "child": "for _ in 'ab': rlm('Child.')",
    "child on a thread": "for _ in 'ab': ThreadPoolExecutor().submit(rlm, 'Child.').result()",
    "thread of a child": "for _ in 'ab': rlm('Threads.')",
    "rlm_batch": "for _ in 'ab': rlm_batch(['Child.'])",
    "pool of a child in a kernel": "rlm_batch(['Pool.'])",
    "fork": "with multiprocessing.get_context('fork').Pool(2) as pool: pool.map(work, 'ab')",
    "loky": JOBLIB + "Parallel(2)(delayed(work)(each) for each in 'ab')",
}
APPEND = "os.makedirs('out', exist_ok=True); open('out/log', 'a').write('x')"
log = Path("out/log")


def play(server, worker, work, first="pass"):
    skip_without_libraries(WORKERS[worker])
    blocks = {
        "Go": [first, WORKERS[worker] + "\nllm('a'); RETURN(open('out/log').read())"],
        "Child": ["work(); RETURN(1)"],
        "Threads": ["ThreadPoolExecutor().submit(work).result(); RETURN(1)"],
        "Pool": [WORKERS["fork"] + "\nRETURN(1)"],
    }
    start = f"{IMPORTS}def work(_=None): {work}\n"
    server.plays({name: [repl(start + block) for block in each] for name, each in blocks.items()})


def stopped_and_resumed(server, **settings):
    server.sub = lambda _: os.kill(os.getpid(), signal.SIGINT) or HANG
    with pytest.raises(KeyboardInterrupt):
        rlm("Go.", **settings)
    server.sub = "fine"
    return rlm.last.resume(**settings)


@pytest.mark.parametrize("worker", WORKERS)
def test_what_a_child_or_a_worker_appended_is_taken_back_for_a_resume(server, worker):
    log.parent.mkdir()
    log.write_text("-")
    play(server, worker, APPEND)
    resumed = stopped_and_resumed(server, allow="overwrite")
    assert resumed.value == "-xx" and "not taken back" not in str(resumed.notices)
    assert resumed.undo() == ["out/log"] and log.read_text() == "-"


@pytest.mark.parametrize("worker", WORKERS)
def test_a_file_that_a_child_or_a_worker_made_is_made_anew_by_a_resume(server, worker):
    play(server, worker, APPEND)
    resumed = stopped_and_resumed(server)
    assert resumed.value == "xx" and not resumed.notices
    assert resumed.undo() == [] and log.read_text() == "xx"


@pytest.mark.parametrize("worker", ["fork", "loky"])
def test_what_a_worker_added_to_an_earlier_blocks_file_is_taken_back_for_a_resume(server, worker):
    play(server, worker, APPEND, first="work()")
    resumed = stopped_and_resumed(server)
    assert resumed.value == "xxx" and not resumed.notices


@pytest.mark.parametrize("worker", ["child", "rlm_batch"])
def test_a_replay_starts_from_a_file_that_a_child_read_and_changed(server, worker):
    log.parent.mkdir()
    log.write_text("x")
    play(server, worker, "text = open('out/log').read(); open('out/log', 'w').write(text * 2)")
    assert rlm.run("Go.", allow="overwrite").replay(allow="overwrite").value == "xxxx"
