"""What every Forge promises: against a real Gitea, and against stand-ins for the others."""

from dataclasses import replace

import pytest

from gitsync.model import secrets
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.forge import Status, StatusSubject, User
from tests.forges.fakes.azure import FakeAzure
from tests.forges.fakes.bitbucket import FakeBitbucket
from tests.forges.fakes.github import FakeGitHub
from tests.forges.fakes.gitlab import FakeGitLab
from tests.support.processes import eventually

FAKES = {fake.type: fake for fake in (FakeGitHub, FakeGitLab, FakeBitbucket, FakeAzure)}
LINK = "https://gitsync.example.com/stacks/web"


class RealGitea:
    """The stand-ins' helpers, on a repository where our token has plain write access."""

    type = "gitea"

    def __init__(self, gitea, people):
        self.__dict__.update(people)
        self.repository = gitea.repository(self.owner, private=False)
        self.repository.add_collaborator(self.bot)
        self.merge = self.repository.merge
        self._branches = {"main"}

    def settings(self, **forge):
        return self.repository.settings(self.bot) | {"forge": {"type": "gitea", **forge}}

    def commit(self, branch="main"):
        start = None if branch in self._branches else "main"
        self._branches.add(branch)
        name = self.repository.gitea.unique("file")
        return self.repository.commit({name: name}, branch, start=start)

    def propose(self, branch, by, *, fork=False):
        if by is self.writer:
            self.repository.add_collaborator(by)
        if fork:
            self.repository.fork(by)
        return self.repository.open_pull_request(f"{by.name}:{branch}" if fork else branch, by=by)

    def say(self, number, body, by):
        self.repository.comment(number, body, by)

    def delete(self, comment_id):
        self.repository.api("DELETE", f"/issues/comments/{comment_id}")

    def status_count(self, commit):
        path = f"/repos/{self.repository.name}/statuses/{commit}"
        return int(self.repository.gitea.request("GET", path).headers["x-total-count"])


@pytest.fixture(params=["gitea", *FAKES])
def world(request):
    if request.param == "gitea":
        yield RealGitea(*map(request.getfixturevalue, ("gitea", "gitea_people")))
    else:
        with FAKES[request.param]() as fake:
            yield fake


@pytest.fixture
def forge(world, connect):
    return connect(world.settings())


@pytest.fixture
def number(world):
    world.commit("change")
    return world.propose("change", world.writer)


async def test_each_status_is_shown_and_is_posted_once_even_across_a_restart(world, forge, connect):
    subject = StatusSubject(world.commit(), "main")
    assert await forge.statuses(subject) == {}
    steps = ["pending", "pending", "pending", "pending", "failure", "pending", "success", "failure"]
    for step, state in enumerate(steps):
        status = Status("gitsync/sync", state, f"Step {step}", LINK)
        await forge.post_status(subject, status)
        assert await forge.statuses(subject) == {"gitsync/sync": status}
    count = world.status_count(subject.commit)
    await connect(world.settings()).post_status(subject, status)
    assert world.status_count(subject.commit) == count


async def test_awkward_statuses_are_made_to_fit_and_stay_apart(world, forge):
    subject = StatusSubject(world.commit(), "main")
    secrets.remember("hunter2-hunter2")
    text = "Failed 🚀\n\x00\ud800 with hunter2-hunter2 " + "é" * 2000
    stacks = [f"gitsync/sync/{'long-' * 12}{n}" for n in range(4)] + ["gitsync/" + "x" * 300]
    for context in stacks * 2:
        await forge.post_status(subject, Status(context, "failure", text, LINK + "x" * 3000))
    shown = await forge.statuses(subject)
    assert len(shown) == world.status_count(subject.commit) == 5
    assert shown[stacks[0]].description.startswith("Failed \ufffd with (secret) é")
    assert shown[stacks[0]].description.endswith("é…")


async def test_labels_are_added_once_and_outlast_an_edit(forge, number):
    assert (await forge.pull_request(number)).labels == ()
    await forge.add_labels(number, ["preview"])
    await forge.add_labels(number, ["Preview", "needs review"])
    await forge.edit_pull_request(number, "Another title", "And another text")
    [listed] = await forge.pull_requests()
    for pull in (listed, await forge.pull_request(number)):
        assert sorted(pull.labels) == ["needs review", "preview"]
        assert pull.has_label("PREVIEW")
        assert not pull.has_label("review")


async def test_a_plan_status_vouches_only_for_its_own_head(world, forge, number):
    first = StatusSubject((await forge.pull_request(number)).head, pull_request=number)
    second = replace(first, commit=world.commit("change"))
    status = Status("gitsync/plan", "success", "1 to update", LINK)
    await forge.post_status(first, status)
    assert await forge.statuses(first) == {"gitsync/plan": status}
    assert await forge.statuses(second) == {}


@pytest.mark.parametrize("world", FAKES, indirect=True)
async def test_posting_a_status_repeats_no_request(world, forge, number):
    subject = StatusSubject((await forge.pull_request(number)).head, pull_request=number)
    world.requests.clear()
    await forge.post_status(subject, Status("gitsync/plan", "success", "1 to update", LINK))
    sent = [(request.method, request.path, str(request.query)) for request in world.requests]
    assert len(set(sent)) == len(sent) > 1


async def test_all_open_pull_requests_are_listed_with_full_heads(world, forge):
    heads = {f"env/change-{n}": world.commit(f"env/change-{n}") for n in range(5)}
    numbers = [world.propose(branch, world.writer) for branch in list(heads)[:4]]
    numbers.append(world.propose("env/change-4", world.outsider, fork=True))
    await forge.close_pull_request(numbers[0])
    pulls = await forge.pull_requests()
    assert [pull.number for pull in pulls] == numbers[1:]
    assert [(pull.head_branch, pull.head) for pull in pulls] == list(heads.items())[1:]
    assert [pull.from_fork for pull in pulls] == [False, False, False, True]
    assert [pull.author.name for pull in pulls[2:]] == [world.writer.name, world.outsider.name]
    shared = {(p.state, p.base_branch, p.title, p.merge_commit) for p in pulls}
    assert shared == {("open", "main", "A change", None)}
    fork = pulls[-1]
    assert fork.head_url or not fork.head_ref.startswith("refs/heads/")


@pytest.mark.parametrize("style", ["merge", "squash", "rebase"])
async def test_a_commit_leads_to_the_pull_request_that_was_merged(world, forge, number, style):
    pushed = world.commit()
    head = (await forge.pull_request(number)).head
    assert await forge.merged_pull_request(head, "main") is None
    landed = world.merge(number, style)
    pull = await eventually(lambda: forge.merged_pull_request(landed, "main"), "it is recorded")
    assert (pull.number, pull.state, pull.merge_commit) == (number, "merged", landed)
    assert pull.head == head
    assert await forge.merged_pull_request(landed, "production") is None
    assert await forge.merged_pull_request(pushed, "main") is None
    await forge.close_pull_request(number)
    assert (await forge.pull_request(number)).state == "merged"


async def test_our_own_pull_request_is_opened_once_then_edited_and_closed(world, forge):
    head = world.commit("gitsync/drift")
    lookalike = world.propose("gitsync/drift", world.outsider, fork=True)
    pull = await forge.open_pull_request("gitsync/drift", "main", "Drift", "🚀" * 600_000)
    assert (pull.head, pull.author, pull.from_fork) == (head, await forge.whoami(), False)
    assert pull.number != lookalike
    assert (
        await forge.open_pull_request("gitsync/drift", "main", "Again", "")
    ).number == pull.number
    await forge.edit_pull_request(pull.number, "More\ndrift", "Two fields")
    assert (await forge.pull_request(pull.number)).title == "More drift"
    for _ in range(2):
        await forge.close_pull_request(pull.number)
    closed = await forge.pull_request(pull.number)
    assert (closed.state, closed.merge_commit) == ("closed", None)
    await forge.close_pull_request(lookalike)
    [listed] = await forge.closed_pull_requests("gitsync/drift", "main")
    assert (listed.number, listed.title) == (pull.number, "More drift")
    assert await forge.closed_pull_requests("gitsync/other", "main") == []


async def test_comments_are_listed_in_order_edited_in_place_and_can_vanish(world, forge, number):
    before = (await forge.pull_request(number)).activity
    ours = await forge.add_comment(number, "Plan: 1 to update")
    for n in range(4):
        world.say(number, f"Remark {n}", world.writer)
    comments = await forge.comments(number)
    assert comments[0] == ours
    assert (ours.author, ours.edited) == (await forge.whoami(), False)
    assert [comment.body for comment in comments[1:]] == [f"Remark {n}" for n in range(4)]
    assert {(c.author.name, c.edited) for c in comments[1:]} == {(world.writer.name, False)}
    assert before is None or (await forge.pull_request(number)).activity != before

    attempts = iter(range(10_000))

    async def shown_as_edited():  # Gitea keeps time in whole seconds.
        await forge.edit_comment(number, ours.id, f"Plan: 2 to update ({next(attempts)})")
        return (await forge.comments(number))[0].edited

    await eventually(shown_as_edited, "the edit shows")
    assert (await forge.comments(number))[0].body.startswith("Plan: 2 to update")
    world.delete(ours.id)
    assert await forge.edit_comment(number, ours.id, "Plan: 3 to update") is None
    assert len(await forge.comments(number)) == 4


async def test_a_comment_is_masked_and_is_cut_only_past_the_limit(forge, number):
    longest = "x" * forge.comment_limit
    assert (await forge.add_comment(number, longest)).body == longest
    secrets.remember("hunter2-hunter2")
    comment = await forge.add_comment(number, longest[10:] + "hunter2-hunter2" + longest)
    assert comment.body == longest[10:] + "(secret)x…"


async def test_only_writers_may_write(world, forge, number, connect):
    if world.type == "gitea":
        world.repository.add_collaborator(world.reader, "read")
    for person in (world.writer, world.reader, world.outsider):
        world.say(number, "/gitsync approve", person)
    writer, reader, outsider = (comment.author for comment in await forge.comments(number))
    assert await forge.may_write(writer)
    for other in (reader, outsider, User("", writer.name)):
        assert await forge.may_write(other) is False
    assert await connect(world.settings(writers=[outsider.id])).may_write(outsider)


async def test_refusals_name_the_remedy_and_never_the_token(world, forge, connect):
    with pytest.raises(GitsyncError, match=r"401.*renew") as refused:
        await connect(world.settings() | {"token": "dummy-wrong-token"}).pull_requests()
    assert not isinstance(refused.value, TemporaryError)
    assert "dummy-wrong-token" not in repr(refused.value)
    with pytest.raises(GitsyncError, match=r"404.*forge\.repo"):
        await forge.pull_request(999)


async def test_git_gets_the_same_token(world, forge):
    credentials = await forge.git_credentials()
    assert credentials.token == world.settings()["token"]
    assert credentials.token not in repr(credentials)
    usernames = {"github": "x-access-token", "gitlab": "oauth2", "bitbucket": "x-token-auth"}
    assert credentials.username == usernames.get(world.type, "gitsync")
