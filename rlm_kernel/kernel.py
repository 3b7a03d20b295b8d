"""The `rlm` kernel: IPython with our builtins, and a way for a click to reach a busy cell."""

# mypy: disable-error-code="no-untyped-call"
from __future__ import annotations

import sys
import sysconfig
from collections.abc import Callable
from functools import partial
from typing import Any

from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp

from .repl import compat
from .version import __version__


class RLMKernel(IPythonKernel):
    """`urgent` maps comm ids to handlers that get their widget's messages at once, on the channel's thread.

    It is None on ipykernel 6, which reads the shell channel only between cells. `watched` holds the ids
    of those widgets whose tree is still running.
    """

    implementation = "rlm-kernel"
    implementation_version = __version__

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        threaded = getattr(self, "shell_channel_thread", None) is not None
        self.urgent: dict[str, Callable[[Any], None]] | None = {} if threaded else None
        self.watched: set[str] = set()
        assert self.shell
        self.shell.extension_manager.load_extension("rlm_kernel")

    @property
    def banner(self) -> str:  # type: ignore[override]
        ours = f"rlm-kernel {__version__}: ask with %%rlm or rlm(query, context). Type rlm? for help."
        return f"{super().banner}\n{ours}\n"

    async def shell_channel_thread_main(self, msg: Any) -> None:
        """Take our widgets' messages, which would otherwise queue behind the cell that they should steer."""
        try:
            taken = self.urgent and await self._take(msg)
        except Exception:
            self.log.exception("A message on the shell channel could not be handled.")
            return
        if not taken:
            await super().shell_channel_thread_main(msg)

    async def _take(self, frames: Any) -> bool:
        assert self.session and self.urgent is not None
        identities, parts = self.session.feed_identities(frames, copy=False)
        # Without the content, the signature is checked but not used up, so ipykernel can check it again.
        peeked = self.session.deserialize(parts, content=False, copy=False)
        kind, read = peeked["msg_type"], partial(self.session.deserialize, parts, copy=False)
        content = self.session.unpack(peeked["content"]) if kind in ("comm_open", "comm_msg") else {}
        match kind, content:
            case "comm_msg", {"comm_id": id, "data": {"method": "custom"}} if click := self.urgent.get(id):
                click(read()["content"]["data"]["content"])
            # A page that is reloaded during a run needs these three answered to get its widgets back.
            case "kernel_info_request", _ if self.watched:
                request = read()
                compat.publish_status(self, "busy", request)
                await self.kernel_info_request(self.shell_stream, identities, request)
                compat.publish_status(self, "idle", request)
            case ("comm_open", {"target_name": "jupyter.widget.control"}) | (
                "comm_msg",
                {"data": {"method": "request_states"}},
            ) if self.watched:
                self.shell_handlers[kind](self.shell_stream, identities, read())
            case _:
                return False
        return True


def main() -> None:
    app = IPKernelApp.instance(kernel_class=RLMKernel)
    app.initialize()
    # The kernelspec passes -P, so that a random.py beside the notebook cannot break the start. IPython then
    # leaves that folder off the path, so put it where ipykernel has it: after the standard library.
    if "" not in sys.path:
        packages = sysconfig.get_path("purelib")
        sys.path.insert(sys.path.index(packages) if packages in sys.path else len(sys.path), "")
    app.start()


if __name__ == "__main__":
    main()
