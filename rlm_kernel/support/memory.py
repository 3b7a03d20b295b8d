"""Tells how much memory is free."""

import sys
from contextlib import suppress
from pathlib import Path

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def free_memory() -> int:
    """The least of what the machine, a container and a limit on this process leave, in bytes."""
    import psutil

    process = psutil.Process()
    used, free = process.memory_info(), [psutil.virtual_memory().available]
    if sys.platform == "linux":
        if (most := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free.append(most - used.vms)
        for limit in _CGROUP_LIMITS:
            with suppress(OSError, ValueError):  # With no limit, the file is missing or says "max".
                free.append(int(Path(limit).read_text()) - used.rss)
    return max(int(min(free)), 0)
