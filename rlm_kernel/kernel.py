"""The `rlm` kernel: IPython with our builtins, and a way for a click to reach a busy cell."""

# mypy: disable-error-code="no-untyped-call"
from __future__ import annotations

import sys
import sysconfig
from collections.abc import Callable
from typing import Any

from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp

from .core import __version__


class RLMKernel(IPythonKernel):
    """`urgent` maps comm ids to handlers that get their widget's messages at once, on the channel's thread.

    It is None on ipykernel 6, which reads the shell channel only between cells.
    """

    implementation = "rlm-kernel"
    implementation_version = __version__

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        threaded = getattr(self, "shell_channel_thread", None) is not None
        self.urgent: dict[str, Callable[[Any], None]] | None = {} if threaded else None
        assert self.shell
        self.shell.extension_manager.load_extension("rlm_kernel")

    @property
    def banner(self) -> str:  # type: ignore[override]
        ours = f"rlm-kernel {__version__}: ask with %%rlm or rlm(query, context). Type rlm? for help."
        return f"{super().banner}\n{ours}\n"

    async def shell_channel_thread_main(self, msg: Any) -> None:
        """Take our widgets' messages, which would otherwise queue behind the cell that they should steer."""
        try:
            taken = self.urgent and self._take(msg)
        except Exception:
            self.log.exception("A message on the shell channel could not be handled.")
            return
        if not taken:
            await super().shell_channel_thread_main(msg)

    def _take(self, frames: Any) -> bool:
        assert self.session and self.urgent is not None
        _, parts = self.session.feed_identities(frames, copy=False)
        # Without the content, the signature is checked but not used up, so ipykernel can check it again.
        message = self.session.deserialize(parts, content=False, copy=False)
        if message["msg_type"] != "comm_msg":
            return False
        content = self.session.unpack(message["content"])
        handler = self.urgent.get(content.get("comm_id"))
        if handler is None or content["data"].get("method") != "custom":
            return False
        handler(self.session.deserialize(parts, copy=False)["content"]["data"]["content"])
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
