"""Decides which weights `local` alone means: the largest that fit in memory and can be had."""

from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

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
    "SmolLM2-135M": {SMOL_135M: 0},
}
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Choice(NamedTuple):
    name: str
    state: str  # Whether it is cached, or how much there is to download.
    because: str  # A clause that says why nothing larger was taken, or nothing.


def choose() -> Choice:
    """The largest model that can be used, or else the smallest. It asks the hub, but downloads nothing."""
    free, obstacles = free_memory(), list[str]()
    # Once the hub has given no answer it is left alone, as each try may take a timeout.
    hub_answers, cause = True, ""
    for model, forms in _MODELS.items():
        because = f", because {'; '.join(obstacles)}" if obstacles else ""
        if not (fitting := [name for name, memory in forms.items() if memory <= free]):
            least = min(forms.values())
            obstacles.append(f"{model} needs {in_words(least)} of memory and {in_words(free)} is free")
            continue
        for name in filter(weights.is_cached, fitting):
            return Choice(name, "cached", because)
        for name in fitting:
            try:
                if hub_answers:
                    return Choice(name, f"{weights.download_size(name)} to download", because)
            except Exception as error:  # Its HTTP client, whose errors these are, differs between versions.
                hub_answers, cause = weights.is_refusal(error), weights.cause(error)
        obstacles.append(f"{model} was not served by the hub ({cause})")
    return Choice(SMOL_135M, "not cached", because)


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
