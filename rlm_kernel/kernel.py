"""The `rlm` kernel: IPython with our builtins."""

from typing import Any

from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp

from .core import __version__


class RLMKernel(IPythonKernel):
    implementation = "rlm-kernel"
    implementation_version = __version__

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.shell.extension_manager.load_extension("rlm_kernel")


if __name__ == "__main__":
    IPKernelApp.launch_instance(kernel_class=RLMKernel)
