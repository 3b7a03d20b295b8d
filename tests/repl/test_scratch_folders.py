"""No temporary folder outlasts its process for long, however that process ends."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import BIN, command, until
from loopback import repl
from rlm_kernel import Scripted, rlm

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs flock")
WAIT = "import os, time\nopen('begun', 'w').close()\nwhile not os.path.exists('go'): time.sleep(0.01)"


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.mark.full_size
def test_piped_input_stays_while_its_command_lives_and_goes_after_it_was_killed(server, temporary):
    (others := temporary / "rlm-notes").mkdir()
    server.script(repl(WAIT), repl("RETURN(1)"), repl("RETURN(2)"))
    with subprocess.Popen([BIN / "rlm", "Wait."], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as first:
        try:
            first.stdin.write(b"private")
            first.stdin.close()
            until(Path("begun").exists)
            assert command("rlm", "Go.", stdin=b"other").stdout == "1\n"
            assert [path.read_text() for path in temporary.glob("*/input")] == ["private"]
        finally:
            first.kill()
    assert command("rlm", "Go.", stdin=b"a third").stdout == "2\n"
    assert list(temporary.iterdir()) == [others]


@pytest.mark.full_size
def test_the_folders_of_a_kernel_go_when_it_is_ended():
    code = "from rlm_kernel.inputs.images.store import spool\nfrom ipykernel import get_connection_file\n"
    code += "RETURN([str(spool()), get_connection_file()])"
    script = (
        "import rlm_kernel as k\n"
        f"print(*k.rlm_batch(['Go.'], model=k.Scripted([{repl(code)!r}]), quiet=True)[0], sep='\\n')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    images, connection = done.stdout.splitlines()
    assert not os.path.exists(images) and not Path(connection).parent.exists()


def test_the_folder_of_a_runs_shell_commands_goes_with_the_run():
    relay = rlm("Go.", model=Scripted([repl("!RETURN $RLM_RELAY")]), allow="shell")
    assert relay.endswith("socket") and not Path(relay).parent.exists()
