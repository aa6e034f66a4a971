"""The manual against the product: its links, its YAML, and that it leaves nothing out."""

import re
from pathlib import Path

import jsonschema
import pytest

from gitsync.cli import schemas
from gitsync.config.schema import Config
from gitsync.model.documents import parse
from gitsync.rules.checks.check import CheckSpec
from gitsync.rules.policies.policy import PolicySpec

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
REFERENCE = (ROOT / "docs/reference.md").read_text()
CODE = re.compile(r"```.*?```|`[^`]*`", re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def config():
    return schemas.of_config()


@pytest.fixture(scope="module")
def resources():
    return schemas.of_resources()


def section(heading):
    return re.search(rf"^#+ {heading}\n(.*?)(?=^#+ |\Z)", REFERENCE, re.M | re.S)[1]


def rows(heading):
    """The cells of each row of the section's first table."""
    table = re.search(r"^\|-.*\n((?:\|.*\n)+)", section(heading), re.M)[1]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def words_in_code(*pages):
    code = " ".join(found for page in pages for found in CODE.findall(page.read_text()))
    return set(re.findall(r"\w+", code))


def keys_of(schema):
    if isinstance(schema, list):
        return set().union(*map(keys_of, schema))
    if not isinstance(schema, dict):
        return set()
    return {*schema.get("properties", ()), *keys_of(list(schema.values()))}


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", CODE.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            anchors = [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
            assert anchor in anchors, link


@each_page
def test_yaml_is_valid(page, config, resources):
    for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S):
        is_settings = "apiVersion:" not in block
        for parsed in parse(block.encode(), page.name, settings=is_settings):
            document = parsed.value
            jsonschema.Draft7Validator(config if is_settings else resources).validate(document)
            if is_settings:
                Config.model_validate(document, context={"folder": ROOT})
            elif model := {"Policy": PolicySpec, "Check": CheckSpec}.get(document["kind"]):
                model(**document["spec"])  # This compiles its expressions.


@pytest.mark.parametrize(
    ("heading", "model"),
    [
        ("gitsync.yaml", None),
        ("Repositories", "RepositorySettings"),
        ("Stacks", "StackSettings"),
        ("Updates", "UpdateSettings"),
    ],
)
def test_the_reference_has_exactly_the_keys_with_their_defaults(config, heading, model):
    keys = (config["definitions"][f"config.{model}"] if model else config)["properties"]
    assert {key for names, _, _ in rows(heading) for key in quoted(names)} == keys.keys()
    for names, default, _ in rows(heading):
        for key in quoted(names):
            if default and "default" in keys[key]:
                assert default == f"`{str(keys[key]['default']).lower()}`", key


def test_every_nested_key_is_in_the_manual(config, resources):
    ours = [
        definition
        for name, definition in config["definitions"].items()
        if name.startswith("config.")
    ]
    assert keys_of([ours, resources]) - words_in_code(*PAGES) == set()


@pytest.mark.parametrize("name", ["kubernetes", "files", "opentofu", "aws", "http"])
def test_every_key_of_a_target_is_on_its_page(config, name):
    definitions = config["definitions"]
    [own] = (
        rule["then"]
        for rule in definitions["config.TargetSettings"]["allOf"]
        if rule["then"]["properties"]["type"] == {"const": name}
    )
    nested = [definition for key, definition in definitions.items() if key.startswith(f"{name}.")]
    common = {"env", "file", "output", "stateless"}  # Those of any secret, and of any target.
    keys = keys_of([own, nested]) - common
    assert keys - words_in_code(ROOT / f"docs/providers/{name}.md") == set()


def test_the_reference_has_exactly_the_commands(project):
    listed = project.run("--help").out.partition("Commands:")[2]
    assert "..." not in listed
    documented = {name for _, names in rows("Commands") for name in quoted(names)}
    assert documented == set(re.findall(r"^  (\w+)  ", listed, re.M))


def test_the_reference_has_exactly_the_routes_and_metrics(project, repo):
    repo.commit()
    project.start()
    routes = project.http("GET", "/api/v1/openapi.json").json()["paths"]
    served = {path.removeprefix("/api/v1") for path in routes} - {"/openapi.json"}
    named = {path for route, _ in rows("HTTP") for path in re.findall(r"/[^`]+(?=`)", route)}
    assert named - {"/api/v1"} == served
    metrics = re.findall(r"^# TYPE gitsync_(\w+)", project.http("GET", "/metrics").text, re.M)
    assert {name for names, _, _ in rows("Metrics") for name in quoted(names)} == set(metrics)
