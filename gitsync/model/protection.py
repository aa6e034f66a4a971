"""The marks by which gitsync, Argo CD, Flux and Helm are told never to delete something."""

from gitsync.model.fields import value_at
from gitsync.model.resource import Document

PRUNE = "gitsync/prune"
ARGO_OPTIONS = "argocd.argoproj.io/sync-options"
FLUX_PRUNE = "kustomize.toolkit.fluxcd.io/prune"
HELM_POLICY = "helm.sh/resource-policy"
PROTECTIONS = {
    PRUNE: {"false"},
    ARGO_OPTIONS: {"prune=false", "delete=false"},
    FLUX_PRUNE: {"disabled"},
    HELM_POLICY: {"keep"},
}


def is_protected(document: Document) -> bool:
    return any(words_of(document, key) & words for key, words in PROTECTIONS.items())


def words_of(document: Document, key: str) -> set[str]:
    """What an annotation lists, in lower case. Flux reads labels too."""
    texts = (value_at(document, ("metadata", part, key)) for part in ("annotations", "labels"))
    words = (word for text in texts if text is not None for word in str(text).split(","))
    return {word.strip().lower() for word in words} - {""}
