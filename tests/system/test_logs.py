"""Log lines as a terminal shows them."""

import re
import subprocess
import sys

ON_A_TERMINAL = """
import sys, structlog
from gitsync.system.logs import configure_logs
sys.stderr.isatty = lambda: True
configure_logs("info", as_json=False)
structlog.get_logger().info("1 updated", stack="apps/web", trigger="drift")
"""


def test_a_line_starts_with_its_stack():
    done = subprocess.run([sys.executable, "-c", ON_A_TERMINAL], capture_output=True, text=True)
    [line] = re.sub(r"\x1b\[\d+m", "", done.stderr).splitlines()
    assert re.search(r"\] apps/web: 1 updated +trigger=drift", line)
