"""Runs an apply on the agent's behalf, and outlives it: keeper.py RECEIPT PROGRAM ARGUMENT...

The end of standard input, by the agent's choice or by its death, interrupts the program once: a
second signal would make it quit without saving. RECEIPT exists whenever no work is unaccounted for,
and then says how many resources the program created.
This is run as a script, with nothing but the standard library.
"""

import os
import signal
import subprocess
import sys
import threading

GRACE_SECONDS = 1800  # For what was under way at the interrupt.


def main(receipt: str, *argv: str) -> int:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # SIG_IGN would be inherited.
    os.unlink(receipt)  # noqa: PTH108 (importing pathlib would double the start-up time)
    folder = os.open(os.path.dirname(receipt), os.O_RDONLY)  # noqa: PTH120
    os.fsync(folder)
    program = subprocess.Popen(argv, stdin=subprocess.DEVNULL, start_new_session=True)
    threading.Thread(target=_interrupt_when_told, args=[program], daemon=True).start()
    status = program.wait()
    if status in (0, 1):  # Anything else is a signal or a crash.
        created = str(_created()).encode()
        os.write(os.open(receipt, os.O_CREAT | os.O_WRONLY, 0o600), created)
    return 1 if status else 0


def _created() -> int:
    """Reads the program's messages back from standard output, which is a file."""
    with os.fdopen(1, "rb", closefd=False) as output:
        output.seek(0)
        return sum(
            b'"type":"apply_complete"' in line and b'"action":"create"' in line for line in output
        )


def _interrupt_when_told(program: "subprocess.Popen[bytes]") -> None:
    os.read(0, 1)
    program.send_signal(signal.SIGINT)
    try:
        program.wait(GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        os.killpg(program.pid, signal.SIGKILL)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
