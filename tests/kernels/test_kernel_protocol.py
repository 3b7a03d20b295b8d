"""The kernel speaks Jupyter's protocol as ipykernel does, by Jupyter's own conformance tests."""

import inspect
import os
import tempfile
from typing import ClassVar
from unittest import mock

import jupyter_kernel_test
import pytest
from jupyter_kernel_test.msgspec_v5 import validate_message

from helpers import BIN, Notebook


def be_patient(channel):
    """Jupyter's tests give a message as little as a tenth of a second to arrive."""
    receive = channel.get_msg

    def wait(timeout=None):
        return receive(timeout=120)

    async def wait_async(timeout=None):  # For jupyter_client 7, which Colab has.
        return await receive(timeout=120)

    channel.get_msg = wait_async if inspect.iscoroutinefunction(receive) else wait


class TestProtocol(jupyter_kernel_test.KernelTests):
    kernel_name = "rlm"
    language_name = "python"
    file_extension = ".py"
    code_hello_world = "print('hello, world')"
    code_stderr = "import sys; print('oops', file=sys.stderr)"
    code_generate_error = "raise ValueError"
    code_page_something = "rlm?"
    code_inspect_sample = "llm_batch"
    code_clear_output = "from IPython.display import clear_output; clear_output()"
    code_history_pattern = "1?2*"
    supported_history_operations = ("tail", "search")  # The test of "range" fails on ipykernel itself.
    completion_samples: ClassVar = [{"text": "llm_ba", "matches": {"llm_batch"}}]
    complete_code_samples: ClassVar = ["1", "print('hello')", "%%rlm\nHow many?\n\n"]
    incomplete_code_samples: ClassVar = ["print('''hello", "def f(x):\n  x*2"]
    invalid_code_samples: ClassVar = ["import = 7q"]
    code_execute_result: ClassVar = [
        {"code": "1+2+3", "result": "6"},
        {"code": "partition('a b', 2, separator=' ')", "result": "['a ', 'b']"},
    ]
    code_display_data: ClassVar = [
        {"code": "from IPython.display import HTML; display(HTML('<b>x</b>'))", "mime": "text/html"}
    ]

    @classmethod
    def setUpClass(cls):
        home = cls.enterClassContext(tempfile.TemporaryDirectory())
        with mock.patch.dict(os.environ, IPYTHONDIR=home, PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}"):
            cls.notebook = Notebook()
        cls.km, cls.kc = cls.notebook.manager, cls.notebook.client
        be_patient(cls.kc.shell_channel)
        be_patient(cls.kc.iopub_channel)

    @classmethod
    def tearDownClass(cls):
        cls.notebook.close(now=False)

    def flush_channels(self):
        """Read up to the end of a new request. A silence does not show that the earlier ones have ended."""
        request, has_ended = self.kc.kernel_info(), False
        while not has_ended:
            validate_message(message := self.kc.get_iopub_msg())
            is_idle = message["content"].get("execution_state") == "idle"
            has_ended = is_idle and message["parent_header"].get("msg_id") == request
        while (reply := self.kc.get_shell_msg())["parent_header"]["msg_id"] != request:
            validate_message(reply)

    def execute_helper(self, code, **options):
        return super().execute_helper(code, **options | {"stop_on_error": False})  # As in `Notebook.start`.

    def test_it_names_itself(self):
        self.flush_channels()
        info = self.kc.kernel_info(reply=True, timeout=60)["content"]
        assert info["implementation"] == "rlm-kernel"
        assert "%%rlm" in info["banner"]


@pytest.mark.full_size
def test_modules_beside_the_notebook_import_but_do_not_shadow_the_standard_library(tmp_path):
    (tmp_path / "random.py").write_text("raise SystemExit")
    (tmp_path / "mine.py").write_text("answer = 42")
    kernel = Notebook()
    try:
        assert kernel.value("import mine, random\nrandom.choice([mine.answer])") == "42"
    finally:
        kernel.close()
