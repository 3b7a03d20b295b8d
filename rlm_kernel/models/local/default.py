"""Decides which weights `local` alone means: the largest that fit in memory and can be had."""

from __future__ import annotations

import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from . import weights
from .weights import SMOL_135M, SMOL_360M, SMOL_1700M, in_words

LARGE = "unsloth/Qwen3.5-4B-GGUF/Qwen3.5-4B-Q4_K_M.gguf"
# Largest first. A model's forms come in order of preference, each with the bytes of memory that it needs: its
# weights, the slots' caches and buffers. The makers' GGUF file is the smaller download, and needs no converting.
_MODELS = {
    "Qwen3.5-4B": {LARGE: 4_500_000_000},
    "SmolLM2-1.7B": {
        f"{SMOL_1700M}-GGUF/smollm2-1.7b-instruct-q4_k_m.gguf": 5_000_000_000,
        SMOL_1700M: 5_800_000_000,
    },
    "SmolLM2-360M": {
        f"{SMOL_360M}-GGUF/smollm2-360m-instruct-q8_0.gguf": 1_400_000_000,
        SMOL_360M: 1_400_000_000,
    },
}
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Choice:
    """The chosen weights. `download` is in bytes, 0 if they are cached. `reason` says why none larger were."""

    name: str
    download: int | None
    reason: str

    def __str__(self) -> str:
        size = "not cached" if self.download is None else f"{in_words(self.download)} to download"
        because = f", because {self.reason}" if self.reason else ""
        return f"{self.name} ({'cached' if self.download == 0 else size}){because}"


class _Unavailable(Exception):
    """Why a model cannot be used, in words that follow its name."""


def choose() -> Choice:
    """The largest model that can be used, or else the 135M one. It asks the hub, but downloads nothing."""
    free, hub = free_memory(), _Hub()
    obstacles: list[str] = []
    for model, forms in _MODELS.items():
        try:
            if not (fitting := [name for name, memory in forms.items() if memory <= free]):
                least = min(forms.values())
                raise _Unavailable(f"needs {in_words(least)} of memory and {in_words(free)} is free")
            return Choice(*hub.first_of(fitting), "; ".join(obstacles))
        except _Unavailable as obstacle:
            obstacles.append(f"{model} {obstacle}")
    with suppress(_Unavailable):
        return Choice(*hub.first_of([SMOL_135M]), "; ".join(obstacles))
    return Choice(SMOL_135M, None, "; ".join(obstacles))


class _Hub:
    """Asks the hub for weights. Once it has given no answer it is left alone, as each try may take a timeout."""

    def __init__(self) -> None:
        self._cause, self._answers = "", True

    def first_of(self, names: list[str]) -> tuple[str, int]:
        """The first that is cached, or else the first that is served, with the bytes to download."""
        for name in filter(weights.is_cached, names):
            return name, 0
        for name in names:
            try:
                if self._answers:
                    return name, weights.download_size(name)
            except Exception as error:  # Its HTTP client, whose errors these are, differs between versions.
                self._cause, self._answers = weights.cause(error), weights.is_refusal(error)
        raise _Unavailable(f"was not served by the hub ({self._cause})")


def free_memory() -> int:
    """The least of what the machine, a container and a limit on this process leave, in bytes."""
    process = psutil.Process()
    used, free = process.memory_info(), [psutil.virtual_memory().available]
    if sys.platform == "linux":
        if (most := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free.append(most - used.vms)
        for limit in _CGROUP_LIMITS:
            with suppress(OSError, ValueError):  # With no limit, the file is missing or says "max".
                free.append(int(Path(limit).read_text()) - used.rss)
    return max(int(min(free)), 0)
