"""A folder's credentials, and what its links lead out to, stay where they are. Every reply is scripted."""

import hashlib
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from loopback import repl
from rlm_kernel import Quote, TraceError, rlm
from rlm_kernel.kernels.sandbox import unavailable
from rlm_kernel.trace import journal

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")
CANARY = "canary4711"
WITHHELD = {".env", "keys.env", "deploy/id_rsa", "outside.txt", "twice.txt", "settings.txt"}
ORDINARY = {"app.py", "again.py"}


@pytest.fixture(params=["repository", "plain folder"])
def project(request, tmp_path):
    root = tmp_path / "shop"
    (root / "deploy").mkdir(parents=True)
    (tmp_path / "shop-private").mkdir()
    for name in (".env", "keys.env", "deploy/id_rsa", "../shop-private/diary.txt"):
        (root / name).write_text(f"STRIPE_SECRET={CANARY}\n")
    (root / "app.py").write_text("import os\nkey = os.environ['STRIPE_SECRET']\n")
    links = {"outside.txt": "../shop-private/diary.txt", "twice.txt": "outside.txt", "settings.txt": ".env"}
    for name, target in (links | {"again.py": "app.py"}).items():
        (root / name).symlink_to(target)
    if request.param == "repository":
        subprocess.run(["git", "init", "-q", root], check=True)
        (root / ".git/info/exclude").write_text("keys.env\n")
        subprocess.run(["git", "-C", root, "add", "."], check=True)
    return root


def all_that_left(run, server):
    stored = [path.read_text() for path in run.path.iterdir() if path.is_file()]
    return json.dumps([stored, run.summary(), [seen.body for seen in server.requests]])


def test_they_are_named_and_neither_sent_nor_stored(server, project):
    read = "print(dict(context), dict(context.tracked), llm_batch(list(context.tracked.values())))"
    answer = "RETURN([[*context], [*context.tracked], [*context.left_out]])"
    server.script(repl(read, "context['keys.env']"), repl(answer))
    run = rlm.run("Look.", project)
    assert list(map(set, run.value)) == [ORDINARY, ORDINARY, WITHHELD]
    assert "'.env' (a file of credentials)" in run.notices[0] and "allow=" in run.notices[0]
    assert "credentials" in run.cells()[1].error
    assert CANARY not in all_that_left(run, server)


def test_no_quote_is_placed_in_them_and_no_hint_comes_from_them(server, project):
    server.script(repl("RETURN(['STRIPE_SECRET=canary'])"), repl("RETURN(['STRIPE_SECRET'])"))
    run = rlm.run("Where is the key used?", project, returns=list[Quote])
    assert [quote.source for quote in run.value] == ["app.py"]
    assert CANARY not in all_that_left(run, server)


def test_the_user_can_allow_them_or_pass_one(server, project):
    server.turn = repl("RETURN([name for name in context if '4711' in context[name]])")
    assert set(rlm("Look.", project, allow=["secrets"])) == WITHHELD
    server.turn = repl("RETURN(context)")
    assert CANARY in rlm("Look.", project / ".env") and CANARY in rlm("Look.", project / "outside.txt")


def test_a_rerun_does_not_inherit_them_from_a_stored_run(server, project):
    server.turn = repl("RETURN('keys.env' in context)")
    run = rlm.run("Look.", project, allow="all")
    assert run.value is True and rlm.load(run.id).replay().value is False


def test_a_new_key_does_not_change_the_fingerprint(server, project):
    server.turn = repl("RETURN(len(context))")
    run = rlm.run("Look.", project)
    (project / "keys.env").write_text("A much longer key than before, in a file of another size.")
    assert rlm.load(run.id).replay().value == 2


def test_a_stored_run_whose_fingerprint_counted_them_replays_once_it_is_given_the_folder(server, project):
    server.turn = repl("RETURN(len(context['app.py']))")
    run = rlm.run("Look.", project)
    sizes = {name: (project / name).stat().st_size for name in sorted(ORDINARY | WITHHELD - {".env"})}
    old, path = hashlib.sha256(repr(sizes).encode()).hexdigest()[:16], run.path / journal.NAME
    path.write_text(path.read_text().replace(run.start.context["fingerprint"], old))
    with pytest.raises(TraceError, match="context="):
        rlm.load(run.id).replay()
    assert rlm.load(run.id).replay(context=project).value == run.value


def test_a_tracked_folder_that_has_become_a_link_leads_out(server, tmp_path):
    (folder := tmp_path / "shop/notes").mkdir(parents=True)
    (folder / "a.txt").write_text(CANARY)
    for words in (["init", "-q"], ["add", "."]):
        subprocess.run(["git", "-C", "shop", *words], check=True)
    folder.symlink_to(folder.rename(tmp_path / "elsewhere"))
    server.turn = repl("RETURN([*context.tracked])")
    assert rlm("Look.", Path("shop")) == []


@pytest.mark.skipif(bool(unavailable()), reason=f"no sandbox: {unavailable()}")
@pytest.mark.parametrize("project", ["repository"], indirect=True)
@pytest.mark.parametrize(("allow", "readable"), [([], set()), (["secrets"], WITHHELD)])
@pytest.mark.quick_cases(1)
def test_the_sandbox_agrees(server, project, allow, readable):
    server.turn = repl(
        "import os\nRETURN(os.popen(f'cd {context.root}; grep -Rls 4711 *  .env').read().split())"
    )
    assert set(rlm("Look.", project, sandbox=True, allow=allow)) == readable
