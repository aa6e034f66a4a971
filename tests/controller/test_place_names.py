"""Which targets count as one cluster, where only some of them may read its identity."""

from dataclasses import dataclass
from itertools import permutations

from gitsync.model.errors import TemporaryError
from gitsync.plan.targets import Targets
from tests.support.processes import eventually


@dataclass
class Cluster:
    address: str
    uid: str | None = None  # None if its user may not read that.
    is_down: bool = False

    async def locate(self):
        if self.is_down:
            raise TemporaryError("connection refused")
        return self.uid or self.address

    def fallback_place(self):
        return self.address

    def is_same_object(self, first, second):
        return first == second

    async def has_object(self, record):
        return False


async def groups(targets):
    await targets.locate(targets.providers)
    return {" ".join(sorted(await targets.same_place(name))) for name in targets.providers}


async def test_a_cluster_with_two_urls_in_whatever_order_its_targets_are_located():
    admins = {"admin": Cluster("public", "uid"), "local": Cluster("internal", "uid")}
    for tenants in ({"a": Cluster("public")}, {"a": Cluster("public"), "b": Cluster("internal")}):
        for order in permutations((admins | tenants).items()):
            targets = Targets(dict(order), lambda ref: None)
            assert await groups(targets) == {" ".join(sorted(admins | tenants))}
            assert set(targets.other_names("uid")) == {t.address for t in tenants.values()}


async def test_a_cluster_that_is_rebuilt_or_gets_another_authority():
    admin, tenant = Cluster("url#1", "old"), Cluster("url#1")
    targets = Targets({"admin": admin, "tenant": tenant}, lambda ref: None)
    assert await groups(targets) == {"admin tenant"}
    admin.uid = "new"
    assert await groups(targets) == {"admin tenant"}
    assert not targets.other_names("old")
    admin.address = tenant.address = "url#2"
    assert await groups(targets) == {"admin tenant"}
    admin.address = "elsewhere"
    assert await groups(targets) == {"admin", "tenant"}


async def test_clusters_that_are_known_to_share_a_url_stay_apart():
    clusters = {"a": Cluster("proxy", "1"), "tenant": Cluster("proxy"), "b": Cluster("proxy", "2")}
    assert await groups(Targets(clusters, lambda ref: None)) == {"a", "b", "tenant"}


async def test_only_a_target_that_has_named_another_cluster_is_known_to_be_elsewhere():
    clusters = {"own": Cluster("a", "1"), "alias": Cluster("a"), "far": Cluster("b", "2")}
    clusters |= {"by-url": Cluster("c"), "down": Cluster("d", "3", is_down=True)}
    targets = Targets(clusters, lambda ref: None)
    assert await targets.possibly_same_place("own") == ({"by-url"}, {"down"})
    assert await targets.possibly_same_place("by-url") == ({"own", "alias", "far"}, {"down"})


async def test_a_target_that_was_down_is_recognised_though_no_pass_uses_it(monkeypatch):
    monkeypatch.setattr("gitsync.plan.targets._LOCATE_SECONDS", 0.05)
    other = Cluster("proxy", "uid", is_down=True)
    targets = Targets({"own": Cluster("url", "uid"), "other": other}, lambda ref: None)
    assert await targets.same_place("own") == {"own"}
    other.is_down = False

    async def is_recognised():
        return await targets.same_place("own") == {"own", "other"}

    await eventually(is_recognised, "both are one cluster", 5)
