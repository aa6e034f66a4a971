"""Windows, required statuses, waves, signatures, and breaking glass."""

import re
import subprocess
import time
from datetime import UTC, datetime

import pytest

from gitsync.commands.previews import SourceOverride
from gitsync.config.load import load_config
from gitsync.model.errors import UsageError
from gitsync.model.provider import Access
from gitsync.review.comment import CommentLayout, write_comment
from gitsync.review.report import report_of
from tests.support.processes import need
from tests.support.releases import (
    MONDAY_NOON,
    NIGHTS,
    Statuses,
    ssh_signer,
)
from tests.support.rig import acts, things


async def test_a_commit_waits_for_its_window_while_drift_is_repaired(rig, clock):
    await rig.apply(things("a", "x", "y"))
    rig.configure(windows=[NIGHTS])
    await rig.open()
    rig.world.edit("y", {"n": 9})
    status = (await rig.apply(things("a", "x", n=2)))["a"]
    assert status.state == "pending" and "until Mon 2027-03-01 22:00 CET" in status.message
    assert status.verdicts[0].until == datetime(2027, 3, 1, 21, tzinfo=UTC)
    assert "--break-glass" in (await rig.plan())["a"].message
    assert (rig.world.spec("x"), rig.world.spec("y")) == ({"n": 1}, {"n": 1})
    clock.shift(9 * 3600)
    assert (await rig.sync())["a"].state == "synced" and rig.world.spec("x") == {"n": 2}


async def test_the_agent_wakes_by_itself_when_the_window_opens(rig, clock):
    rig.configure(windows=[NIGHTS])
    rig.repo.commit(things("a", "x"))
    clock.shift(9 * 3600 - 1.5)
    await rig.follow()
    await rig.until("a", state="synced")
    assert time.time() >= MONDAY_NOON.timestamp() + 9 * 3600


async def test_an_approval_opens_no_gate_and_is_kept_until_it_opens(rig, clock):
    rig.configure(windows=[NIGHTS], approval="manual")
    held = (await rig.apply(things("a", "x")))["a"]
    assert held.state == "held" and "it also waits" in held.message
    assert (await rig.approve(held)).state == "pending" and not rig.world.objects
    await rig.open()
    clock.shift(9 * 3600)
    assert (await rig.sync())["a"].state == "synced"


async def test_breaking_glass_covers_one_commit_and_is_on_record(rig, clock):
    rig.configure(windows=[{"kind": "deny", "cron": "0 0 1 3 *", "duration": "7d"}])
    assert "a freeze" in (await rig.apply(things("a", "x")))["a"].message
    with pytest.raises(UsageError, match="name the stacks"):
        await rig.commands.sync([], wait=False, take_over=False, break_glass="outage")
    [done] = await rig.commands.sync(["apps/a"], wait=False, take_over=False, break_glass="outage")
    assert done.state == "synced"
    [record] = [run for run in await rig.runs() if run.trigger == "override"]
    assert record.actor == "tester" and "outage" in record.message
    assert (await rig.apply(things("a", "x", n=2)))["a"].state == "pending"


async def test_breaking_glass_does_not_approve_a_deletion(rig, clock):
    await rig.apply(things("a", "x", "y", "z"))
    rig.configure(windows=[NIGHTS])
    await rig.open()
    rig.repo.commit({"apps/a/x.yaml": None, "apps/a/y.yaml": None})
    [held] = await rig.commands.sync(["apps/a"], wait=False, take_over=False, break_glass="now")
    assert held.state == "held" and len(rig.world.objects) == 3
    assert (await rig.approve(held)).state == "synced" and list(rig.world.objects) == ["z"]


async def test_required_statuses(rig):
    rig.configure(require_statuses=["ci/test"])
    commit = rig.repo.commit(things("a", "x"))
    await rig.follow()
    assert "has no forge" in rig.status("a").message
    forge = rig.engine.forge_statuses.forges["infra"] = Statuses()
    for said, state in (("failure", "failed"), ("pending", "pending"), ("success", "synced")):
        assert not rig.world.objects
        forge.said[commit] = {"ci/test": said, "other": "failure"}
        await rig.engine.sources.refresh("infra")
        await rig.until("a", state=state)


async def test_waves_stop_at_the_first_failure(rig):
    rig.configure(waves=["apps/canary", ["apps/eu-*"]])
    names = ("canary", "eu-1", "eu-2", "us")
    fleet = lambda n: {k: v for thing in names for k, v in things(thing, thing, n=n).items()}  # noqa: E731
    await rig.apply(fleet(1))
    order = [name for _, name in rig.world.writes]
    assert (order[0], order[3]) == ("canary", "us")
    rig.world.health["eu-2"] = "degraded"
    after = await rig.apply(fleet(2))
    assert "stopped at apps/eu-2" in after["us"].message and rig.world.spec("us") == {"n": 1}
    assert acts(after["us"]) == [("update", "us")]


@pytest.fixture
def gpg_signer(tmp_path_factory, monkeypatch):
    need("gpg", "gpgconf")
    monkeypatch.setenv("GNUPGHOME", str(tmp_path_factory.mktemp("g")))

    def make(folder, name):
        gpg = ["gpg", "--batch", "--passphrase", ""]
        made = subprocess.run([*gpg, "--quick-gen-key", name, "ed25519"], capture_output=True)
        assert made.returncode == 0, made.stderr
        subprocess.run([*gpg, "--armor", "-o", folder / name, "--export", name], check=True)
        return ("-c", f"user.signingKey={name}"), folder / name

    yield make
    subprocess.run(["gpgconf", "--kill", "all"], check=True)


@pytest.mark.parametrize("scheme", ["ssh", "gpg"])
async def test_only_commits_that_an_allowed_key_signed_are_applied(rig, request, scheme):
    need("ssh-keygen")
    signer = ssh_signer if scheme == "ssh" else request.getfixturevalue("gpg_signer")
    (allowed, public), (stranger, _) = signer(rig.folder, "allowed"), signer(rig.folder, "stranger")
    rig.configure(signed_by={scheme: str(public)})
    assert "is not signed. Push" in (await rig.apply(things("a", "x")))["a"].message
    rig.repo.git(*stranger, "commit", "-S", "--amend", "--no-edit")
    refused = (await rig.sync())["a"]
    assert refused.state == "failed" and "not signed by a valid key" in refused.message
    assert not rig.world.objects
    rig.repo.git(*allowed, "commit", "-S", "--amend", "--no-edit")
    assert (await rig.sync())["a"].state == "synced"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("windows: [{kind: deny, cron: '61 * * * *', duration: 1h}]", "not a cron line"),
        ("windows: [{kind: deny, cron: '0 0 * *', duration: 1h}]", "five fields"),
        ("windows: [{kind: deny, cron: '0 0 * * *', duration: 1h, time_zone: Mars}]", "time zone"),
        ("promote: {soak: 1h}", "give either `from`"),
        ("promote: {form: staging}", "Did you mean 'from'"),
        ("signed_by: {ssh: absent.pub}", "there is no file"),
    ],
)
def test_an_invalid_gate_is_an_error_at_load(tmp_path, line, cause):
    config = tmp_path / "gitsync.yaml"
    head = "repositories: {r: {url: .}}\ntargets: {t: {type: files, root: t}}\nstacks:\n"
    config.write_text(f"{head}  a:\n    path: a\n    {line}\n")
    with pytest.raises(UsageError, match=f"gitsync.yaml:6: .*{cause}"):
        load_config(config)


async def test_a_comment_does_not_promise_what_a_gate_or_a_pause_will_stop(rig, clock):
    await rig.apply(things("a", "x") | things("b", "y") | things("c", "z"))
    rig.configure(exclude=["apps/a"])
    rig.stacks["apps/a"] = {"path": "apps/a", "target": "world", "windows": [NIGHTS]}
    await rig.open()
    await rig.commands.pause(["apps/b"], "wait", None)
    rig.repo.git("checkout", "-qb", "change")
    rig.repo.commit(things("a", "x", n=2) | things("b", "y", n=2) | things("c", "z", n=2))
    rig.repo.git("checkout", "-q", "main")

    async def comment(ref):
        previews = await rig.commands.preview((), Access.PREVIEW, SourceOverride(ref))
        return write_comment(
            report_of(previews, rig.agent.facade, is_merged=not ref), CommentLayout("gitsync")
        )

    text = await comment("change")
    assert re.findall(r"\| (waits|applies) \|", text) == ["waits", "waits", "applies"]
    assert "after the merge it must pass: windows" in text
    rig.repo.git("merge", "-q", "change")
    assert "outside the release window" in await comment(None)
