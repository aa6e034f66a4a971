import base64
import json

import pytest

from gitsync.model.masking import masked_body
from gitsync.model.provider import Access
from tests.support.charts import chart
from tests.support.project import file_manifest
from tests.support.sops import DATA_ONLY, AgeKey

SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {pin: q7z}\n"
MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: web}\ndata: {pin: none, plain: seen}\n"


@pytest.fixture
def online(key):
    return {"access": Access.APPLY, "sops": key.settings}


def shown(resources):
    return json.dumps([masked_body(resource) for resource in resources])


async def test_documents_are_decrypted_and_marked(render, key, online):
    listed = MAP.replace("web", "two") + "list:\n# note\n- 7\n"
    both = key.encrypt(f"{SECRET}---\n{listed}", only="^(stringData|list)$")
    secret, other = await render({"app/a.yaml": both}, **online)
    assert (secret.body["stringData"], secret.secret_paths) == ({"pin": "q7z"}, ("stringData.pin",))
    assert (other.body["list"], other.secret_paths) == ([7], ("list[0]",))
    assert "sops" not in secret.body


async def test_a_wholly_encrypted_document_keeps_only_its_name_public(render, key, online):
    [resource] = await render({"app/a.yaml": key.encrypt(MAP)}, **online)
    assert str(resource.ref) == "ConfigMap/web"
    assert set(resource.secret_paths) == {"data.pin", "data.plain"}


async def test_offline_needs_no_key_and_shows_no_value(render, key):
    files = {"app/a.yaml": key.encrypt(SECRET, only=DATA_ONLY), "app/b.yaml": key.encrypt(MAP)}
    resources = await render(files, sops={"age_key": {"file": "/no/such/key"}})
    assert len(resources) == 2
    assert "q7z" not in str([resource.body for resource in resources])


async def test_a_wrong_key_no_key_and_an_edit_are_told_apart(refusal, key, online, tmp_path):
    files = {"app/a.yaml": key.encrypt(SECRET, only=DATA_ONLY)}
    assert "app/a.yaml: encrypted with SOPS, and the stack has no key" in await refusal(
        files, access=Access.APPLY
    )
    other = AgeKey(tmp_path / "other.key").settings
    assert "none of the stack's keys" in await refusal(access=Access.APPLY, sops=other)
    edited = {"app/a.yaml": files["app/a.yaml"].replace("name: db", "name: mine")}
    assert "MAC mismatch" in await refusal(edited, **online)


@pytest.mark.parametrize("form", ["yaml", "json", "dotenv"])
async def test_a_key_service_that_only_the_file_names_is_not_called(
    refusal, render, key, online, serve, tmp_path, form
):
    vault = serve()
    entry = {"vault_address": vault.url, "engine_path": "e", "key_name": "k", "enc": "x"}
    entry["created_at"] = "2024-01-01T00:00:00Z"
    text = key.encrypt({"yaml": "a: b", "json": '{"a": "b"}', "dotenv": "a=b"}[form], form)
    text = text.replace("\nsops:\n", f"\nsops:\n    hc_vault: [{json.dumps(entry)}]\n")
    text = text.replace('"sops": {', f'"sops": {{"hc_vault": [{json.dumps(entry)}],')
    if form == "dotenv":
        text += "".join(f"sops_hc_vault__list_0__map_{k}={v}\n" for k, v in entry.items())
    assert len(await render({"app/a": text}, render="verbatim", **online)) == 1
    env = {"VAULT_ADDR": vault.url, "VAULT_TOKEN": "dummy-token"}
    sops = AgeKey(tmp_path / "other.key").settings | {"env": env}
    await refusal(render="verbatim", access=Access.APPLY, sops=sops)
    assert not vault.requests
    await refusal(
        render="verbatim", access=Access.APPLY, sops=sops | {"key_services": ["hc_vault"]}
    )
    assert vault.requests


async def test_a_short_value_is_followed_through_kustomize(render, key, online):
    kustomization = """
resources: [secret.yaml, map.yaml]
configMapGenerator: [{name: made, envs: [a.env], files: [b.bin], literals: [plain=seen]}]
replacements:
- source: {kind: Secret, fieldPath: stringData.pin}
  targets: [{select: {name: web}, fieldPaths: [data.pin]}]
"""
    files = {
        "app/kustomization.yaml": kustomization,
        "app/secret.yaml": key.encrypt(SECRET, only=DATA_ONLY),
        "app/map.yaml": MAP,
        "app/a.env": key.encrypt("PIN=q7z\n", "dotenv"),
        "app/b.bin": key.encrypt("q7z", "binary"),
    }
    resources = await render(files, **online)
    made, web, _ = resources
    assert made.body["data"] == {"PIN": "q7z", "b.bin": "q7z", "plain": "seen"}
    assert (web.body["data"]["pin"], web.secret_paths) == ("q7z", ("data.pin",))
    assert "q7z" not in shown(resources)
    assert shown(resources).count("seen") == 2
    assert len(await render()) == 3


async def test_a_value_is_followed_through_helm_and_patches(render, key, online):
    template = MAP.replace("data: {pin: none, plain: seen}", "data:") + (
        "  plain: seen\n  url: db://{{ .Values.pin | upper }}\n  b64: {{ b64enc .Values.pin }}\n"
    )
    files = chart(folder="app", templates={"a.yaml": template})
    files["app/secrets.yaml"] = key.encrypt("pin: q7z")
    move = [{"op": "move", "from": "/data/url", "path": "/data/moved"}]
    [resource] = await render(
        files,
        helm={"values_files": ["secrets.yaml"]},
        patches=[{"patch": move, "target": {"kind": "ConfigMap"}}],
        **online,
    )
    assert resource.body["data"]["moved"] == "db://Q7Z"
    assert masked_body(resource)["data"] == {
        "plain": "seen",
        "moved": "(secret)",
        "b64": "(secret)",
    }


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ('{{ fail (printf "bad pin %s" .Values.pin) }}', "bad pin (...)"),
        (MAP.replace("web", '"web-{{ .Values.pin }}"'), "ends up in the metadata.name"),
    ],
)
async def test_helm_cannot_show_a_value(refusal, key, online, template, words):
    files = chart(folder="app", templates={"a.yaml": template})
    message = await refusal(files | {"app/values.yaml": key.encrypt("pin: q7z")}, **online)
    assert words in message
    assert "q7z" not in message


def test_a_file_for_the_host_changes_without_showing_old_or_new(project, repo, key):
    project.settings["stacks"]["apps"]["sops"] = key.settings
    project.configure()
    manifest = json.loads(file_manifest("pin"))
    manifest["spec"] = {"path": "pin", "from": "pin.enc"}
    repo.commit(
        {"apps/a/f.json": json.dumps(manifest), "apps/a/pin.enc": key.encrypt("q7z", "binary")}
    )
    said = [project.run("sync", "--json")]
    assert (project.host / "pin").read_text() == "q7z"
    assert (project.host / "pin").stat().st_mode & 0o777 == 0o600
    repo.commit({"apps/a/pin.enc": "public"})
    said += [project.run("plan", "--json"), project.run("validate"), project.run("sync")]
    fields = said[1].stacks["apps/a"]["changes"][0]["fields"]
    assert (fields[0]["path"], fields[0]["before"]) == ("spec.content", "(secret)")
    for result in said:
        assert "q7z" not in result.out + result.err
        assert base64.b64encode(b"q7z").decode() not in result.out + result.err


async def test_a_release_may_have_secrets_only_where_they_are_followed(
    render, refusal, key, online
):
    release = "apiVersion: gitsync/v1\nkind: HelmRelease\nmetadata: {name: r}\n"
    release += "spec: {chart: ../web, values: {pin: q7z}}\n"
    files = chart(folder="web") | {"app/r.yaml": key.encrypt(release, only="^values$")}
    [made] = await render(files, **online)
    assert (made.body["data"]["pin"], made.secret_paths) == ("q7z", ("data.pin",))
    inner = chart("db", folder="web/charts/db") | {"web/charts/db/values.yaml": key.encrypt("a: b")}
    assert "own values may not be encrypted" in await refusal(inner, **online)
    assert "spec.chart is secret" in await refusal({"app/r.yaml": key.encrypt(release)}, **online)


@pytest.mark.parametrize(("form", "text"), [("dotenv", "a=b\n"), ("ini", "[s]\na = b\n")])
async def test_a_file_that_was_turned_into_crlf_opens(render, key, online, form, text):
    files = {"app/a": key.encrypt(text, form).replace("\n", "\r\n")}
    [file] = await render(files, render="verbatim", **online)
    assert file.body["spec"]["content"].strip() == text.strip()


@pytest.mark.parametrize(
    ("form", "clear", "encoding"),
    [
        ("dotenv", "pin=q7z\n", "utf-16"),
        ("ini", "[db]\npin = q7z\n", "utf-16-le"),
        ("json", '{"pin": "q7z"}', "utf-16-be"),
        ("binary", "q7z", "utf-16"),
    ],
)
async def test_a_file_that_was_saved_as_utf16_is_decrypted(
    render, key, online, form, clear, encoding
):
    encrypted = key.encrypt(clear, form)
    saved = encrypted.replace("\n", "\r\n").encode(encoding)
    plain = "ENC[AES256_GCM, is only mentioned".encode(encoding)
    files = {"app/a": encrypted, "app/b": saved, "app/c": plain}
    clean, recoded, other = await render(files, render="verbatim", **online)
    assert "q7z" in clean.body["spec"]["content"] and "q7z" not in shown([recoded])
    assert recoded.body["spec"] == clean.body["spec"] | {"path": "b"}
    assert base64.b64decode(other.body["spec"]["content_base64"]) == plain
