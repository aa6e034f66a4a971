"""The same flow on the forges that are here only as stand-ins, beside a real git repository."""

import pytest

from tests.forges.fakes.azure import FakeAzure
from tests.forges.fakes.base import Reply
from tests.forges.fakes.bitbucket import FakeBitbucket
from tests.forges.fakes.github import FakeGitHub
from tests.forges.fakes.gitlab import FakeGitLab
from tests.review.rig import files
from tests.support.processes import until

SUCCESS = {"success", "SUCCESSFUL", "succeeded"}


@pytest.mark.parametrize(
    "kind", [FakeAzure, FakeBitbucket, FakeGitHub, FakeGitLab], ids=lambda kind: kind.type
)
def test_a_reviewed_merge_turns_green_through_a_rate_limit_and_a_lost_reply(kind, project):
    repo = project.repo

    def is_green(commit):
        posted = [status for status in forge.posted if status["commit"] == commit]
        return any(status.get("state", status.get("status")) in SUCCESS for status in posted)

    with kind() as forge:
        first = forge.commit("main", repo.commit(files(a="one")))
        remote = forge.settings() | {"url": str(repo.path), "poll": "300ms"}
        project.configure(repositories={"infra": remote})
        forge.scripted.append(Reply(429, {"message": "Slow down"}, {"retry-after": "1"}))
        project.run("sync")
        assert is_green(first)

        project.settings["stacks"]["apps"]["approval"] = "reviewed"
        project.configure()
        repo.git("checkout", "-qb", "change")
        head = forge.commit("change", repo.commit(files(a="two")))
        repo.git("checkout", "-q", "main")
        forge.lose_next_write = True
        number = forge.propose("change", forge.writer)
        project.start()
        until(lambda: is_green(head), "the plan passes", 20)

        repo.git("merge", "-q", "--squash", "change")
        # With the same message, and within the same second, it would be the same commit.
        merged = forge.merge(number, "squash", repo.commit(message="Squashed"))
        until(lambda: is_green(merged), "the merge is green", 20)
        [ours] = [note for note in forge.pulls[number].notes if note.author == forge.bot]
        assert "+     two" in ours.body
        assert (project.host / "a").read_text() == "two\n"
