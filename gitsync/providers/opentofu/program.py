"""Runs tofu or terraform."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from gitsync.model.errors import GitsyncError
from gitsync.providers.opentofu import keeper
from gitsync.providers.opentofu.environment import with_inherited
from gitsync.providers.opentofu.settings import OpenTofuTarget
from gitsync.system.programs import ProgramResult, run_program

_POLL_SECONDS = 0.02
_READ_BYTES = 256 * 1024  # Of an apply's output at a time, so that other work goes on.
# The first release whose command takes -var-file. Earlier ones refuse the option.
_TAKES_VARIABLES_SINCE = {
    "OpenTofu": {"show": (1, 8), "state pull": (1, 8), "apply": (1, 11)},
    "Terraform": {"show": (1, 15), "state pull": (1, 15), "apply": (1, 10)},
}


@dataclass(frozen=True)
class Release:
    product: str = "Terraform"
    version: tuple[int, ...] = ()  # A wrapper that does not say is taken for the oldest.

    def takes_variables(self, command: str) -> bool:
        return self.version >= _TAKES_VARIABLES_SINCE[self.product].get(command, ())

    @property
    def locks_plugin_cache(self) -> bool:
        return self.product == "OpenTofu" and self.version >= (1, 10)


_releases: dict[tuple[str, float], Release] = {}  # By the program's path and time of change.


@dataclass(frozen=True)
class Program:
    settings: OpenTofuTarget
    home: Path
    cwd: Path
    workspace: str

    @property
    def name(self) -> str:
        return Path(self.settings.program).name

    async def release(self) -> Release:
        key = self._path(), Path(self._path()).stat().st_mtime
        if key not in _releases:
            said = (await self.run("version")).output.decode(errors="replace")
            found = re.search(r"(OpenTofu|Terraform) v(\d+)\.(\d+)", said)
            _releases[key] = (
                Release(found[1], (int(found[2]), int(found[3]))) if found else Release()
            )
        return _releases[key]

    async def run(self, *argv: str, env: Mapping[str, str] | None = None) -> ProgramResult:
        """Runs a command that takes no lock and changes nothing, and so may be killed."""
        return await run_program(
            [self._path(), *argv],
            timeout=self.settings.timeout,
            env=self._environment() | dict(env or {}),
            cwd=self.cwd,
            ends_with_agent=argv[0] == "plan",  # It writes into the agent's memory.
        )

    async def run_kept(
        self, *argv: str, receipt: Path, busy: Path, on_output: Callable[[bytes], None]
    ) -> tuple[ProgramResult, bool]:
        """Runs it under the keeper, which keeps the folder `busy` locked for as long as it lives.

        A timeout or a cancellation interrupts it and waits. Also says if it was cancelled.
        """
        command = [sys.executable, "-IS", keeper.__file__, str(receipt), self._path(), *argv]
        # Files, as the program dies of writing to a pipe whose reader is gone.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            lock = os.open(busy, os.O_RDONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=errors,
                    env=self._environment(),
                    cwd=self.cwd,
                    pass_fds=[lock],
                    start_new_session=True,
                )
            finally:
                os.close(lock)
            passed_on = 0

            def pass_on() -> bool:
                # By position, since the program writes through the same descriptor.
                nonlocal passed_on
                if printed := os.pread(output.fileno(), _READ_BYTES, passed_on):
                    passed_on += len(printed)
                    on_output(printed)
                return bool(printed)

            cancelled, timed_out = await _ended(process, self.settings.timeout, pass_on)
            output.seek(0)
            errors.seek(0)
            said = errors.read().decode(errors="replace")
            if timed_out:
                said = f"it was interrupted at the target's `timeout`. {said}"
            return ProgramResult(process.returncode, output.read(), said), cancelled

    def _path(self) -> str:
        if path := shutil.which(self.settings.program):
            return str(Path(path).absolute())
        raise GitsyncError(
            f"the program {self.settings.program} is not installed",
            remedy="Get it from https://opentofu.org, or name it in the target's `program`.",
        )

    def _environment(self) -> dict[str, str]:
        env = {"HOME": str(self.home), "CHECKPOINT_DISABLE": "1"}
        if self.settings.cli_config:
            if not self.settings.cli_config.is_file():  # The program would only warn.
                remedy = "Fix the target's `cli_config`."
                raise GitsyncError("no such file", where=self.settings.cli_config, remedy=remedy)
            env["TF_CLI_CONFIG_FILE"] = str(self.settings.cli_config)
        ours = {"TF_IN_AUTOMATION": "1", "TF_INPUT": "0", "TF_WORKSPACE": self.workspace}
        return env | with_inherited(self.settings.environment()) | ours


async def _ended(
    process: "subprocess.Popen[bytes]", timeout: float, pass_on: Callable[[], bool]
) -> tuple[bool, bool]:
    """Waits for the process and its output. Returns if it was cancelled, and if it timed out.

    It is no child of asyncio's, which would kill it.
    """
    assert process.stdin
    cancelled, deadline = False, time.monotonic() + timeout
    with process.stdin:
        while (process.poll() is None) | pass_on():
            try:
                await asyncio.sleep(_POLL_SECONDS)
            except asyncio.CancelledError:
                cancelled = True
            if cancelled or time.monotonic() > deadline:
                process.stdin.close()
    return cancelled, time.monotonic() > deadline
