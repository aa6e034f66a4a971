"""The marks on a document that is never applied itself, such as a HelmRelease."""

import difflib

from gitsync.model.errors import GitsyncError
from gitsync.model.protection import FLUX_PRUNE, HELM_POLICY, PRUNE, is_protected, words_of
from gitsync.model.resource import Resource

_HARMLESS = {
    "kustomize.toolkit.fluxcd.io/reconcile": {"enabled"},
    "kustomize.toolkit.fluxcd.io/ssa": {"override"},
    "argocd.argoproj.io/hook": {"presync", "sync", "postsync", "syncfail"},
}


def protection_of(resource: Resource) -> dict[str, str]:
    """The annotation for all that it makes. A mistyped one goes along, to be refused there."""
    body = resource.body
    is_mistyped = words_of(body, FLUX_PRUNE) - {"enabled"} or words_of(body, HELM_POLICY)
    if is_protected(body) or is_mistyped:
        return {PRUNE: "false"}
    unknown = words_of(body, PRUNE) - {"true"}
    return {PRUNE: min(unknown)} if unknown else {}


def refuse_brakes(resource: Resource) -> None:
    """They would vanish with the document, and gitsync would do what their author forbade."""
    for key, harmless in _HARMLESS.items():
        if words := words_of(resource.body, key) - harmless:
            cause = f"{resource.ref}: {key}: {min(words)} is not supported"
            raise GitsyncError(cause, where=resource.origin, remedy="Pause the stack instead.")
    for key in sorted(resource.annotations.keys() - {PRUNE}):
        prefix, _, name = key.lower().partition("/")
        if prefix == "gitsync" and difflib.get_close_matches(name, ["prune"], cutoff=0.7):
            cause = f"{resource.ref}: unknown annotation {key}"
            raise GitsyncError(cause, where=resource.origin, remedy=f"Did you mean {PRUNE}?")
