"""Preview environments: the stacks that run a pull request in a namespace of its own.

The code calls them environments, because a "preview" there is a plan that is only shown.
"""

from dataclasses import dataclass

NAMESPACE_LABEL = "gitsync/pull-request"  # On the Namespace that an environment has made.

EnvironmentKey = tuple[str, str, int]  # A repository, a rule's name, and a pull request's number.


@dataclass(frozen=True)
class PullRequestFilter:
    """RE2 patterns, all of which must be found. An empty one is found in anything."""

    branch: str = ""
    base_branch: str = ""
    title: str = ""


@dataclass(frozen=True)
class EnvironmentRule:
    """Which of a repository's pull requests get an environment, and for how long."""

    name: str  # Of its definition in gitsync.yaml, or of its ApplicationSet.
    repository: str
    labels: tuple[str, ...]  # A pull request needs all of them.
    limit: int
    ttl: float | None = None
    filters: tuple[PullRequestFilter, ...] = ()  # If there are any, it must pass one.
    observes: bool = False  # Another tool runs its environments, and reports on them.


@dataclass(frozen=True)
class Environment:
    """What was decided about one pull request under one rule.

    Stored as JSON: new fields need defaults. Nothing but a new decision changes it, so an
    environment stays as it is while its forge cannot be read.
    """

    rule: EnvironmentRule
    number: int
    link: str
    commit: str  # The one that it runs, or last ran.
    # The pull request as it was when that commit was accepted: a stranger may edit it afterwards.
    head_ref: str
    head_url: str | None
    title: str
    author: str
    branch: str
    base_branch: str
    labels: tuple[str, ...]
    accepted_at: float
    comment_time: float = 0.0  # Of the last `preview` command that it used, by the forge's clock.
    version: int = 0  # Grows with each decision, so that no replica goes back to an earlier one.
    ended: str = ""  # Why it is removed.
    ended_at: float = 0.0
    has_expired: bool = False  # Then it stays removed, though it still has its label.

    @property
    def key(self) -> EnvironmentKey:
        return self.rule.repository, self.rule.name, self.number

    @property
    def expires_at(self) -> float | None:
        return self.accepted_at + self.rule.ttl if self.rule.ttl else None


@dataclass(frozen=True)
class StackPullRequest:
    """The environment that a stack is, with all that is needed to remove it.

    It is a part of the stack's stored state: new fields need defaults.
    """

    repository: str
    rule: str
    number: int
    commit: str
    version: int
    link: str
    target: str
    namespace: str
    url: str | None = None
    expires_at: float | None = None
    corrects_drift: bool = True
    has_ended: bool = False
    is_strangers: bool = False  # A writer's comment has allowed its commit.

    @property
    def key(self) -> EnvironmentKey:
        return self.repository, self.rule, self.number
