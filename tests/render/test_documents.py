import pytest

from gitsync.model import limits, secrets

HEAD = "apiVersion: v1\nkind: ConfigMap\n"
FILE = "apiVersion: files.gitsync/v1\nkind: File\nmetadata: {name: a}\nspec: {path: a, %s}\n"


def named(name):
    return f"{HEAD}metadata: {{name: {name}}}\n"


def names(resources):
    return [resource.ref.name for resource in resources]


async def test_reads_every_manifest_below_the_folder_and_nothing_else(render, asked):
    resources = await render(
        {
            "app/a.YAML": f"# none\n---\n{named('a')}---\n---\n{named('b')}",
            "app/deep/c.json": '{"apiVersion":"v1","kind":"Job","metadata":{"generateName":"c-"}}',
            "app/empty.yml": "",
            "app/.github/ci.yml": "on: push",
            "app/README.md": "{",
            "other/a.yaml": "{",
        }
    )
    assert names(resources) == ["a", "b", "c-"]
    assert [str(r.origin) for r in resources] == [
        "app/a.YAML:3",
        "app/a.YAML:8",
        "app/deep/c.json:1",
    ]
    assert all(path.startswith("app") for _, path in asked)


async def test_only_a_changed_file_is_read_again(render, asked):
    await render({"app/a.yaml": named("a"), "app/b.yaml": named("b")})
    asked.clear()
    assert names(await render({"app/b.yaml": named("c")})) == ["a", "c"]
    assert [path for method, path in asked if method == "read"] == ["app/b.yaml"]
    assert ("find", "app/a.yaml") in asked


async def test_lists_and_exports(render):
    export = "{apiVersion: v1, kind: Pod, metadata: {name: a, uid: x}, status: {}}"
    text = (
        f"{{apiVersion: v1, kind: List, items: [{export}]}}\n---\n"
        "{apiVersion: v1, kind: SecretList, items: [{metadata: {name: b}}]}\n---\n"
        "{apiVersion: v1, kind: List, items: null}\n---\n"
        "{apiVersion: x/v1, kind: AllowList, metadata: {name: c}}\n---\n"
        "{apiVersion: x/v1, kind: Menu, metadata: {name: d}, items: []}\n"
    )
    refs = [str(resource.ref) for resource in await render({"app/a.yaml": text})]
    assert refs == ["Pod/a", "Secret/b", "AllowList/c", "Menu/d"]


@pytest.mark.parametrize(
    "pattern", ["values.yaml", "ci", "ci/", "./ci/*.yaml", "app/ci/**", "/app/ci", "{ci,cd}"]
)
async def test_exclude(render, pattern):
    files = {"app/a.yaml": named("a"), "app/ci/values.yaml": "replicas: 1"}
    assert names(await render(files, exclude=[pattern])) == ["a"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a:\n  b: 1\n c: 2", "app/b.yaml:3: not valid YAML"),
        ("replicas: 1", "`exclude`"),
        ("- a", "app/b.yaml:1: not a resource"),
        (f"{named('b')}---\n{HEAD}", "app/b.yaml:5: this ConfigMap has no metadata.name"),
        (named(1), "metadata.name must be text"),
        (named("n"), "metadata.name must be text"),
        (named("b, annotations: [a]"), "annotations must be a mapping"),
        (named("b, annotations: {gitsync/prune: false}"), "gitsync/prune must be text"),
        (f"{HEAD}metadata: b", "metadata must be a mapping"),
        ("{apiVersion: v1, kind: List, items: [a]}", "item 1 of the list"),
        (f"{named('b')}sops: {{mac: x}}", "encrypted with SOPS"),
        ("{kind: Secret, stringData: {a: 'ENC[AES256_GCM,data:x]'}}", "encrypted with SOPS"),
    ],
)
async def test_a_bad_document_fails_the_stack(refusal, text, words):
    assert words in await refusal({"app/a.yaml": named("a"), "app/b.yaml": text})


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("app/web/Chart.yaml", "Helm chart"),
        ("app/base/kustomization.yaml", "Make app/base the `path` of a stack"),
    ],
)
async def test_other_formats_never_pass_for_documents(refusal, path, words):
    assert words in await refusal({"app/a.yaml": named("a"), path: named("b")})


@pytest.mark.parametrize(
    ("target", "words"),
    [("../gone", "points at nothing"), (".", "a folder that contains it"), ("../..", "leaves")],
)
async def test_a_bad_link_is_never_skipped(repo, render, refusal, target, words):
    repo.write({"app/a.yaml": named("a"), "shared/b.yaml": named("b")})
    (repo.path / "app/good").symlink_to("../shared")
    (repo.path / "app/bad").symlink_to(target)
    assert words in await refusal()
    assert names(await render(exclude=["bad"])) == ["a", "b"]


async def test_the_limit_is_refused_before_the_rest_is_parsed(refusal, monkeypatch):
    monkeypatch.setattr(limits, "RESOURCES_PER_STACK", 3)
    assert "limit of 3" in await refusal({"app/a.yaml": f"{named('a')}---\n" * 4 + "a: 1\n---\n{"})


async def test_a_secrets_values_are_masked_from_then_on(render):
    text = "{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {a: aHVudGVyMjI=}}"
    await render({"app/a.yaml": text})
    assert secrets.mask("hunter22") == secrets.MASK


async def test_verbatim(repo, render):
    repo.write({"app/bin/run": "#!/bin/sh\r\n", "app/.ssh/logo": b"\xff\0", "app/skip.md": ""})
    (repo.path / "app/bin/run").chmod(0o755)
    resources = await render(render="verbatim", exclude=["*.md"])
    assert [resource.body["spec"] for resource in resources] == [
        {"path": ".ssh/logo", "mode": "0644", "content_base64": "/wA=", "keep_stricter_mode": True},
        {"path": "bin/run", "mode": "0755", "content": "#!/bin/sh\r\n", "keep_stricter_mode": True},
    ]
    assert all(resource.origin.generated for resource in resources)


@pytest.mark.parametrize("source", ["../shared/motd", "/shared/motd"])
async def test_from_is_read_at_every_render(render, source):
    for text in ("one", "two"):
        [file] = await render({"app/a.yaml": FILE % f"from: {source}", "shared/motd": text})
        assert file.body["spec"] == {"path": "a", "content": text}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ("from: ../../outside", "leaves the repository"),
        ("from: none", "app/a.yaml:1: spec.from: app/none: no such file"),
        ("from: a.yaml, content: b", "both from and content"),
    ],
)
async def test_a_bad_from(refusal, fields, words):
    assert words in await refusal({"app/a.yaml": FILE % fields})
