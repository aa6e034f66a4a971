"""What a resource's annotations ask of the engine: ours, Argo CD's, Flux's and Helm's."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeVar

from gitsync.model.errors import GitsyncError
from gitsync.model.resource import Resource

Meaning = TypeVar("Meaning")


class Phase(IntEnum):
    BEFORE = 0
    MAIN = 1
    AFTER = 2
    FAILED = 3


@dataclass(frozen=True, slots=True)
class Moment:
    """When a hook runs. `first` limits it to a stack's first rollout, or to the later ones."""

    phase: Phase
    first: bool | None = None


@dataclass(frozen=True, slots=True)
class Directives:
    skip: bool = False
    protected: bool = False
    wave: int = 0
    depends_on: tuple[str, ...] = ()
    moments: tuple[Moment, ...] = ()  # Not empty on a hook.
    delete_on_success: bool = False
    delete_on_failure: bool = False


_NONE = Directives()
_ARGO = "argocd.argoproj.io/"
_FLUX = "kustomize.toolkit.fluxcd.io/"
_OURS = ("prune", "replace", "ignore", "depends-on", "hook")
_OUR_HOOKS = {"before": Phase.BEFORE, "after": Phase.AFTER, "failed": Phase.FAILED}
_ARGO_HOOKS = {
    "PreSync": Phase.BEFORE,
    "Sync": Phase.MAIN,
    "PostSync": Phase.AFTER,
    "SyncFail": Phase.FAILED,
    "Skip": None,
}
_HELM_HOOKS = {
    "pre-install": Moment(Phase.BEFORE, first=True),
    "pre-upgrade": Moment(Phase.BEFORE, first=False),
    "post-install": Moment(Phase.AFTER, first=True),
    "post-upgrade": Moment(Phase.AFTER, first=False),
    # Helm runs these on commands that a sync is not.
    **dict.fromkeys(("test", "test-success", "test-failure", "pre-rollback", "post-rollback")),
    **dict.fromkeys(("pre-delete", "post-delete")),
}
_ARGO_DELETE = {"HookSucceeded": "success", "HookFailed": "failure", "BeforeHookCreation": ""}
_HELM_DELETE = {"hook-succeeded": "success", "hook-failed": "failure", "before-hook-creation": ""}
# True where the option forbids deletion. The others say what gitsync does anyway.
_SYNC_OPTIONS = {"Prune=false": True, "Delete=false": True} | dict.fromkeys(
    (
        *("Prune=true", "Delete=true", "PruneLast=true", "Validate=true", "ServerSideApply=true"),
        *("SkipDryRunOnMissingResource=true", "Replace=false", "Force=false"),
        *("Replace=true", "Force=true"),
    ),
    False,
)
_TRUTH = {"true": True, "false": False}
_SWITCH = {"enabled": True, "disabled": False}


def directives_of(resource: Resource) -> Directives:
    labels = resource.metadata.get("labels")
    marks = dict(resource.annotations)
    if isinstance(labels, dict):  # Flux reads labels too.
        marks |= {key: str(value) for key, value in labels.items() if key.startswith(_FLUX)}
    return _Reading(resource, marks).directives() if marks else _NONE


class _Reading:
    def __init__(self, resource: Resource, marks: Mapping[str, str]) -> None:
        self._resource = resource
        self._marks = marks

    def directives(self) -> Directives:
        self._refuse_unsupported()
        moments = self._moments()
        deletions = self._meanings(f"{_ARGO}hook-delete-policy", _ARGO_DELETE)
        deletions += self._meanings("helm.sh/hook-delete-policy", _HELM_DELETE)
        return Directives(
            skip=bool(moments) and not any(moments),
            protected=self._is_protected(),
            wave=self._wave(),
            depends_on=tuple(self._words("gitsync/depends-on")),
            moments=tuple(dict.fromkeys(filter(None, moments))),
            delete_on_success="success" in deletions,
            delete_on_failure="failure" in deletions,
        )

    def _moments(self) -> list[Moment | None]:
        phases = [
            *self._meanings("gitsync/hook", _OUR_HOOKS),
            *self._meanings(f"{_ARGO}hook", _ARGO_HOOKS),
        ]
        if None in phases:
            return [None]
        moments: list[Moment | None] = [Moment(phase) for phase in phases if phase is not None]
        if self._words("helm.sh/hook") == ["crd-install"]:
            return moments
        return moments or self._meanings("helm.sh/hook", _HELM_HOOKS)

    def _is_protected(self) -> bool:
        reasons = [
            False in self._meanings("gitsync/prune", _TRUTH),
            False in self._meanings(f"{_FLUX}prune", _SWITCH),
            *self._meanings(f"{_ARGO}sync-options", _SYNC_OPTIONS),
            *self._meanings("helm.sh/resource-policy", {"keep": True}),
        ]
        return any(reasons)

    def _wave(self) -> int:
        weight = ["helm.sh/hook-weight"] if "helm.sh/hook" in self._marks else []
        for key in (f"{_ARGO}sync-wave", *weight):
            if key in self._marks:
                try:
                    return int(self._marks[key])
                except ValueError:
                    raise self._error(
                        f"{key} must be a whole number", 'Write it like "1".'
                    ) from None
        return 0

    def _refuse_unsupported(self) -> None:
        self._meanings("gitsync/replace", _TRUTH)
        self._meanings(f"{_FLUX}reconcile", {"enabled": True})
        self._meanings(f"{_FLUX}ssa", {"Override": True})
        options = {word.lower() for word in self._words(f"{_ARGO}sync-options")}
        if len(options & {"replace=true", "force=true"}) == 1:
            raise self._error(
                f"{_ARGO}sync-options: Replace=true and Force=true are supported only together",
                'Remove it; gitsync/replace: "true" allows replacement.',
            )
        for key in self._marks:
            prefix, _, name = key.partition("/")
            near = prefix == "gitsync" and difflib.get_close_matches(name.lower(), _OURS, 1, 0.7)
            if near and name not in _OURS:
                raise self._error(f"unknown annotation {key}", f"Did you mean gitsync/{near[0]}?")

    def _words(self, key: str) -> list[str]:
        return [word.strip() for word in self._marks.get(key, "").split(",") if word.strip()]

    def _meanings(self, key: str, known: Mapping[str, Meaning]) -> list[Meaning]:
        found = []
        for word in self._words(key):
            meant = [meaning for name, meaning in known.items() if name.lower() == word.lower()]
            if not meant:
                raise self._error(f"{key}: {word} is not supported", f"Use {', '.join(known)}.")
            found += meant
        return found

    def _error(self, cause: str, remedy: str) -> GitsyncError:
        resource = self._resource
        return GitsyncError(f"{resource.ref}: {cause}", where=resource.origin, remedy=remedy)
