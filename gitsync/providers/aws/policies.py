"""One spelling for an IAM policy, of all those that AWS takes and gives back."""

import json
import re
from typing import Any

from gitsync.provider import Document


def in_order(items: list[Any]) -> list[Any]:
    return sorted(items, key=lambda item: json.dumps(item, sort_keys=True, default=str))


def canonical_policy(policy: Document) -> Document:
    statements = policy["Statement"]
    statements = statements if isinstance(statements, list) else [statements]
    statements = [
        _statement(statement) if isinstance(statement, dict) else statement
        for statement in statements
    ]
    return {"Version": "2008-10-17", **policy, "Statement": in_order(statements)}


def _statement(statement: Document) -> Document:
    spelled = {name: _values(value) for name, value in statement.items() if value != ""}
    for name in ("Principal", "NotPrincipal"):
        if isinstance(principal := spelled.get(name), dict) and "AWS" in principal:
            named = principal["AWS"] if isinstance(principal["AWS"], list) else [principal["AWS"]]
            accounts = [re.sub(r"^arn:[\w-]+:iam::(\d{12}):root$", r"\1", str(n)) for n in named]
            spelled[name] = principal | {"AWS": _values(accounts)}
    return spelled


def _values(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _values(inner) for name, inner in value.items()}
    if isinstance(value, list):
        items = in_order([_values(item) for item in value])
        items = [item for at, item in enumerate(items) if item not in items[:at]]
        return items[0] if len(items) == 1 else items
    return value if isinstance(value, str) else json.dumps(value)
