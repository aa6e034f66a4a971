"""A module gets the files outside its folder that it would otherwise take for absent."""

import json

import pytest

from gitsync.model import limits

AROUND = {
    "teams/red.yaml": "a",
    "teams/deep/blue.yaml": "b",
    "teams/notes.md": "",
    "other/x.yaml": "",
}
RED, BOTH = ["teams/red.yaml"], ["teams/deep/blue.yaml", "teams/red.yaml"]


def local(expression, more=""):
    return {"app/main.tf": f"locals {{\n found = {expression}\n}}\n{more}"}


@pytest.fixture
def outside(render):
    async def outside(files, **settings):
        [module] = await render(AROUND | files, **settings)
        return sorted(module.body["spec"]["files"].keys() - files.keys())

    return outside


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (local('fileset("${path.module}/../teams", "*.yaml")'), RED),
        (
            local('fileset(path.module, "../teams/**/*.{yaml,yml}")'),
            [*BOTH[:1], "teams/notes.md", *RED],
        ),
        (local('fileset("../teams/", "**/*.yaml")'), BOTH),
        (local('fileexists("../teams/red.yaml")'), RED),
        (local('try(yamldecode(file("${path.root}/../teams/red.yaml")), {})'), RED),
        (local('can(filesha256(format("%s/../%s/red.yaml", path.cwd, "teams")))'), RED),
        (local('fileexists(join("/", [dirname(abspath(path.module)), "teams", "red.yaml"]))'), RED),
        (
            local(
                'fileexists("${local.up}/teams/red.yaml")', 'locals { up = "${path.module}/.." }'
            ),
            RED,
        ),
        (local('fileexists(local.x ? "a" : "../teams/red.yaml")'), RED),
        (local('fileset(var.d, "*.yaml")', 'variable "d" { default = "../teams" }'), RED),
        (local('fileset(var.d, "*.yaml")') | {"app/terraform.tfvars": 'd = "../teams"\n'}, RED),
        (local('[for n in local.names : fileexists("../teams/${n}.yaml")]'), BOTH),
        (local('fileset(local.c.dir, "*.yaml")') | {"app/c.yaml": "dir: ../teams\n"}, RED),
        (
            local('templatefile("a.tftpl", {})')
            | {"app/a.tftpl": '${fileexists("../teams/red.yaml")}'},
            RED,
        ),
        (
            {
                "app/main.tf": 'module "m" {\n source = "../m"\n d = "${path.module}/../teams"\n}',
                "m/main.tf": 'locals { found = fileset(var.d, "*.yaml") }',
            },
            RED,
        ),
        ({"app/main.tf": 'module "m" {\n source = "a/b/c"\n d = "../teams/deep"\n}'}, BOTH[:1]),
        (
            {
                "app/main.tf.json": json.dumps(
                    {"output": {"o": {"value": '${fileset("../teams", "*.yaml")}'}}}
                )
            },
            RED,
        ),
        ({"app/main.tf": '\ufefflocals {\r\n a = fileexists("../teams/red.yaml")\r\n}\r\n'}, RED),
        (local('fileset(path.module, "**")'), []),
        (
            local('fileexists("/etc/hostname") || fileexists("../absent") || fileexists(var.any)'),
            [],
        ),
        (
            local("fileexists(local.a)", 'locals {\n a = "${local.b}${local.b}"\n b = local.a\n}'),
            [],
        ),
    ],
)
async def test_what_it_may_find_is_gathered_and_little_else(outside, files, expected):
    assert await outside(files) == expected


async def test_a_stacks_variable_narrows_the_search(outside):
    files = local('fileset("../${var.d}", "*.yaml")')
    assert await outside(files, vars={"d": "teams"}) == RED


async def test_too_wide_a_search_is_refused_until_include_narrows_it(outside, refusal, monkeypatch):
    monkeypatch.setattr(limits, "MANIFEST_BYTES", 1000)
    files = local('fileset("../${terraform.workspace}", "*.yaml")')
    said = await refusal(AROUND | files | {"other/big.yaml": "x" * 999})
    assert "app/main.tf:2" in said and "opentofu.include" in said
    assert await outside(files, opentofu={"include": ["../teams/red.yaml"]}) == RED
