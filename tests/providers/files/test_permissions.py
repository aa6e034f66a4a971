"""What a file that was there first keeps."""

import os
import shutil
import struct

import pytest

from gitsync.provider import MASK, GitsyncError
from tests.support.files_target import declare, file

ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
# user::rw-, user:1234:r--, group::---, mask::r--, other::---
ENTRIES = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
ONE_READER = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in ENTRIES)
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")


def mode(path):
    return path.stat().st_mode & 0o7777


def set_attribute(path, name, value):
    try:
        os.setxattr(path, name, value)
    except OSError:
        pytest.skip(f"this file system takes no {name}")


async def test_an_adopted_file_is_opened_wider_only_when_git_says_so(host):
    host.put("db.conf", "text\n", 0o600)
    path = host.root / "db.conf"
    await host.sync(file("db.conf"))
    await host.sync(file("db.conf", "a later commit"))
    assert mode(path) == 0o600
    for tamper in (lambda: path.chmod(0o666), path.unlink):
        tamper()
        await host.sync(file("db.conf"))
        assert mode(path) == 0o600
    assert await host.sync(file("db.conf")) == {}
    await host.sync()
    await host.sync(file("db.conf"))  # A revert of its deletion.
    assert mode(path) == 0o600
    await host.sync(file("db.conf", mode="0644"))
    assert mode(path) == 0o644


@pytest.mark.parametrize(("was", "now"), [(0o700, 0o700), (0o744, 0o744), (0o777, 0o755)])
async def test_an_adopted_folder_is_not_opened_wider(host, was, now):
    (host.root / "d").mkdir(parents=True)
    (host.root / "d").chmod(was)
    await host.sync(declare("Directory", "d"), file("d/new"))
    assert (mode(host.root / "d"), mode(host.root / "d/new")) == (now, 0o644)


async def test_a_rewrite_and_its_undoing_keep_extended_attributes(target_with):
    host = target_with(commands=[{"validate": ["grep", "-qv", "bad", "a"]}])
    host.put("a", "old")
    path, kept = host.root / "a", {ACL: ONE_READER, "user.label": b"\xff\0"}
    for name, value in kept.items():
        set_attribute(path, name, value)
    await host.sync(file("a"))
    with pytest.raises(GitsyncError, match="validation failed"):
        await host.sync(file("a", "bad"))
    assert ({name: os.getxattr(path, name) for name in kept}, mode(path)) == (kept, 0o640)
    path.unlink()
    await host.sync(file("a"))
    assert os.getxattr(path, ACL) == ONE_READER


async def test_a_rewrite_does_not_gain_the_folders_default_acl(host):
    host.put("a", "old", 0o640)
    set_attribute(host.root, DEFAULT_ACL, ONE_READER)
    await host.sync(file("a"))
    assert ACL not in os.listxattr(host.root / "a")


@as_root
async def test_an_owner_is_kept_or_the_write_is_refused(host, monkeypatch):
    host.put("a", "old", 0o640)
    os.chown(host.root / "a", 1234, 2345)
    await host.sync(file("a"))
    (host.root / "a").unlink()
    await host.sync(file("a"))
    assert ((host.root / "a").stat().st_uid, (host.root / "a").stat().st_gid) == (1234, 2345)
    monkeypatch.setattr(os, "geteuid", lambda: 999)
    with pytest.raises(GitsyncError, match="only root could keep that"):
        await host.plan(file("a", "new"))


@pytest.mark.parametrize(
    ("was", "content", "is_held", "is_hidden"),
    [(0o600, "other", True, True), (0o640, "other", False, True), (0o644, "other", False, False)],
)
async def test_an_adoption_protects_what_others_may_not_read(
    host, was, content, is_held, is_hidden
):
    host.put("a", content, was)
    [change] = (await host.plan(file("a"))).changes
    assert (bool(change.hold), change.fields[0].before == MASK) == (is_held, is_hidden)


async def test_deleting_a_file_is_held_only_if_it_was_edited(host):
    await host.sync(file("edited"), file("untouched"))
    host.put("edited", "by hand")
    held = {change.key: change.holds_data for change in (await host.plan()).changes}
    assert held == {"edited": True, "untouched": False}


def test_a_verbatim_folder_is_copied_as_it_is_and_opens_nothing(project, repo):
    files = {
        "a": '${gitsync: x} ${gitsync: outputs["s"].y ${gitsync:',
        "${gitsync: n}": "${gitsync:",
    }
    for name in ("a", "run"):
        (project.host / name).write_text(files["a"])
        (project.host / name).chmod(0o600)
    repo.write({f"apps/a/{name}": text for name, text in (files | {"run": files["a"]}).items()})
    (repo.path / "apps/a/run").chmod(0o755)
    repo.commit()
    project.configure(stacks={"a": {"path": "apps/a", "render": "verbatim"}})
    project.run("sync")
    assert {name: (project.host / name).read_text() for name in files} == files
    assert [mode(project.host / name) for name in (*files, "run")] == [0o600, 0o644, 0o700]


async def test_a_private_folder_that_is_made_again_stays_private(host):
    host.put("private/inner/db.conf", "text\n", 0o644)
    folder, files = host.root / "private", [file("private/inner/db.conf"), file("new/a")]
    folder.chmod(0o700)
    (folder / "inner").chmod(0o750)
    await host.sync(*files)
    for _ in range(2):
        shutil.rmtree(folder)
        await host.sync(*files)
        assert [mode(folder), mode(folder / "inner"), mode(host.root / "new")] == [
            0o700,
            0o750,
            0o755,
        ]
