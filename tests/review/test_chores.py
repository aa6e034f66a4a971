"""The retrying of forges."""

import asyncio

from gitsync.model.errors import TemporaryError
from gitsync.review.work_queue import ForgeWorkQueue
from tests.support.processes import eventually


async def test_news_during_a_short_outage_does_not_put_off_the_next_try():
    tries, outage = [], 10

    async def work(key):
        tries.append(key)
        if len(tries) <= outage:
            raise TemporaryError("the forge is down")

    work_queue = ForgeWorkQueue("post a status", work)
    for _ in range(outage):
        work_queue.ask("infra")
        await asyncio.sleep(0)
    assert len(tries) == outage
    await eventually(lambda: len(tries) > outage, "it is tried again", 15)
    await work_queue.close()
