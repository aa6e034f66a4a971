"""A commit and a working folder follow the same rules."""

import shutil

import pytest

from gitsync.config.schema import GitRef
from gitsync.model import limits
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.source.folder import folder_snapshot
from tests.support.repository import Repository


@pytest.fixture(params=["commit", "folder"])
def take(request, repo, mirror):
    async def take(files=None, links=None):
        repo.write(files or {})
        for path, target in (links or {}).items():
            (repo.path / path).symlink_to(target)
        if request.param == "folder":
            return folder_snapshot(repo.path)
        repo.commit()
        await mirror.fetch()
        return await mirror.resolve(GitRef())

    return take


async def test_reads_files_and_folders(take):
    big = bytes(range(256)) * 1000
    files = {"a/é x\n": big, "a/empty": "", ".gitattributes": "* export-ignore"}
    snapshot = await take(files | {".gitignore": "*.log", "a/b.log": ""})
    assert snapshot.children("") == [".gitattributes", ".gitignore", "a"]
    assert snapshot.children("a") == ["empty", "é x\n"]
    assert (snapshot.read("a/é x\n"), snapshot.read("./a//empty")) == (big, b"")
    assert snapshot.find("a").is_folder and snapshot.find("a/empty/x") is None
    for path in ("a", "missing"):
        with pytest.raises(GitsyncError, match=f"^{path}: "):
            snapshot.read(path)


async def test_an_id_changes_only_with_what_is_below_it(take, repo):
    def ids(snapshot):
        return [snapshot.find(path).id for path in ("a", "a/x", "b")]

    before = ids(await take({"a/x": "1", "b/x": "1"}))
    (repo.path / "a/x").chmod(0o755)
    snapshot = await take()
    assert snapshot.find("a/x").executable
    assert [x == y for x, y in zip(before, ids(snapshot), strict=True)] == [False, False, True]


async def test_links(take):
    links = {"a/to": "../b/c", "a/up": "to/../x", "gone": "none", "loop": "loop"}
    snapshot = await take({"a/y": "", "b/c/y": "y", "b/x": "x"}, links | {"out": "..", "abs": "/"})
    assert snapshot.find("a/to/y").real_path == "b/c/y"
    assert snapshot.read("a/up") == b"x"
    assert snapshot.find("gone") is None
    for path in ("out/repo/a", "abs", "../repo", "/a", "a/../../repo"):
        with pytest.raises(GitsyncError, match="leaves the repository"):
            snapshot.find(path)
    with pytest.raises(GitsyncError, match="loop"):
        snapshot.find("loop")


async def test_lfs_pointers_and_large_files_are_refused(take, monkeypatch):
    monkeypatch.setattr(limits, "MANIFEST_BYTES", 100_000)
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1\n"
    snapshot = await take({"lfs": pointer, "large": "x" * 100_001, "small": "x"})
    with pytest.raises(GitsyncError, match="lfs: stored with Git LFS"):
        snapshot.read("lfs")
    with pytest.raises(GitsyncError, match="large: larger than the limit"):
        snapshot.read("large")
    assert snapshot.find("") and snapshot.read("small") == b"x"


async def test_a_name_too_long_for_a_checkout_is_refused(repo, mirror):
    repo.commit({"a": "x"})
    blob = repo.git("rev-parse", "HEAD:a")
    repo.git("update-index", "--add", "--cacheinfo", "100644", blob, f"apps/{'n' * 256}/a")
    repo.git("commit", "-m", "A long name")
    await mirror.fetch()
    with pytest.raises(GitsyncError, match="no checkout could"):
        (await mirror.snapshot("HEAD")).children("apps")


def test_a_folder_shows_uncommitted_work(repo):
    repo.commit({"deleted": "", "edited": "1", "tracked.log": ""})
    (repo.path / "deleted").unlink()
    repo.write({"edited": "2", ".gitignore": "*.log"})
    Repository(repo.path / "nested").write({"a": "3"})
    snapshot = folder_snapshot(repo.path)
    assert snapshot.children("") == [".gitignore", "edited", "nested", "tracked.log"]
    assert (snapshot.read("edited"), snapshot.children("nested")) == (b"2", ["a"])
    repo.write({"edited": "later"})
    with pytest.raises(TemporaryError, match="changed while"):
        snapshot.read("edited")


def test_a_folder_that_is_no_repository(repo):
    repo.write({"a": "", "b.log": "", ".gitignore": "*.log"})
    shutil.rmtree(repo.path / ".git")
    assert folder_snapshot(repo.path).children("") == [".gitignore", "a"]
    with pytest.raises(GitsyncError, match="no such folder"):
        folder_snapshot(repo.path / "a")


def test_a_submodule_that_is_not_checked_out_never_seems_empty(repo):
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    (repo.path / "lib").mkdir()
    with pytest.raises(GitsyncError, match="git submodule update"):
        folder_snapshot(repo.path).children("lib")
