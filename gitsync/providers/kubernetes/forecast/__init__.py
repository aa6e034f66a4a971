"""Finds what would keep a plan's workloads from starting. It only reads, and dry-runs Pods."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from gitsync.model.forecast import Forecast, ForecastRequest
from gitsync.providers.kubernetes.cluster import Cluster
from gitsync.providers.kubernetes.forecast import services, storage, users
from gitsync.providers.kubernetes.forecast.admission import dry_run_pod
from gitsync.providers.kubernetes.forecast.images import check_images
from gitsync.providers.kubernetes.forecast.missing import check_references
from gitsync.providers.kubernetes.forecast.nodes import Nodes, check_nodes
from gitsync.providers.kubernetes.forecast.outlook import Outlook
from gitsync.providers.kubernetes.forecast.pods import ChangedWorkload, is_workload
from gitsync.providers.kubernetes.forecast.quota import check_quota, without_old_defaults
from gitsync.system.tasks import for_each

_AT_ONCE = 8

_Check = Callable[[], Awaitable[None]]


class ClusterForecaster:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._nodes = Nodes(cluster.client)

    async def run(self, request: ForecastRequest, forecast: Forecast) -> None:
        outlook, began = Outlook(self._cluster, request, forecast), time.monotonic()
        written, workloads = outlook.written.values(), outlook.workloads.values()
        forecast.restarts.update(str(workload.ref) for workload in workloads if workload.restarts)
        forecast.unchecked.update(
            (str(declared.ref), "it waits for live values")
            for change in written
            if is_workload(change.ref) and not change.after
            if (declared := outlook.declared.get(change.key)) and declared.resource.late_paths
        )
        starting = [workload for workload in workloads if workload.starts_pods]
        namespaces = {change.ref.namespace for change in request.changes}
        # What costs least comes first, in case time runs out.
        checks: list[_Check] = [
            *(partial(users.check_config, outlook, change) for change in written),
            *(partial(check_references, outlook, workload) for workload in starting),
            *(partial(users.check_deletion, outlook, change) for change in outlook.deletions),
            *(partial(services.check_service, outlook, change) for change in written),
            *(partial(services.check_lost_pods, outlook, namespace) for namespace in namespaces),
            *(partial(storage.check_claim, outlook, change) for change in written),
            *(partial(self._check_pod, outlook, workload, began) for workload in starting),
        ]
        await for_each(checks, _run, at_once=_AT_ONCE)

    async def _check_pod(self, outlook: Outlook, workload: ChangedWorkload, began: float) -> None:
        admission = await dry_run_pod(outlook, workload)
        admission = await without_old_defaults(outlook, workload, admission)
        await storage.check_claim_templates(outlook, workload)
        await check_quota(outlook, workload, admission)
        await check_nodes(outlook, workload, admission, self._nodes, began)
        await check_images(outlook, workload, admission)


async def _run(check: _Check) -> None:
    await check()
    await asyncio.sleep(0)  # Many make no request, and must not keep the agent busy.
