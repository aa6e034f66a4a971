"""Makes the Applications of an ApplicationSet: its template, with each set of parameters."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from gitsync.discovery.children.bounds import Bounds
from gitsync.discovery.children.requests import ARGO_FINALIZER
from gitsync.discovery.children.set_generators import Generators, PullRequests
from gitsync.model import limits
from gitsync.model.children import DocumentKey
from gitsync.model.documents import parse
from gitsync.model.errors import GitsyncError, about
from gitsync.model.fields import value_at
from gitsync.model.protection import PROTECTIONS
from gitsync.model.resource import Document, Resource
from gitsync.model.trees import merged, nested
from gitsync.render.argocd.application_set import ApplicationSet
from gitsync.render.envelope import resources_in
from gitsync.render.tool_specs import secret_spec_paths

_PLACEHOLDER = re.compile(r"\{\{([^{}]*+)\}\}")
_WAVE = "argocd.argoproj.io/sync-wave"
_OF_THE_SET = (_WAVE, *PROTECTIONS)
_HELM_VALUES = ("spec", "source", "helm", "valuesObject")

_Results = dict[str, list[list[str]]]  # What Helm made of Go templates, by a digest of its input.


def set_of(application: Resource) -> DocumentKey | None:
    """The ApplicationSet that has made it."""
    name = value_at(application.body, ("metadata", "ownerReferences", 0, "name"))
    key = DocumentKey("ApplicationSet", application.ref.namespace or "", str(name))
    return key if name and application.origin.generated else None


class ApplicationSets:
    """It remembers Helm's results from one run to the next, so most commits start no Helm."""

    def __init__(self, earlier: _Results | None = None) -> None:
        self._earlier = earlier or {}
        self._results: _Results = {}

    def for_next_run(self) -> "ApplicationSets":
        return ApplicationSets(self._results)

    async def applications(
        self,
        document: Resource,
        bounds: Bounds,
        pull_requests: PullRequests,
        only: int | None = None,
    ) -> list[Resource]:
        """With `only`, those of the generator at that position."""
        spec = ApplicationSet.of(document)
        secret_spec_paths(document, lambda _path: False)
        if spec.sync_policy.applications_sync in ("create-only", "create-delete"):
            cause = "its applicationsSync forbids updates, and gitsync always follows git"
            raise document.error(cause, "Use sync or create-update.")

        async def filled(value: Any, parameter_sets: Sequence[Document]) -> list[Any]:
            return await self._filled(value, parameter_sets, spec)

        generators = Generators(document, bounds, spec.go_template, filled, pull_requests)
        bodies = []
        with limits.budgeted(), about(document.ref, document.origin):
            for number, generator in enumerate(spec.generators):
                if only not in (None, number):
                    continue
                parameter_sets, template = await generators.run(generator, ("generators", number))
                parts = [_template(spec, template), spec.template_patch]
                bodies += [_patched(*pair) for pair in await filled(parts, parameter_sets)]
            applications = [_application(body, document, spec) for body in bodies]
        names: set[str] = set()
        for application in applications:
            if application.ref.name in names:
                cause = f"it makes two Applications called {application.ref.name}"
                raise document.error(cause, "Use more of the parameters in the template's name.")
            names.add(application.ref.name)
        return applications

    async def _filled(
        self, value: Any, parameter_sets: Sequence[Document], spec: ApplicationSet
    ) -> list[Any]:
        """For each set of parameters: the value, with the templates in its keys and texts run."""
        texts = list(dict.fromkeys(text for text in _texts(value) if "{{" in text))
        limits.spend(limits.size_of(value) * len(parameter_sets))
        if spec.go_template:
            results = await self._run_by_helm(texts, parameter_sets, spec)
        else:
            results = [[_substituted(text, given) for text in texts] for given in parameter_sets]
        return [_with_texts(value, dict(zip(texts, result, strict=True))) for result in results]

    async def _run_by_helm(
        self, texts: list[str], parameter_sets: Sequence[Document], spec: ApplicationSet
    ) -> list[list[str]]:
        from gitsync.render.argocd.go_templates import run_go_templates

        is_strict = "missingkey=error" in spec.go_template_options
        key = hashlib.sha256(json.dumps([texts, parameter_sets, is_strict]).encode()).hexdigest()
        if key not in self._results:
            self._results[key] = self._earlier.get(key) or await run_go_templates(
                texts, parameter_sets, refuses_missing=is_strict
            )
        return self._results[key]


def _substituted(text: str, parameters: Document) -> str:
    """Argo CD's first template style. As there, an unknown name stays as it is written."""

    def value_of(found: re.Match[str]) -> str:
        limits.spend(len(value := str(parameters.get(found[1].strip(), found[0]))))
        return value

    return _PLACEHOLDER.sub(value_of, text)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _texts(item)


def _with_texts(value: Any, texts: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {texts.get(key, key): _with_texts(item, texts) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_texts(item, texts) for item in value]
    return texts.get(value, value) if isinstance(value, str) else value


def _template(spec: ApplicationSet, of_generator: Document) -> Document:
    """The set's template under a generator's own, with the finalizer that Argo CD adds."""
    template = merged(spec.template, _without_blanks(of_generator))
    if values := value_at(of_generator, _HELM_VALUES):  # These are replaced as a whole.
        for replacement in (None, values):
            template = merged(template, nested(".".join(_HELM_VALUES), replacement))
    is_given = value_at(template, ("metadata", "finalizers"))
    if is_given or spec.sync_policy.preserve_resources_on_deletion:
        return template
    return merged(template, {"metadata": {"finalizers": [ARGO_FINALIZER]}})


def _without_blanks(template: Document) -> Document:
    """A generator's template must have some fields, and leaves them empty to keep the set's."""
    return {
        key: _without_blanks(value) if isinstance(value, dict) else value
        for key, value in template.items()
        if value not in (None, "", [])
    }


def _patched(body: Document, patch: str) -> Document:
    """With the `templatePatch`, which may change anything but the project."""
    layers = [parsed.value for parsed in parse(patch.encode(), "templatePatch", last_key_wins=True)]
    if not all(isinstance(layer, dict) for layer in layers):
        raise GitsyncError("its templatePatch is not a mapping", remedy="Write key: value.")
    project = {"spec": {"project": value_at(body, ("spec", "project"))}}
    return reduce(_with_patch, [*layers, project], body) if layers else body


def _with_patch(value: Any, patch: Any) -> Any:
    """As `merged`, but a null removes its key."""
    if not isinstance(patch, dict):
        return patch
    own = value if isinstance(value, dict) else {}
    whole = own | {key: _with_patch(own.get(key), item) for key, item in patch.items()}
    return {key: item for key, item in whole.items() if item is not None or key not in patch}


def _application(body: Document, application_set: Resource, spec: ApplicationSet) -> Resource:
    policy, metadata = spec.sync_policy, body.get("metadata")
    if not (isinstance(metadata, dict) and metadata.get("name")):
        raise GitsyncError("spec.template.metadata has no name", remedy="Give it one.")
    # They say whether its resources are deleted once the set no longer makes it.
    finalizers = metadata.get("finalizers") or [] if policy.applications_sync == "sync" else []
    own = {
        "namespace": application_set.ref.namespace,
        "ownerReferences": [{"kind": "ApplicationSet", "name": application_set.ref.name}],
        "finalizers": finalizers,
        # Its declarer orders and prunes the set, and so the set's annotations count.
        "annotations": {_WAVE: "0"}
        | {key: text for key, text in application_set.annotations.items() if key in _OF_THE_SET},
    }
    envelope = {"apiVersion": application_set.ref.api_version, "kind": "Application"}
    whole = envelope | {"metadata": merged(metadata, own), "spec": body.get("spec")}
    [application] = resources_in(whole, replace(application_set.origin, generated=True))
    return application
