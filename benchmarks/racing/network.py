"""Puts an arena's repository on a real Gitea, and its API server at a distance."""

import contextlib
import queue
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.racing.arena import Arena
from tests.support.gitea import Gitea, GiteaRepository
from tests.support.processes import Processes
from tests.support.relay import Relay

_ROUND_TRIP_SECONDS = 0.03


class _DelayingRelay(Relay):
    """Bytes arrive half a round trip later, and many may be on their way at once."""

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        on_the_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

        def deliver() -> None:
            with contextlib.suppress(OSError):
                for due, data in iter(on_the_way.get, (0, b"")):
                    time.sleep(max(0, due - time.monotonic()))
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_RDWR)

        threading.Thread(target=deliver, daemon=True).start()
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                on_the_way.put((time.monotonic() + _ROUND_TRIP_SECONDS / 2, data))
        on_the_way.put((0, b""))


@contextlib.contextmanager
def distant_cluster(arena: Arena) -> Iterator[None]:
    with _DelayingRelay(arena.cluster.port) as relay:
        arena.api_url = f"https://127.0.0.1:{relay.port}"
        yield


@contextlib.contextmanager
def on_gitea(arena: Arena) -> Iterator[GiteaRepository]:
    with tempfile.TemporaryDirectory() as home, Processes(Path(home)) as processes:
        gitea = Gitea(processes, page=50)  # Its default.
        repository = gitea.repository(private=False, empty=True)
        arena.origin.move_to(repository.url, repository.push_url(gitea.admin))
        yield repository
