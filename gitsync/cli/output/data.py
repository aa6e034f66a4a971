"""What `--json` prints."""

import json
from typing import Any

Json = dict[str, Any]


def print_json(result: Json) -> None:
    print(json.dumps(result, indent=2), flush=True)


def print_json_line(result: Json) -> None:
    print(json.dumps(result), flush=True)
