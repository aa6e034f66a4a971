"""What the fields above and beside a value say about whether it is a credential."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from gitsync.model.credential_names import Suspicion, suspicion_of

# In a pair of fields, as in a container's environment, one names the other.
NAME_FIELDS = ("name", "key", "path", "parameterkey", "parameter_name", "optionname", "header")
VALUE_FIELDS = (
    *("value", "values", "content", "content_base64"),
    *("parametervalue", "parameter_value", "defaultvalue"),
)

SECRET_SECTIONS = ("stringData", "secureJsonData")  # All below them is secret. One is Grafana's.
# Below these, a name such as `password` is the name of a label, a schema's field or ciphertext.
_NO_VALUES = (
    "labels",
    "matchLabels",
    "selector",
    "nodeSelector",
    "encryptedData",
    "secretKeys",
    "fieldsV1",
)
_REFERENCE_FIELDS = ("key", "name", "namespace", "kind", "type", "property", "description")
_ITSELF = (
    *("value", "values", "plain", "plaintext", "literal", "inline", "raw", "content"),
    *("string", "item"),  # Of a list in XML.
)


class Place(NamedTuple):
    """What the fields above a value say about it."""

    suspicion: Suspicion = Suspicion.NONE
    holds_secrets: bool = False  # It is a Secret's data, whatever its keys are called.
    holds_names: bool = False

    def below(self, key: str, siblings: Any) -> "Place":
        if self.holds_secrets:
            return self
        if self is NOWHERE and is_plain_key(key):
            return self
        if _is_secret_section(key, siblings) or (
            key == "data" and siblings.get("kind") == "Secret"
        ):
            return Place(Suspicion.STRONG, holds_secrets=True)
        if self.holds_names or key in _NO_VALUES:
            return Place(holds_names=True)
        if key in _REFERENCE_FIELDS or _names_a_key(key, siblings):
            return NOWHERE
        suspicion, lowered = suspicion_of(key), key.lower()
        if lowered in VALUE_FIELDS:
            labels = (v for k, v in siblings.items() if str(k).lower() in NAME_FIELDS)
            texts = (label for label in labels if isinstance(label, str))
            suspicion = max(map(suspicion_of_label, texts), default=suspicion)
        if lowered in _ITSELF:
            suspicion = max(suspicion, self.suspicion)
        elif self.suspicion is Suspicion.STRONG:  # Such as `passwords: {alice: …}`.
            suspicion = max(suspicion, suspicion_of(f"password_{key}"))
        return Place(suspicion) if suspicion else NOWHERE

    def after(self, earlier: Any) -> "Place":
        """Of a list's item. In a command line, the item before it may be its option."""
        if isinstance(earlier, str) and earlier.startswith("-") and "=" not in earlier:
            return self._replace(suspicion=max(self.suspicion, suspicion_of(earlier)))
        return self


NOWHERE = Place()


@lru_cache(maxsize=8192)
def is_plain_key(key: str) -> bool:
    """Whether it says nothing about what is below it, as is true of nearly all."""
    is_special = key in ("data", *SECRET_SECTIONS, *_NO_VALUES) or key.lower() in VALUE_FIELDS
    return not (is_special or suspicion_of(key))


def _is_secret_section(key: str, siblings: Any) -> bool:
    """Whether it is one, and not a schema of one."""
    section = siblings.get(key)
    is_schema = isinstance(section, dict) and section.get("type") == "object"
    return key in SECRET_SECTIONS and not is_schema


def _names_a_key(key: str, siblings: Any) -> bool:
    """Whether it is like an ExternalSecret's `secretKey`, which says where a credential is."""
    beside = ("remoteRef", "secretName", "existingSecret", "secretPath", "name")
    return key.endswith("Key") and key.startswith("secret") and bool(siblings.keys() & beside)


def suspicion_of_label(label: str) -> Suspicion:
    """Of the value beside a field that names it, which in a JSON patch is a path."""
    return Suspicion.STRONG if label.startswith("/stringData/") else suspicion_of(label)


def suspects(value: Any, place: Place = NOWHERE) -> Iterator[tuple[Any, Suspicion]]:
    """The leaves that stand where a credential may."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from suspects(item, place.below(key, value))
    elif isinstance(value, list):
        for item in value:
            yield from suspects(item, place)
    elif place.suspicion:
        yield value, place.suspicion
