import pytest

from gitsync.model.errors import Interrupted
from gitsync.model.fence import fenced
from tests.providers.kubernetes.harness import config_map


@pytest.mark.parametrize("commit", [[config_map(a="2")], []], ids=["an update", "a deletion"])
async def test_a_write_that_lost_a_race_is_not_repeated_after_a_pause(stack, cluster, maps, commit):
    await stack.sync(config_map(a="1"))
    step = await stack.plan(*commit)
    edit = {"metadata": {"annotations": {"seen": "yes"}}}
    cluster.api("PATCH", f"{maps}/settings", edit, manager="some-controller")
    attempts = []

    async def pause_after_the_first():
        if attempts:
            raise Interrupted("the stack is paused")
        attempts.append(1)

    with fenced(pause_after_the_first), pytest.raises(Interrupted):
        await stack.apply(step)
    assert cluster.get(f"{maps}/settings")["data"] == {"a": "1"}
