"""The adapter for `type: aws`: identity, marks and comparison, the same for every type."""

import copy
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from gitsync.model.fields import format_path, parse_path, value_at
from gitsync.provider import (
    Adapter,
    Casualty,
    Context,
    Document,
    Edit,
    Found,
    GitsyncError,
    Live,
    Ref,
    Shape,
    Subject,
)
from gitsync.providers.adapter.comparison import edits_between, remember_secrets, without
from gitsync.providers.aws import networks, tags
from gitsync.providers.aws.api import CALLS_AT_ONCE, Api
from gitsync.providers.aws.cloud_control import CloudControlKind
from gitsync.providers.aws.kind import AwsKind, Object, Update, only
from gitsync.providers.aws.native import NATIVE
from gitsync.providers.aws.settings import AwsSettings
from gitsync.system.name_lists import name_list

_TYPE_NAME = re.compile(r"\w+::\w+::\w+", re.ASCII)
_NOT_IN_A_TAG = re.compile(r"[^\w.:/=+@-]", re.ASCII)
_LONGEST_NAME = 160


class AwsAdapter(Adapter):
    group = "aws.gitsync"
    Settings = AwsSettings
    replaces_unasked = True
    reads_at_once = CALLS_AT_ONCE

    def __init__(self, settings: AwsSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.settle_seconds = self.lag_seconds = settings.settle
        self.busy_seconds = settings.timeout
        self._region = settings.region
        self._api = Api(settings)
        self._kinds: dict[str, AwsKind] = {name: kind(self._api) for name, kind in NATIVE.items()}

    async def locate(self) -> str:
        return f"aws:{(await self._api.caller())['Account']}:{self._region}"

    async def prepare(self, kinds: Collection[str]) -> None:
        for name in kinds:
            if name not in self._kinds:
                _check_type_name(name)
                self._kinds[name] = await CloudControlKind.load(self._api, name)

    def describe(self, ref: Ref, spec: Document) -> Shape:
        _check_type_name(ref.kind)
        if ref.api_version != self.api_version():
            raise GitsyncError(f"apiVersion must be {self.api_version()}")
        if (kind := self._kinds.get(ref.kind)) is None:
            return Shape(key=_key(ref))  # Offline: its schema is with AWS.
        schema = kind.schema
        schema.check(spec)
        kind.check(normal := self.normalise(ref, spec))
        if kind.tag_property:
            tags.check_tags(kind.tag_property, spec.get(kind.tag_property))
            if _NOT_IN_A_TAG.search(ref.name) or len(ref.name) > _LONGEST_NAME:
                remedy = f"Use up to {_LONGEST_NAME} letters, digits and _.:/=+@-"
                raise GitsyncError("metadata.name does not fit in a tag", remedy=remedy)
        is_stateless = name_list(__package__, "stateless_types.txt").match(ref.kind)
        return Shape(
            key=_key(ref),
            name=kind.name_of(normal)
            if kind.is_named(spec) and not only(spec, schema.pins)
            else "",
            create_only=schema.create_only,
            write_only=schema.write_only,
            secret=[format_path(path) for path in schema.secret],
            unordered=schema.unordered,
            whole=schema.whole,
            defaults=schema.defaults,
            holds_data=False if is_stateless else None,
            immutable=kind.immutable,
            marked=bool(kind.tag_property),
            token_lasts=None if kind.tag_property or kind.is_named(spec) else kind.token_lasts,
        )

    def normalise(self, ref: Ref, fields: Document) -> Document:
        kind = self._kinds[ref.kind]
        spelled = kind.schema.spelled(without(fields, [(pin,) for pin in kind.schema.pins]))
        normal: Document = kind.schema.spelled(kind.respelled(spelled))
        return normal

    def as_declared(self, ref: Ref, spec: Document, fields: Document) -> Document:
        return self.normalise(ref, self._kinds[ref.kind].schema.transforms.undone(spec, fields))

    async def doubt_about_absence(self, subject: Subject) -> str | None:
        kind, spec = self._kinds[subject.ref.kind], self.normalise(subject.ref, subject.spec)
        if kind.is_named(spec):
            return None
        shape = self.describe(subject.ref, subject.spec)

        def is_equal(found: Object) -> bool:
            fields = self.normalise(subject.ref, self._live(kind, found).fields)
            return not edits_between(spec, spec, self.as_declared(subject.ref, spec, fields), shape)

        return await kind.doubt_about_absence(spec, is_equal)

    def check_create(self, subject: Subject) -> None:
        if pins := only(subject.spec, self._kinds[subject.ref.kind].schema.pins):
            cause = f"spec.{min(pins)} names an object that does not exist"
            raise GitsyncError(cause, remedy="Correct it, or remove it to create a new one.")

    def check_update(self, subject: Subject, edits: Sequence[Edit]) -> None:
        for edit in edits:
            self._kinds[subject.ref.kind].check_update(edit.path[0], edit.before, edit.after)

    async def creates_first(self, subject: Subject, live: Live) -> bool:
        kind, spec = self._kinds[subject.ref.kind], self.normalise(subject.ref, subject.spec)
        if pins := only(subject.spec, kind.schema.pins):
            cause = f"the change needs a new object, and spec.{min(pins)} names the present one"
            raise GitsyncError(cause, remedy="Remove that line to allow the replacement.")
        await self._refuse_taken_name(kind, spec, unless=live.id)
        return not kind.clashes(spec, self.normalise(subject.ref, live.fields))

    async def read(self, subject: Subject) -> Live | None:
        kind, spec = self._kinds[subject.ref.kind], self.normalise(subject.ref, subject.spec)
        if subject.token:
            found = await self._made_with(kind, spec, subject.token)
        else:
            found = await self._declared(kind, subject, spec)
        return self._live(kind, found) if found else None

    async def create(self, subject: Subject) -> str:
        kind, spec = self._kinds[subject.ref.kind], self.normalise(subject.ref, subject.spec)
        assert subject.token
        # Creating a queue or a bucket that exists succeeds, and would make it seem ours.
        await self._refuse_taken_name(kind, spec)
        declared = tags.as_mapping(spec.pop(kind.tag_property or "", None))
        marks = self._marks(subject.ref) | {tags.TOKEN: subject.token} if kind.tag_property else {}
        return await kind.create(spec, declared | marks, subject.token)

    async def update(self, subject: Subject, live: Live, edits: Sequence[Edit]) -> None:
        kind = self._kinds[subject.ref.kind]
        old = await self._as_planned(kind, live)
        if old is None:
            raise GitsyncError("it was deleted after the plan", remedy="Sync again.")
        before = self.normalise(subject.ref, self._live(kind, old).fields)
        after = copy.deepcopy(before)
        for edit in edits:
            _put(after, edit.path, edit.after)
        spec = self.normalise(subject.ref, subject.spec)
        for unread in set(kind.schema.resent) - set(kind.schema.create_only):
            if (value := value_at(spec, path := parse_path(unread))) is not None:
                _put(after, path, value)  # An update that leaves one out may clear it.
        wanted: tags.Tags = {}
        if name := kind.tag_property:
            before.pop(name, None)
            kept = {key: old.tags[key] for key in old.tags.keys() - tags.declarable(old.tags)}
            wanted = tags.as_mapping(after.pop(name, None)) | kept | self._marks(subject.ref)
        await kind.update(old, Update(before, after, wanted))

    async def delete(self, subject: Subject, live: Live) -> None:
        kind = self._kinds[subject.ref.kind]
        if old := await self._as_planned(kind, live):
            await kind.delete(old)

    async def casualties(self, subject: Subject, live: Live) -> Sequence[Casualty]:
        if self.context.is_stateless(subject.ref.kind):
            return ()
        parts = await networks.parts_of(self._api, subject.ref.kind, live.id)
        refs = (Ref(self.api_version(), f"AWS::EC2::{kind}", None, name) for kind, name in parts)
        return [Casualty(_key(ref), ref) for ref in refs]

    def has_undeclared_content(self, subject: Subject, live: Live) -> bool:
        kind = self._kinds[subject.ref.kind]
        undeclared = (name for name in kind.contents if subject.spec.get(name) is None)
        return not all(kind.is_as_created(name, live.fields.get(name)) for name in undeclared)

    def kinds_to_import(self) -> Sequence[str]:
        return list(NATIVE)

    async def existing(self, kind: str, name: str | None) -> Sequence[Found]:
        handler = self._kinds[kind]
        listed = [(self._title(kind, live), live) async for live in handler.all()]
        uses = Counter(title for title, _ in listed)
        return [
            Found(
                name=title if uses[title] == 1 else _as_name(f"{title}-{live.id}"),
                spec=self._spec_of(Ref(self.api_version(), kind, None, title), live),
            )
            for title, live in listed
            if name in (title, live.id, handler.title(live)) or not (name or live.is_builtin)
        ]

    async def close(self) -> None:
        self._api.close()

    def _marks(self, ref: Ref) -> tags.Tags:
        # With the region, as roles, buckets and zones are seen by the targets of all regions.
        return {tags.STORE: self.context.store_id, tags.HOLDER: f"{self._region}/{_key(ref)}"}

    def _live(self, kind: AwsKind, found: Object) -> Live:
        schema = kind.schema
        remember_secrets(found.properties, schema.secret)
        fields = without(found.properties, schema.read_only)
        if kind.tag_property:
            fields[kind.tag_property] = kind.tags_as_declared(tags.declarable(found.tags))
        status = only(found.properties, [*(path[0] for path in schema.read_only), *kind.names])
        holder = found.tags.get(tags.HOLDER)
        return Live(
            fields=fields,
            id=found.id,
            owner=found.tags.get(tags.STORE),
            holder=holder and holder.removeprefix(f"{self._region}/"),
            status=status,
            busy=found.busy,
        )

    async def _declared(self, kind: AwsKind, subject: Subject, spec: Document) -> Object | None:
        recorded = await kind.get(subject.id) if subject.id else None
        if pins := only(subject.spec, kind.schema.pins):
            identifier = (spec | pins).get
            pinned = await kind.get("|".join(str(identifier(n)) for n in kind.schema.identifier))
            if recorded and not (pinned and pinned.id == recorded.id):
                cause = f"it is {recorded.id}, and spec.{min(pins)} names another"
                raise GitsyncError(cause, remedy="Declare the other under a new metadata.name.")
            return pinned
        if recorded:
            return recorded
        if kind.is_named(spec):
            return await kind.named(spec)
        if not kind.tag_property:
            return None
        found = await kind.tagged(tags.HOLDER, self._marks(subject.ref)[tags.HOLDER], spec)
        found = [live for live in found if live.id == subject.id] or found
        if len(found) > 1:
            cause = f"{', '.join(live.id for live in found)} all have its tag {tags.HOLDER}"
            raise GitsyncError(cause, remedy="Remove the tag from all but one.")
        return found[0] if found else None

    async def _made_with(self, kind: AwsKind, spec: Document, token: str) -> Object | None:
        if found := await kind.made_with(spec, token):
            return found
        if kind.is_named(spec):
            # The name was free just before the create, and the tags may not have landed.
            found = await kind.named(spec)
            is_marked = found and tags.STORE in found.tags
            return None if found and is_marked and found.tags.get(tags.TOKEN) != token else found
        return (
            next(iter(await kind.tagged(tags.TOKEN, token, spec)), None)
            if kind.tag_property
            else None
        )

    async def _refuse_taken_name(self, kind: AwsKind, spec: Document, unless: str = "") -> None:
        if kind.is_named(spec) and (other := await kind.named(spec)) and other.id != unless:
            raise GitsyncError(
                f"another object, {other.id}, has its {' and '.join(kind.names)}",
                remedy="Choose another, or adopt that one under a new metadata.name.",
            )

    async def _as_planned(self, kind: AwsKind, live: Live) -> Object | None:
        """Reads the object again, and checks that its name has not passed to another since."""
        found = await kind.get(live.id)
        if found and ((now := self._live(kind, found)).owner, now.holder) != (
            live.owner,
            live.holder,
        ):
            raise GitsyncError("its ownership tags changed after the plan", remedy="Sync again.")
        return found

    def _title(self, kind: str, found: Object) -> str:
        mark, prefix = found.tags.get(tags.HOLDER, ""), f"{self._region}/{kind}/"
        is_declared = mark.startswith(prefix)
        return _as_name(
            mark.removeprefix(prefix) if is_declared else self._kinds[kind].title(found)
        )

    def _spec_of(self, ref: Ref, found: Object) -> Document:
        """The spec to import: without defaults, and without what could not be declared."""
        kind, schema = self._kinds[ref.kind], self._kinds[ref.kind].schema
        fields = self.normalise(ref, self._live(kind, found).fields)
        fields = without(fields, list(map(parse_path, schema.write_only)))
        spec = only(found.properties, schema.pins) | only(
            fields, schema.document.get("required", ())
        )
        for name, value in fields.items():
            if value not in ([], {}, "", schema.defaults.get(name)):
                try:
                    schema.check(spec | {name: value})
                except GitsyncError:
                    continue
                spec[name] = value
        return spec


def _key(ref: Ref) -> str:
    """The resource's key. AWS's own name is not used, as it may be unknown or may change."""
    return f"{ref.kind}/{ref.name}"


def _as_name(text: str) -> str:
    return _NOT_IN_A_TAG.sub("-", text)[-_LONGEST_NAME:]


def _check_type_name(kind: str) -> None:
    if not _TYPE_NAME.fullmatch(kind):
        remedy = "Write CloudFormation's name for it, like AWS::SQS::Queue."
        raise GitsyncError(f"{kind} is not a resource type", remedy=remedy)


def _put(document: Any, path: Sequence[Any], value: Any) -> None:
    """Sets a field. None removes it, and the mappings that this leaves empty."""
    name, *rest = path
    if rest:
        inner = document[name] if isinstance(document.get(name), dict) else {}
        _put(inner, rest, value)
        value = inner or None
    document[name] = value
    if value is None:
        del document[name]
