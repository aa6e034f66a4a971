"""Classifies the API server's errors, and words them for users."""

import contextlib
import re
from collections.abc import Iterator

from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.resource import Ref
from gitsync.providers.kubernetes import kinds
from gitsync.providers.kubernetes.client import ApiError
from gitsync.providers.kubernetes.redaction import Redactor

_LONGEST_MESSAGE = 1200
_IMMUTABLE = re.compile(
    "immutable|may not change|may not be changed|cannot change|can not be changed"
    "|updates to [^:]* are forbidden"
)
_MISTYPED = "failed to create typed patch object"
_REPEATED = re.compile("duplicate entries for key|associative list [^\n]* (omits key|null element)")
_NULL = re.compile(r'must be of type \S+: "null"|Unsupported value: (null|"null")')
_UNCONVERTED = re.compile(
    "field not declared in schema|failed to (prune fields|convert|create typed live object)"
    "|invalid group/version"
)
_DENIED = re.compile("denied (the )?request")
_MISSING = re.compile("not found|was found|does not exist|could not find")
_MAY_NOT_WRITE = re.compile('User ".*" cannot (create|patch|update|delete) |attempting to grant')
_TRANSIENT = re.compile("exceeded quota|being terminated|is terminating|status unknown for quota")


def is_immutable(error: ApiError) -> bool:
    return error.status in (400, 403, 422) and bool(_IMMUTABLE.search(error.message))


def is_invalid(error: ApiError) -> bool:
    """The body does not fit the kind's schema or rules."""
    return error.status in (400, 422) or _MISTYPED in error.message


def is_beyond_apply(error: ApiError) -> bool:
    """Whether server-side apply refuses what a plain write may not."""
    if _MISTYPED in error.message:
        faults = error.message.partition("errors:\n")[2].splitlines() or [error.message]
        return all(map(_REPEATED.search, faults))
    if "error decoding YAML" in error.message:  # As for a key of over 1,024 characters.
        return True
    return bool((_UNCONVERTED if error.status == 500 else _NULL).search(error.message))


def has_unknown_field(error: ApiError) -> bool:
    is_undeclared = _MISTYPED in error.message and "not declared in schema" in error.message
    return is_undeclared or "strict decoding error" in error.message


def is_refusal(error: ApiError) -> bool:
    """Whether validation or admission has judged the object's content."""
    return error.status in (400, 422) or is_denial(error)


def is_denial(error: ApiError) -> bool:
    """Whether an admission webhook or policy has refused it."""
    return bool(_DENIED.search(error.message))


def is_allocated(error: ApiError) -> bool:
    """Whether another Service has its node port or cluster IP."""
    return "already allocated" in error.message


def is_missing_something(error: ApiError) -> bool:
    return error.status == 404 or bool(_MISSING.search(error.message))


def lacks_right_to_write(error: ApiError) -> bool:
    return error.status == 403 and bool(_MAY_NOT_WRITE.search(error.message))


def cannot_dry_run(error: ApiError) -> bool:
    return error.status == 400 and "does not support dry run" in error.message


@contextlib.contextmanager
def explained(ref: Ref, where: object, redactor: Redactor) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        raise explain(error, ref, where, redactor) from None


def _without_go_internals(message: str) -> str:
    """Keeps the field and the fault of a schema error, and drops the server's type names."""
    message = re.sub(rf"{_MISTYPED} \([^()]*\): (errors:\n *)?", "", message)
    return re.sub(r"&value\.valueUnstructured\{Value:([\w.-]+)\}", r"\1", message)


def explain(error: ApiError, ref: Ref, where: object, redactor: Redactor) -> GitsyncError:
    # Before these words, the refusal of a patch quotes the whole object.
    _, strict, fields = error.message.rpartition("strict decoding error: ")
    words = _without_go_internals(redactor.scrub(strict + fields))
    if len(words) > _LONGEST_MESSAGE:  # Some quote the whole object, with the reason last.
        words = f"{words[: _LONGEST_MESSAGE // 2]} … {words[-_LONGEST_MESSAGE // 2 :]}"
    failure: type[GitsyncError] = GitsyncError
    if is_immutable(error):
        remedy = 'To have it deleted and recreated, annotate it with gitsync/replace: "true".'
    elif error.status == 404 and error.details.get("kind") == "namespaces":
        failure, remedy = TemporaryError, "Declare the Namespace, or set `create_namespace: true`."
    elif is_allocated(error):
        remedy = "Choose another, or take it from the Service that has it."
    elif _MISTYPED in error.message and re.search(r"expected string, got [\w.-]+$", words, re.M):
        remedy = "Put the value in quotes."
    elif is_invalid(error) or error.status == 413:
        remedy = "Correct the manifest."
    elif error.status == 403 and re.search('User ".*" cannot|attempting to grant', error.message):
        remedy = "Grant that right to the target's user."
    elif error.status < 500 and error.status not in (409, 429) and not _is_transient(error):
        remedy = "Change the manifest, or the cluster's rule that refuses it."
    else:
        failure, remedy = TemporaryError, ""
    explanation = failure(f"{ref}: {words}", where=where, remedy=remedy)
    if (error.status, error.details.get("kind")) == (
        404,
        "namespaces",
    ) or "PodSecurity" in error.message:
        explanation.needs.add(kinds.namespace_key(ref.namespace or ""))
    elif "." in ref.group and (is_invalid(error) or error.status == 404):
        explanation.needs.add(kinds.group_kind(ref))  # Its definition may be about to change.
    return explanation


def _is_transient(error: ApiError) -> bool:
    return is_missing_something(error) or bool(_TRANSIENT.search(error.message))
