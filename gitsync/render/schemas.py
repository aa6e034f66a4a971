"""JSON Schema for a composition's instances. Nothing is ever fetched."""

from typing import Any

from gitsync.model.errors import GitsyncError
from gitsync.model.fields import format_path
from gitsync.model.references import has_expression
from gitsync.model.resource import Document, Resource
from gitsync.model.trees import leaves

_QUOTING_NO_VALUE = ("required", "additionalProperties")


def check_schema(schema: Document, composition: Resource) -> None:
    from jsonschema import Draft202012Validator, SchemaError

    causes = [
        f"{format_path(path)} must point into this schema, like #/$defs/port"
        for path, leaf in leaves(schema)
        if path[-1] in ("$ref", "$dynamicRef") and not str(leaf).startswith("#")
    ]
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        causes.append(f"{format_path(tuple(error.absolute_path))}: {error.message}")
    if causes:
        raise _bad_schema(composition, causes[0])


def check_instance(schema: Document, spec: Any, instance: Resource) -> None:
    from jsonschema import Draft202012Validator
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        faults = [
            fault
            for fault in Draft202012Validator(schema, registry=Registry()).iter_errors(spec)
            if not has_expression(fault.instance)
        ]
    except (Unresolvable, RecursionError):
        raise _bad_schema(instance, "a $ref leads nowhere, or to itself") from None
    told = [
        f"{format_path(('spec', *fault.absolute_path))}: "
        + (
            fault.message
            if fault.validator in _QUOTING_NO_VALUE
            else f"does not satisfy {fault.validator}: {str(fault.validator_value)[:200]}"
        )
        for fault in faults[:10]
    ]
    if told:
        raise GitsyncError(
            f"{instance.ref}: {'; '.join(sorted(told))}",
            where=instance.origin,
            remedy="Make it fit the schema of its composition.",
        )


def with_defaults(schema: Any, value: Any, root: Any = None) -> Any:
    """With each `default` of `properties` filled in, as Kubernetes does for custom resources."""
    root = root or schema
    schema = _followed(schema, root)
    if isinstance(value, list):
        return [with_defaults(schema.get("items"), item, root) for item in value]
    if not isinstance(value, dict):
        return value
    known = {key: _followed(part, root) for key, part in schema.get("properties", {}).items()}
    filled = {key: part["default"] for key, part in known.items() if "default" in part} | value
    others = schema.get("additionalProperties")
    return {key: with_defaults(known.get(key, others), item, root) for key, item in filled.items()}


def _followed(schema: Any, root: Any) -> Document:
    if not isinstance(schema, dict):
        return {}
    target = root if "$ref" in schema else {}
    for step in schema.get("$ref", "").split("/")[1:]:
        target = target.get(step) if isinstance(target, dict) else None
    return (target if isinstance(target, dict) else {}) | schema


def _bad_schema(resource: Resource, cause: str) -> GitsyncError:
    return GitsyncError(
        f"{resource.ref}: the composition's schema is not valid: {cause}",
        where=resource.origin,
        remedy="Write JSON Schema 2020-12.",
    )
