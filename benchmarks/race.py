"""gitsync against Argo CD, kubectl and a bare client, on a real kube-apiserver.

Each part writes its figures as JSON when it ends. `report` prints the tables, and rewrites those
in docs/performance.md, which has the method.
"""

import argparse
import compileall
import json
import os
import platform
import signal
import sys
import sysconfig
import time
import traceback
from pathlib import Path

from benchmarks.racing.parts import PARTS, Scale
from benchmarks.racing.report import report
from tests.support.isolation import is_isolated, isolated

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results"


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    names = [*PARTS, "report"]
    parser.add_argument("parts", nargs="*", default=names, help=f"of {', '.join(names)}")
    parser.add_argument("--stacks", type=int, default=20, help="of 50 objects, in the small case")
    parser.add_argument("--rounds", type=int, default=9, help="commits and repairs to time")
    parser.add_argument("--rest", type=float, default=30, help="seconds of rest to watch")
    parser.add_argument(
        "--results", type=Path, default=RESULTS, help="another folder leaves the docs alone"
    )
    given = parser.parse_args()
    if unknown := set(given.parts) - set(names):
        parser.error(f"no part is called {', '.join(sorted(unknown))}; try {', '.join(names)}")
    return given


def leave_the_network() -> None:
    """Starts again with only a loopback: Argo CD's controller listens on every address."""
    if not is_isolated():
        os.execvp("unshare", isolated(*sys.orig_argv))


def run(name: str, scale: Scale, results: Path) -> bool:
    """A part that fails keeps the figures that it has taken."""
    is_optimized = "--enable-optimizations" in sysconfig.get_config_var("CONFIG_ARGS")
    python = f"{'optimized' if is_optimized else 'unoptimized'} Python {platform.python_version()}"
    machine = f"{os.cpu_count()} cores, {platform.machine()}, {python}"
    figures = {"machine": machine, "load_before": os.getloadavg()[0]}
    began = time.monotonic()
    try:
        PARTS[name](scale, figures)
    except Exception as error:
        traceback.print_exc()
        figures["error"] = type(error).__name__
    figures["took_s"] = time.monotonic() - began
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: round(float(text), 4))
    (results / f"{name}.json").write_text(json.dumps(rounded, indent=1) + "\n")
    print(name, json.dumps(rounded), flush=True)
    return "error" not in figures


def main() -> None:
    given = arguments()
    ended_well = []
    if parts := [name for name in given.parts if name != "report"]:
        leave_the_network()
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers end too.
        compileall.compile_dir(ROOT / "gitsync", quiet=1)  # As installing a wheel does.
        given.results.mkdir(parents=True, exist_ok=True)
        scale = Scale(given.stacks, given.rounds, given.rest)
        ended_well = [run(name, scale, given.results) for name in parts]
    if "report" in given.parts:
        report(given.results, ROOT / "docs" if given.results == RESULTS else None)
    sys.exit(not all(ended_well))


if __name__ == "__main__":
    main()
