"""The README's quickstart through litellm's own proxy, a server that we did not write. Its replies are mocks.

Install `litellm[proxy]` in an environment of its own, and set TESTS_LITELLM_PROXY to its `litellm` command.
Gemini's protocol is left out, as the proxy sends its streams upstream in spite of `mock_response`.
Anthropic's serves only sub-calls, as its mock does not stream.
"""

import json
import os
import shutil
import socket
import subprocess
import time

import pytest

from loopback import Server, repl
from rlm_kernel import rlm

COMMAND = shutil.which(os.environ.get("TESTS_LITELLM_PROXY", ""))
pytestmark = pytest.mark.skipif(
    not COMMAND, reason="TESTS_LITELLM_PROXY does not name the litellm command of litellm[proxy]"
)

KEY = "sk-loopback-0123456789"
TICKETS = ["I want my money back.", "Where is my card?", "Please refund me."]
REPLIES = {
    "root": repl("RETURN(sum(llm_map('Does it ask for a refund?', context, returns=bool)))"),
    "sub": "103 true\n110 false\n127 true",
}


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def upstream():
    """Stands where a provider would, to show that none is asked."""
    started = Server()
    yield started
    started.close()


@pytest.fixture(scope="module")
def proxy(upstream, tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy")
    behind = {"model": "hosted_vllm/mock", "api_base": upstream.url, "api_key": "none"}
    models = [
        {"model_name": name, "litellm_params": behind | {"mock_response": reply}}
        for name, reply in REPLIES.items()
    ]
    config = {"model_list": models, "general_settings": {"master_key": KEY}}
    (folder / "config.yaml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # It gets no key of ours and fetches no list. Any other request of its own goes to `upstream`.
    env = {"PATH": os.defpath, "HOME": str(folder), "LITELLM_MODE": "PRODUCTION"}
    env |= {f"LITELLM_LOCAL_{name}": "True" for name in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS")}
    env |= {"HTTP_PROXY": upstream.address, "HTTPS_PROXY": upstream.address}
    command = [COMMAND, "--config", "config.yaml", "--host", "127.0.0.1", "--port", str(port)]
    log = folder / "log"
    with log.open("w") as out, subprocess.Popen(command, cwd=folder, env=env, stdout=out, stderr=out) as run:
        try:
            deadline = time.monotonic() + 180
            while not is_listening(port):
                assert run.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            run.kill()


@pytest.mark.parametrize(
    ("root", "sub"),
    [
        ("endpoint", "endpoint"),
        ("openai", "openai"),
        ("litellm_proxy", "litellm_proxy"),
        ("openai", "anthropic"),
    ],
)
def test_the_quickstart_runs_through_the_proxy(proxy, upstream, root, sub):
    rlm.configure(model=f"{root}/root", api_base=proxy, api_key=KEY)
    rlm.configure(sub_model=f"{sub}/sub", sub_api_base=proxy, sub_api_key=KEY)
    run = rlm.run("How many of these tickets ask for a refund?", TICKETS, returns=int, max_iterations=1)
    assert (run.status, run.error) == ("returned", None)
    assert run.value == 2 and list(run.batches[0]) == [True, False, True]
    assert run.usage.sub.calls == 1 and not upstream.requests
