"""What an environment may not do, and that other stacks never notice one."""

import asyncio
import json

import pytest

from gitsync.config.load import load_config
from gitsync.model.errors import UsageError
from tests.environments.rig import thing
from tests.observability.rig import Inbox
from tests.review.rig import policy
from tests.support.processes import eventually
from tests.support.rig import stack_document


def namespace(name, **metadata):
    body = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, **metadata}}
    return {"deploy/namespace.json": json.dumps(body)}


def check(name):
    spec = {"http": {"url": "http://127.0.0.1:9/"}}
    body = {"apiVersion": "gitsync/v1", "kind": "Check", "metadata": {"name": name}, "spec": spec}
    return json.dumps(body)


async def test_what_reaches_outside_fails_it_and_writes_nothing(rig):
    rig.stacks["prod"]["outputs"] = {"password": "hunter2"}
    rig.stacks["preview"]["policies"] = "rules"
    rule = {"match": {"kinds": ["Namespace"]}, "message": "Ask us first."}
    rule["require"] = "!('secrets' in resource.metadata.labels)"
    on_labels = {"apiVersion": "gitsync/v1", "kind": "Policy", "metadata": {"name": "labels"}}
    rules = {"rules/labels.json": json.dumps(on_labels | {"spec": rule})}
    await rig.start(policy("resource.metadata.name != 'forbidden'") | rules)
    privileged = {"pod-security.kubernetes.io/enforce": "privileged"}
    cases = [
        ("may write only to its namespace", thing("a", metadata={"namespace": "shop"})),
        ("may write only to its namespace", thing("a", "ClusterThing")),
        ("may write only to its namespace", namespace("shop")),
        ("may not turn off pod security", namespace("pr-4", labels=privileged)),
        ("may read no stack's", thing("a", x="${gitsync: outputs['prod'].password}")),
        ("may not declare stacks", {"deploy/s.json": stack_document("s", path="deploy")}),
        ("No.", thing("forbidden") | policy("true")),
        ("has no folder deploy", {"deploy/web.json": None}),
        ("its labels are not a map", namespace("pr-9", labels="mesh")),
        ("Ask us first.", namespace("pr-10", labels={"secrets": "shared"})),
    ]
    written = list(rig.world.writes)
    heads = [rig.open_labelled(files) for _, files in cases]
    await rig.poll()
    for head, (reason, _) in zip(heads, cases, strict=True):
        await rig.shown(head, "failure", reason)
    for number in rig.forge.pulls:
        rig.forge.pulls[number].state = "closed"
    await rig.poll()
    assert rig.world.writes == written
    assert await rig.names() == ["prod"]


async def test_its_checks_are_those_of_the_base_branch(rig):
    rig.stacks["preview"]["checks"] = "checks"
    rig.top_level["check_hosts"] = ["127.0.0.1:9"]
    await rig.start({"checks/a.json": check("of-base")})
    await rig.labelled({"checks/a.json": check("edited"), "deploy/b.json": check("added")})

    def checks():
        rendered, _ = rig.engine.planner.renders.last_render("preview/1")
        return [document.ref.name for document in rendered.checks]

    assert checks() == ["of-base"]
    await rig.push({"checks/a.json": check("renamed")})
    await eventually(lambda: checks() == ["renamed"], "it follows the base branch", 15)


async def test_a_namespace_in_git_gives_its_labels_and_cannot_keep_itself(rig):
    await rig.start()
    given = {"mesh": "on", "pod-security.kubernetes.io/enforce-version": "v1.0"}
    marks = {"labels": given, "annotations": {"gitsync/prune": "false"}}
    number, _ = await rig.labelled(namespace("pr-1", **marks))
    rendered, _ = rig.engine.planner.renders.last_render("preview/1")
    labels = {"mesh": "on", "gitsync/pull-request": "1"}
    assert rendered.resources[-1].metadata == {"name": "pr-1", "labels": labels}
    await rig.end(number)
    assert not rig.inside(number)


async def test_it_adopts_nothing_and_leaves_what_it_did_not_make(rig):
    await rig.start()
    rig.world.put("pr-1", {}, kind="Namespace")
    first, head = await rig.labelled(thing("a"))
    await rig.shown(head, "failure", "the namespace pr-1 exists, and this preview did not make it")
    await rig.end(first)
    assert rig.inside(first) == {"pr-1"}

    second, _ = await rig.labelled(thing("a"))
    rig.world.put("pr-2/b", {"by": "hand"})
    head = await rig.push_to(second, thing("b"))
    await rig.shown(head, "failure", "Thing/pr-2/b exists, and a preview adopts nothing")
    assert rig.world.spec("pr-2/b") == {"by": "hand"}

    rig.world.put("pr-2", {}, kind="Namespace")  # Someone has replaced it.
    rig.world.edit("pr-2/a", None)
    await rig.poll()
    assert "pr-2/a" not in rig.world.objects


async def test_it_is_not_removed_with_what_another_stack_has_in_its_namespace(rig):
    await rig.start()
    number, _ = await rig.labelled(thing("a"))
    await rig.push(thing("agent", metadata={"namespace": "pr-1"}, inside="pr-1"))
    await rig.end(number)
    [status] = await rig.commands.status(["preview/1"])
    assert "Thing/pr-1/agent (of the stack prod)" in status.message
    assert {"pr-1", "pr-1/agent"} <= rig.inside(number)


async def test_a_push_that_empties_it_fails_and_does_not_turn_green(rig):
    await rig.start()
    number, _ = await rig.labelled({"deploy/notes.md": "Nothing to apply."})
    head = await rig.push_to(number, {"deploy/web.json": None})
    await rig.shown(head, "failure", "it has no resources")
    assert rig.inside(number) == {"pr-1", "pr-1/web"}


async def test_what_is_protected_outside_does_not_go_with_its_namespace(rig):
    await rig.start()
    number, _ = await rig.labelled(thing("a"))
    rig.world.put("volume", {"inside": "pr-1"}, protected=True)
    await rig.end(number)
    [status] = await rig.commands.status(["preview/1"])
    assert "Thing/volume (protected)" in status.message
    assert "pr-1" in rig.inside(number)


async def test_its_objects_hold_no_deletion_of_another_stack(rig):
    rig.stacks["kinds"] = {"path": "kinds"}
    kinds = thing("definition", "ClusterThing") | thing("b") | thing("c")
    await rig.start({path.replace("deploy", "kinds"): text for path, text in kinds.items()})
    await rig.labelled(thing("a", inside="definition"))
    await rig.push({"kinds/definition.json": None})
    await eventually(lambda: "definition" not in rig.world.objects, "it is deleted", 15)


async def test_one_that_is_left_in_a_former_cluster_holds_no_new_stack(rig):
    prod = rig.stacks.pop("prod")
    await rig.start()
    await rig.labelled(thing("a"))
    rig.world.place, rig.stacks["prod"] = "another cluster", prod
    await rig.follow()
    await eventually(lambda: "shop/web" in rig.world.objects, "prod is applied", 15)
    _, head = await rig.labelled(thing("b"))
    await rig.shown(head, "pending", "is no longer the place")


async def test_broken_and_hanging_previews_delay_no_deletion_and_no_green_status(rig):
    rig.options["limit"] = 20
    rig.stacks["after"] = {"path": "after", "depends_on": ["pr*"]}
    after = {"after/a.json": thing("a")["deploy/a.json"]}
    await rig.start(thing("old") | thing("other") | after)
    _, broken = await rig.labelled({"deploy/broken.yaml": "{"})
    await rig.shown(broken, "failure", "broken.yaml")
    may_go_on, hanging = asyncio.Event(), []

    async def hang(change):
        if change.key.startswith("pr-"):
            hanging.append(change)
            await may_go_on.wait()

    rig.world.before_write = hang
    for _ in range(8):  # As many as a lane has room for.
        rig.open_labelled(thing("extra"))
    await rig.engine.sources.refresh("infra")
    await eventually(lambda: len(hanging) == 8, "the previews hang")
    commit = rig.commit({"deploy/old.json": None, "after/b.json": thing("b")["deploy/b.json"]})
    await rig.engine.sources.refresh("infra")
    await rig.shows(commit, "success", "gitsync/sync")
    assert "shop/old" not in rig.world.objects
    assert set(await rig.sync()) == set(await rig.plan()) == {"prod", "after"}
    assert not rig.posts(broken, "gitsync/sync")
    may_go_on.set()


async def test_it_alerts_only_a_receiver_that_names_it(rig):
    with Inbox() as inbox:
        hooks = {
            name: {"webhook": f"http://{inbox.address}/{name}", "secret": "dummy", "stacks": stacks}
            for name, stacks in (("all", "**"), ("previews", "preview/*"))
        }
        rig.top_level["alerts"] = hooks
        await rig.start()
        await rig.labelled({"deploy/broken.yaml": "{"})
        await inbox.ends_with("preview/1 has failed", "/previews")
        await rig.push({"deploy/broken.yaml": "["})
        assert await inbox.ends_with("prod has failed", "/all") == ["prod has failed"]
        inbox.shutdown()


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"namespace": "shop"}, "needs a namespace of its own"),
        ({"namespace": "$price"}, "needs a namespace of its own"),
        ({"target": "host"}, "only for Kubernetes"),
        ({"target": ["cluster", "host"]}, "only for Kubernetes"),
        ({"path": "apps/*"}, "no wildcard"),
        ({"prune": False}, "prune: this does not go with"),
        ({"stacks_from": "argocd"}, "stacks_from: this does not go with"),
        ({"repository": "local"}, "cannot read the pull requests of local"),
        ({"depends_on": "preview/1"}, "no stack may wait for the previews"),
        ({"pull_requests": {"url": "javascript:1"}}, "not a web address"),
    ],
)
def test_a_definition_that_cannot_work_is_refused_with_its_line(tmp_path, settings, said):
    stack = {"repository": "hub", "target": "cluster", "path": "deploy", "namespace": "pr-$pr"}
    config = {
        "repositories": {
            "hub": {"url": "http://127.0.0.1:9/a/b.git", "token": "x", "forge": {"type": "gitea"}},
            "local": {"url": "here"},
        },
        "targets": {"cluster": {"type": "kubernetes"}, "host": {"type": "files", "root": "host"}},
        "stacks": {"preview": stack | {"pull_requests": {}} | settings},
    }
    with pytest.raises(UsageError, match=rf"gitsync.yaml:\d+: .*{said}"):
        load_config(tmp_path / "gitsync.yaml", json.dumps(config, indent=1).encode())
