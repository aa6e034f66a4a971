"""The CPU time and memory of some processes and all their descendants, from /proc."""

import contextlib
import os
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

_SAMPLE_SECONDS = 1.0


class Usage:
    def __init__(self, roots: Iterable[int] = ()) -> None:
        self.roots = list(roots)
        self.peak_mib = 0.0

    def cpu_seconds(self) -> float:
        """Children that have ended are included."""
        ticks = sum(int(field) for stat in self._family().values() for field in stat[11:15])
        return ticks / os.sysconf("SC_CLK_TCK")

    def own_cpu_seconds(self) -> float:
        """Without any child's."""
        ticks = sum(int(field) for pid in self.roots for field in _stat(pid)[11:13])
        return ticks / os.sysconf("SC_CLK_TCK")

    def mib(self) -> float:
        """Proportional set size: a page that processes share is divided among them."""
        kib = 0
        for pid in self._family():
            with contextlib.suppress(OSError):
                found = re.search(r"^Pss: +(\d+)", _read(pid, "smaps_rollup"), re.MULTILINE)
                kib += int(found[1]) if found else 0
        self.peak_mib = max(self.peak_mib, kib / 1024)
        return kib / 1024

    @contextlib.contextmanager
    def sampled(self) -> Iterator[None]:
        ended = threading.Event()

        def sample() -> None:
            while not ended.wait(_SAMPLE_SECONDS):
                self.mib()

        threading.Thread(target=sample, daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def _family(self) -> dict[int, list[str]]:
        stats, children = {}, defaultdict(list)
        for pid in (int(entry.name) for entry in Path("/proc").glob("[0-9]*")):
            with contextlib.suppress(OSError):
                stats[pid] = _stat(pid)
                children[int(stats[pid][1])].append(pid)
        family = [pid for pid in self.roots if pid in stats]
        for pid in family:
            family.extend(children[pid])
        return {pid: stats[pid] for pid in family}


def usage_of(*programs: str) -> Usage:
    """Of the servers with these names that this process has started."""
    family = Usage([os.getpid()])._family()
    children = (pid for pid, stat in family.items() if int(stat[1]) == os.getpid())
    return Usage(pid for pid in children if _read(pid, "comm").strip() in programs)


def _stat(pid: int) -> list[str]:
    return _read(pid, "stat").rpartition(")")[2].split()


def _read(pid: int, name: str) -> str:
    return Path(f"/proc/{pid}/{name}").read_text()
