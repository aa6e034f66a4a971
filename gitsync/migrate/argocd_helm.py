"""An Argo CD source's `helm`, as gitsync's."""

import re
from typing import Any

from gitsync.migrate.fields import Fields
from gitsync.model.documents import parse
from gitsync.model.errors import GitsyncError
from gitsync.model.resource import Document
from gitsync.model.trees import merged, nested

_KEYWORDS = {"true": True, "false": False, "null": None}


def helm_settings(fields: Fields, source: str) -> Document:
    at = f"{source}.helm"
    text, values = fields.take(f"{at}.values", str), fields.take(f"{at}.valuesObject", dict)
    values = values or _parsed(text, f"spec.{at}.values")
    for item in fields.items(f"{at}.parameters"):
        name, value = str(fields.peek(f"{item}.name")), str(fields.peek(f"{item}.value") or "")
        # Lists and Argo CD's variables stay unread, and so are reported.
        if "[" not in name and not re.search(r"^\{.*\}$|\$|\\", value):
            fields.skip(item)
            typed = value if fields.peek(f"{item}.forceString") else _typed(value)
            values = merged(values, nested(name, typed))
    files = fields.take(f"{at}.valueFiles", list)
    if any("://" in str(file) for file in files):
        raise GitsyncError(f"spec.{at}.valueFiles has a URL")
    fields.skip(f"{at}.skipTests")  # Neither tool runs them.
    settings = {
        "release": fields.take(f"{at}.releaseName", str) or fields.resource.ref.name,
        "values_files": files,
        "values": values,
    }
    no_crds = {"crds": False} if fields.take(f"{at}.skipCrds", bool) else {}
    return {key: value for key, value in settings.items() if value} | no_crds


def _parsed(text: str, path: str) -> Document:
    documents = [parsed.value for parsed in parse(text.encode(), path)]
    if not all(isinstance(document, dict) for document in documents):
        raise GitsyncError(f"{path} is not a mapping")
    return merged(*documents)


def _typed(text: str) -> Any:
    """As `helm --set` reads it."""
    if re.fullmatch(r"0|-?[1-9]\d{0,17}", text):
        return int(text)
    return _KEYWORDS.get(text.lower(), text)
