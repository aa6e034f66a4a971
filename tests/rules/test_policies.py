"""Policies in the real engine, around a target in memory."""

import json
from dataclasses import replace

import pytest

from gitsync.commands.audit import Audit
from gitsync.commands.caller import Caller
from gitsync.model.provider import Access
from gitsync.rules.policies.policy import Policy
from gitsync.source.folder import folder_snapshot
from tests.rules.documents import policy, preview, proposed
from tests.support.processes import eventually
from tests.support.repository import Repository
from tests.support.rig import thing, things
from tests.support.world import WorldProvider

SMALL = "resource.spec.n < 5"
BROKEN = "resource.spec.size < 5"


@pytest.fixture(autouse=True)
def ruled(rig, monkeypatch):
    rig.configure(policies=["policies"])
    plain = WorldProvider._change

    def with_before(self, item, owned):
        change, live = plain(self, item, owned), self.world.objects.get(item.key)
        return change and replace(change, before=live and {"spec": live["spec"]})

    monkeypatch.setattr(WorldProvider, "_change", with_before)


def rulings(status):
    return {(verdict.ruling.value, verdict.rule) for verdict in status.verdicts}


async def test_a_denial_applies_nothing_and_says_which_rule_why_and_what_clears_it(rig):
    rules = policy(SMALL, message="Keep n under five.")
    status = (await rig.apply(rules | things("a", "x") | things("a", "y", n=7)))["a"]
    assert status.state == "failed" and not rig.world.objects
    assert status.message == (
        "refused: policy small: Thing/y (apps/a/y.yaml:1): Keep n under five. "
        "Change the resource, or the policy at policies/small.yaml:1"
    )
    assert (await preview(rig, Access.OFFLINE)).message == status.message
    assert (await rig.apply(things("a", "y", n=2)))["a"].state == "synced"


async def test_a_hold_waits_for_approval_and_a_warning_for_nothing(rig):
    rules = policy(SMALL, action="hold") | policy("resource.spec.n < 3", "tiny", action="warn")
    status = (await rig.apply(rules | things("a", "x", n=4)))["a"]
    assert status.state == "synced" and rulings(status) == {("warn", "policy/tiny")}
    status = (await rig.apply(things("a", "x", n=7)))["a"]
    assert status.state == "held" and rig.world.spec("x") == {"n": 4}
    assert (await rig.approve(status)).state == "synced" and rig.world.spec("x") == {"n": 7}


async def test_live_change_and_stack_are_seen_by_a_plan_and_skipped_offline(rig):
    rig.configure(vars={"step": 2})
    rules = policy("live == null || resource.spec.n - live.spec.n <= stack.vars.step", "steps")
    rules |= policy("change.action != 'delete'", "keep", match={"names": ["x"]})
    assert (await rig.apply(rules | things("a", "x", "y", "z", "w")))["a"].state == "synced"
    assert rulings((await rig.apply(things("a", "y", n=4)))["a"]) == {("deny", "policy/steps")}
    assert not (await preview(rig, Access.OFFLINE)).verdicts
    status = (await rig.apply({"apps/a/x.yaml": None, "apps/a/y.yaml": None}))["a"]
    assert rulings(status) == {("deny", "policy/keep")} and "x" in rig.world.objects
    assert (await rig.apply(things("a", "x")))["a"].state == "synced"
    assert "y" not in rig.world.objects


@pytest.mark.parametrize(
    ("spec", "denied"),
    [
        ({"match": {"kinds": ["thing.WORLD"]}}, True),
        ({"match": {"kinds": ["Thing.other"]}}, False),
        ({"match": {"labels": {"tier": "w*"}}}, True),
        ({"match": {"labels": {"tier": "db"}}}, False),
        ({"match": {"namespaces": "prod"}}, False),
        ({"match": {"actions": ["create"]}}, True),
        ({"match": {"actions": ["update"]}}, False),
        ({"when": "stack.name == 'apps/b'"}, False),
    ],
)
async def test_a_policy_judges_only_what_it_matches(rig, spec, denied):
    body = json.loads(thing("x"))
    body["metadata"]["labels"] = {"tier": "web"}
    rig.repo.commit(policy("false", **spec) | {"apps/a/x.yaml": json.dumps(body)})
    assert bool((await preview(rig)).verdicts) == denied


async def test_what_is_live_already_is_repaired_and_blocks_only_its_own_change(rig):
    rig.repo.commit(policy("true") | things("a", "x", "y", "z", n=7))
    await rig.follow()
    writes = len(rig.world.writes)
    await rig.push(policy(SMALL))
    assert rulings(rig.status("a")) == {("warn", "policy/small")}
    assert len(rig.world.writes) == writes and rig.status("a").state == "synced"
    await rig.push(things("a", "y", n=2) | {"apps/a/z.yaml": None})
    assert rig.world.spec("y") == {"n": 2} and "z" not in rig.world.objects
    await rig.push(things("a", "x", n=8))
    assert rig.status("a").state == "failed"
    rig.world.edit("x", {"n": 0})
    await eventually(lambda: rig.world.spec("x") == {"n": 7}, "the revision in force is repaired")
    await rig.push(policy("resource.spec.n < 9"))
    assert rig.world.spec("x") == {"n": 8} and not rig.status("a").verdicts


async def test_a_broken_policy_denies_stops_no_repair_and_lets_its_mending_in(rig):
    rig.repo.commit(policy(SMALL) | things("a", "x"))
    await rig.follow()
    await rig.push(policy("resource.spec.n <"))
    assert rig.status("a").state == "failed" and "small.yaml:1" in rig.status("a").message
    rig.world.edit("x", {"n": 3})
    await eventually(lambda: rig.world.spec("x") == {"n": 1}, "repaired")
    assert (await proposed(rig, things("a", "y"))).state == "failed"
    assert (await proposed(rig, policy(SMALL) | things("a", "y"))).state == "pending"

    await rig.push(policy(BROKEN, action="warn") | things("a", "y"))
    assert "cannot be evaluated: there is no field `size`" in rig.status("a").message
    assert "y" not in rig.world.objects
    assert (await proposed(rig, policy(SMALL))).state == "pending"
    await rig.push(policy(SMALL))
    assert rig.status("a").state == "synced" and "y" in rig.world.objects


async def test_a_branch_is_judged_by_the_base_and_a_folder_by_itself(rig):
    await rig.apply(policy(SMALL) | things("a", "x"))
    for loosened in (policy("true"), {"policies/small.yaml": None, "policies/.keep": ""}):
        status = await proposed(rig, loosened | things("a", "x", n=7))
        assert ("deny", "policy/small") in rulings(status)
    # Nor does making the base's policy fail open the way.
    status = await proposed(rig, policy("true") | {"apps/a/x.yaml": thing("x", {"m": 1})})
    assert status.state == "failed"
    status = await proposed(rig, policy("resource.spec.n < 2", "tiny") | things("a", "x", n=3))
    assert status.state == "pending" and "once this change is merged" in status.notes[0]
    assert "policies/new.yaml:1" in (await proposed(rig, policy("1 +", "new"))).message
    rig.repo.write(policy("true") | things("a", "x", n=7))
    assert (await preview(rig, snapshot=folder_snapshot(rig.repo.path))).state == "pending"


async def test_a_proposed_policy_learns_nothing_of_a_secret_or_of_what_is_live(rig):
    secret = json.loads(thing("s", kind="Secret")) | {"stringData": {"pin": "1234"}}
    await rig.apply(policy("true") | {"apps/a/s.yaml": json.dumps(secret)})
    guesses = (
        "resource.stringData.pin.startsWith('{}')",
        "resource['string' + 'Data']['p' + 'in'].startsWith('{}')",
        "live.spec.n == {}",
    )
    for guess in guesses:
        right, wrong = [await proposed(rig, policy(guess.format(n), "spy")) for n in (1, 9)]
        assert rulings(right) == rulings(wrong)


async def test_a_live_value_is_judged_once_known_and_again_when_it_moves(rig):
    rig.stacks["base"] = {"path": "base", "target": "other"}
    rig.stacks["base"]["outputs"] = {"n": '${gitsync: resources["Thing/b"].spec.n}'}
    reader = {"apps/a/x.yaml": thing("x", {"n": "${gitsync: outputs.base.n}"})}
    rig.repo.commit(policy(SMALL) | reader | {"base/b.yaml": thing("b", group="other")})
    assert not (await preview(rig, Access.OFFLINE)).verdicts
    await rig.follow()
    await rig.until("a", state="synced")
    await rig.push({"base/b.yaml": thing("b", {"n": 7}, group="other")})
    await rig.until("a", state="failed")
    await rig.settle()
    assert rig.world.spec("x") == {"n": 1}


async def test_a_hook_for_failure_is_judged_though_no_plan_runs_it(rig):
    hook = thing("h", {"n": 7}, {"gitsync/hook": "failed"}, kind="Job")
    status = (await rig.apply(policy(SMALL) | things("a", "x") | {"apps/a/h.yaml": hook}))["a"]
    assert status.state == "failed" and "Job/h" in status.message


async def test_a_tenant_is_judged_by_its_parents_repository(rig, tmp_path):
    theirs = Repository(tmp_path / "theirs")
    theirs.commit(policy("true") | {"app/x.yaml": thing("x", {"n": 7})})
    rig.repositories = {"theirs": {"url": str(theirs.path), "poll": "1h"}}
    rig.configure(repository="infra", grants={"repositories": ["theirs"], "namespaces": ["*"]})
    spec = {"repository": "theirs", "path": "app"}
    child = thing("t", spec, kind="Stack", group="gitsync")
    rig.repo.commit(policy(SMALL) | {"apps/a/t.yaml": child})
    await rig.follow()
    assert "policy small" in (await rig.until("a/t", state="failed")).message
    rig.repo.commit(policy("true"))
    await rig.engine.sources.refresh("infra")
    await rig.until("a/t", state="synced")


async def test_a_rollback_passes_to_what_was_healthy_and_is_no_way_round_a_denial(rig):
    await rig.apply(policy("true") | things("a", "x", n=7))
    denied = rig.repo.commit(policy(SMALL) | things("a", "x", n=9))
    await rig.apply(things("a", "x", n=2))
    await rig.commands.rollback("apps/a", None, "test")
    assert rig.world.spec("x") == {"n": 7}
    await rig.commands.rollback("apps/a", denied, "test")
    assert rig.world.spec("x") == {"n": 7} and ("hold", "policy/small") in rulings(rig.status("a"))


async def test_only_what_changed_is_evaluated_again(rig, monkeypatch):
    evaluated, question = [], Policy.question
    monkeypatch.setattr(Policy, "question", lambda *args: evaluated.append(1) or question(*args))
    await rig.apply(policy(SMALL) | things("a", "x", "y", "z"))
    assert len(evaluated) == 3
    await rig.apply(things("a", "x", n=2))
    assert len(evaluated) == 4
    assert (await rig.apply(policy("resource.spec.n < 2")))["a"].verdicts
    assert len(evaluated) == 7


async def test_an_audit_judges_what_is_live_and_not_what_git_says(rig):
    rig.configure(drift="report")
    await rig.apply(policy(SMALL) | policy("change.action != ''", "c") | things("a", "x", "y"))
    rig.world.edit("y", {"n": 7})
    [found] = await Audit(rig.engine, Caller("tester")).of_stacks([])
    assert (found.policies, found.resources) == (1, 2)
    assert [(violation.policy, violation.resource) for violation in found.violations] == [
        ("small", "Thing/y")
    ]
    assert not await Audit(rig.engine, Caller("other", lambda _: False)).of_stacks([])


HEAD = "\ufeffapiVersion: gitsync/v1\r\nkind: Policy\r\nmetadata: {name: p}\r\nspec:\r\n"


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (
            {"policies/P.YML": HEAD + "  action: Warn\r\n  require: res.a"},
            "P.YML:6: Policy/p: spec.require: not valid CEL",
        ),
        (
            {"policies/p.yaml": HEAD + "  requires: a"},
            ":5: Policy/p: spec.requires: unknown key. Did",
        ),
        ({"policies/p.yaml": HEAD + "  require: '1 + 1'"}, "must be true or false, and gives int"),
        ({"policies/p.yaml": HEAD + "  require: '{1.5: 1}'"}, "must be true or false"),
        ({"policies/p.yaml": HEAD.replace("Policy", "Polcy")}, "p.yaml:1: Polcy/p is not a Policy"),
        (policy(SMALL) | {"policies/t.yaml": policy("true")["policies/small.yaml"]}, "twice"),
        ({}, "policies: the repository has no such folder"),
        (policy(SMALL) | {"apps/a/p.yaml": HEAD}, "apps/a/p.yaml:1: Policy/p: it is in no folder"),
    ],
)
async def test_a_fault_is_told_with_its_file_and_line(rig, files, said):
    rig.repo.commit(files | things("a", "x"))
    status = await preview(rig, Access.OFFLINE)
    assert status.state == "failed" and said in status.message
