"""Which fields of a plan a declared secret covers."""

from gitsync.model.fields import Where
from gitsync.model.resource import Origin, Resource
from gitsync.model.secrets import MASK
from gitsync.providers.kubernetes.redaction import Redactor


def redactor(spec, paths):
    body = {"apiVersion": "example.com/v1", "kind": "App", "metadata": {"name": "a"}, "spec": spec}
    resource = Resource(body, Origin("a.yaml"), secret_paths=tuple(paths))
    return Redactor(resource.ref, resource)


def test_a_secret_covers_what_is_above_and_below_it_and_an_index_covers_any_item():
    shown = redactor({"a": {"b": 1}, "list": [{"c": 1}]}, ["spec.a.b", "spec.list[0].c"]).shown
    hidden = [("a",), ("a", "b"), ("a", "b", "z"), ("list", 3, "c"), ("list", Where("name", "x"))]
    assert {shown(("spec", *path), "text") for path in hidden} == {MASK}
    assert {shown(("spec", *path), "text") for path in [("a", "z"), ("list", 0, "z")]} == {"text"}


def test_a_field_is_not_compared_with_each_secret_field():
    comparisons = []

    class Key(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            comparisons.append(other)
            return super().__eq__(other)

    spec = {f"k{n}": "x" for n in range(200)}
    shown = redactor(spec, [f"spec.{key}" for key in spec]).shown
    assert shown(("spec", Key("k199")), "x") == MASK
    assert len(comparisons) < 5
