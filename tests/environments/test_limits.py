"""What would take a preview beyond its namespace, or beyond the commit that a writer has read."""

import json

from tests.environments.rig import thing
from tests.support.charts import release
from tests.support.children import application, flux
from tests.support.git_servers import GitHttp
from tests.support.processes import need
from tests.support.repository import Repository


async def test_it_has_no_other_controller_deploy_with_that_controllers_rights(rig):
    def declaring(body):
        del body["metadata"]["namespace"]
        return rig.open_labelled({"deploy/a.json": json.dumps(body)})

    await rig.start()
    to_production = {"targetNamespace": "shop", "prune": True}
    refused = [
        declaring(flux("Kustomization", "a", to_production)),
        declaring(flux("Kustomization", "a", to_production | {"serviceAccountName": ""})),
        declaring(application("a", "shop")),
    ]
    confined = declaring(flux("Kustomization", "a", {"serviceAccountName": "default"}))
    await rig.poll()
    for head in refused:
        await rig.shown(head, "failure", "could write and delete outside")
    await rig.shown(confined, "success")
    assert [bool(rig.inside(number)) for number in rig.forge.pulls] == [False, False, False, True]


async def test_a_strangers_fetches_nothing_new_that_can_change_later(rig, tmp_path, serve):
    def fetching(*urls):
        return {"deploy/kustomization.yaml": json.dumps({"resources": [ours, *urls]})}

    async def allowed(files):
        head = await rig.push_to(number, files)
        await rig.say(number, f"/gitsync preview {head}")
        return head

    need("kustomize", "helm")
    commits = {
        name: Repository(tmp_path / f"served/{name}/lib").commit(
            thing(name, n=1) | {"deploy/kustomization.yaml": f"resources: [{name}.json]"}
        )
        for name in ("ours", "theirs")
    }
    files = serve()
    files.publish("web")
    files.paths["/a.json"] = thing("a", n=1)["deploy/a.json"].encode()
    rig.repositories["infra"]["allowed_hosts"] = ["127.0.0.1"]
    with GitHttp(tmp_path / "served") as server:
        ours, theirs = (f"{server.url}/{name}/lib//deploy?ref=" for name in commits)
        ours += "main"
        await rig.start(fetching())
        number, _ = await rig.labelled({"README": ""}, fork=True)
        [chart] = release(repository=files.url, version="1.0.0").values()
        for change in (
            fetching(f"{theirs}main"),
            fetching(f"{files.url}/a.json"),
            fetching("chart.json") | {"deploy/chart.json": chart},
        ):
            await rig.shown(await allowed(change), "failure", "is new in this pull request")
        assert not rig.inside(number)
        await rig.shown(await allowed(fetching(theirs + commits["theirs"])), "success")
        assert rig.inside(number) == {"pr-1", "pr-1/ours", "pr-1/theirs"}
        _, writers = await rig.labelled(fetching(f"{theirs}main"))
        await rig.shown(writers, "success")
