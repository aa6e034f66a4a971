"""Marks the values of a chart's Secrets that no commit holds, so that deleting them is held."""

import base64
import contextlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from gitsync.model.fields import format_path
from gitsync.model.resource import Document, Resource
from gitsync.render.helm.certificates import PEM, is_replaceable
from gitsync.render.helm.charts import Chart
from gitsync.render.helm.derived import BCRYPT
from gitsync.render.helm.embedded import matches
from gitsync.render.helm.skeletons import TIME


def with_generated_paths(
    resource: Resource,
    volatile: Mapping[str, bool],
    looked_up: Sequence[Document],
    given: Collection[str],
    chart: Chart,
) -> Resource:
    """Notes each value that is random, or that the chart read back from this same Secret.

    `volatile` says of each random field whether its live value is kept.
    Certificates and the keys of leaves are left out, as they are renewed anyway.
    """
    if (resource.ref.group, resource.ref.kind) != ("", "Secret"):
        return resource
    own = (
        found
        for found in looked_up
        if found.get("kind") != "ConfigMap" and found["metadata"].get("name") == resource.ref.name
    )
    read_back = uncommitted(own, given, chart)
    values = _values(resource.body)
    paths = [
        path
        for path, text in values.items()
        if (path in volatile or any(old in text for old in read_back))
        and not is_replaceable(text, values.values())
    ]
    regenerated = tuple(path for path in paths if not volatile.get(path, True))
    return replace(resource, generated_paths=tuple(paths), regenerated_paths=regenerated)


def uncommitted(looked_up: Iterable[Document], given: Collection[str], chart: Chart) -> list[str]:
    """The data of these Secrets and ConfigMaps that neither the values nor the chart hold."""
    texts = (text for found in looked_up for text in _values(found).values())
    return [text for text in texts if text and text not in given and not _is_in_chart(text, chart)]


def is_expendable(part: str, within: str = "") -> bool:
    """Whether a random part is a time, a certificate or a password's hash, so no secret is lost."""
    blocks = matches(PEM, part)
    return bool(
        re.fullmatch(f"{TIME}|{BCRYPT}", part)
        or any(part in hashed for hashed in re.findall(BCRYPT, within))
        or (blocks and not any("PRIVATE KEY" in block for block in blocks))
    )


def _values(secret: Document) -> dict[str, str]:
    """Decoded, by field path."""
    values = {}
    for section in ("data", "stringData"):
        entries = secret.get(section)
        for key, value in entries.items() if isinstance(entries, dict) else ():
            text = str(value or "")
            with contextlib.suppress(ValueError):
                if section == "data" and secret.get("kind") != "ConfigMap":
                    text = base64.b64decode(text).decode(errors="surrogateescape")
            values[format_path((section, key))] = text
    return values


def _is_in_chart(text: str, chart: Chart) -> bool:
    raw = text.encode(errors="surrogateescape")
    return any(raw in content for content in chart.files.values())
