"""A stand-in for one node: its kubelet and its storage driver.

Nothing runs. A Pod's fate is in the name of its first image:

- `missing`: it cannot be pulled.
- `crash`: it crashes in a loop, or fails if it is meant to end, as in a Job.
- `slow`: it runs unready until the test calls `finish_starting` or `fail`.
- anything else: it becomes ready, or succeeds if it is meant to end.

Pods get no address, so nothing is ever dialled.
"""

import contextlib
import http.client
import threading
import time
from datetime import UTC, datetime

NAME = "test"
PROVISIONER = "test.example.com"


class Node:
    """Registers with a cluster, and attends to its Pods and claims until `stop`.

    Like a kind or k3s cluster, it has a default StorageClass, `standard`, that binds a claim when
    a Pod first uses it.
    """

    def __init__(self, cluster):
        self._cluster = cluster
        self._stopped = False
        self._lock = threading.RLock()
        self._slow_fates = {}
        self._lingering = set()
        self._register()
        self._follow(f"/api/v1/pods?watch=true&fieldSelector=spec.nodeName={NAME}", self._run_pod)
        self._follow("/api/v1/persistentvolumeclaims?watch=true", self._provision)
        self._follow("/api/v1/persistentvolumes?watch=true", self._reclaim)

    def finish_starting(self, namespace, image):
        """Lets the Pods of this slow image, also future ones, become ready or succeed."""
        self._decide(namespace, image, "ready")

    def fail(self, namespace, image):
        """Makes the Pods of this slow image, also future ones, crash or fail."""
        self._decide(namespace, image, "crash")

    @contextlib.contextmanager
    def keeping_terminating_pods(self, namespace):
        """Inside this block, a running Pod that is deleted stays, as if it were slow to stop."""
        with self._lock:
            self._lingering.add(namespace)
        try:
            yield
        finally:
            with self._lock:
                self._lingering.discard(namespace)
                self._revisit(namespace)

    def pods(self, namespace):
        return self._cluster.get(f"/api/v1/namespaces/{namespace}/pods")["items"]

    def stop(self):
        self._stopped = True

    def _register(self):
        room = {"cpu": "1000", "memory": "1Ti", "pods": "5000"}
        labels = {"kubernetes.io/os": "linux", "kubernetes.io/hostname": NAME}
        ready = {"type": "Ready", "status": "True"}
        status = {"capacity": room, "allocatable": room, "conditions": [ready]}
        default = {"storageclass.kubernetes.io/is-default-class": "true"}
        storage_class = {
            "metadata": {"name": "standard", "annotations": default},
            "provisioner": PROVISIONER,
            "volumeBindingMode": "WaitForFirstConsumer",
        }
        self._write("POST", "/api/v1/nodes", {"metadata": {"name": NAME, "labels": labels}})
        self._write("PATCH", f"/api/v1/nodes/{NAME}", {"spec": {"taints": None}})
        self._write("PATCH", f"/api/v1/nodes/{NAME}/status", {"status": status})
        self._write("POST", "/apis/storage.k8s.io/v1/storageclasses", storage_class)

    def _follow(self, path, attend):
        def follow():
            while not self._stopped:
                with contextlib.suppress(OSError, http.client.HTTPException):
                    for event in self._cluster.watch(path):
                        if event.get("type") in ("ADDED", "MODIFIED"):
                            with self._lock:
                                attend(event["object"])
                time.sleep(0.2)  # The API server is down, or ended the watch.

        threading.Thread(target=follow, daemon=True).start()

    def _decide(self, namespace, image, fate):
        with self._lock:
            self._slow_fates[namespace, image] = fate
            self._revisit(namespace)

    def _revisit(self, namespace):
        for pod in self.pods(namespace):
            if pod["spec"].get("nodeName") == NAME:
                self._run_pod(pod)

    def _run_pod(self, pod):
        metadata, status = pod["metadata"], pod["status"]
        path = "/api/v1/namespaces/{namespace}/pods/{name}".format(**metadata)
        same_pod = {"uid": metadata["uid"]}  # A StatefulSet uses a name again.
        has_ended = status["phase"] in ("Succeeded", "Failed")
        if "deletionTimestamp" not in metadata:
            wanted = _pod_status(pod, self._fate(pod))
            if not has_ended and _outline(wanted) != _outline(status):
                self._write("PATCH", f"{path}/status", {"metadata": same_pod, "status": wanted})
        elif has_ended or metadata["namespace"] not in self._lingering:
            self._write("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": same_pod})

    def _fate(self, pod):
        image = pod["spec"]["containers"][0]["image"]
        named = next((fate for fate in ("missing", "crash", "slow") if fate in image), "ready")
        return self._slow_fates.get((pod["metadata"]["namespace"], image), named)

    def _provision(self, claim):
        metadata, spec = claim["metadata"], claim["spec"]
        asked_of = metadata.get("annotations", {}).get("volume.kubernetes.io/storage-provisioner")
        if asked_of != PROVISIONER or spec.get("volumeName"):
            return
        class_name = spec["storageClassName"]
        storage_class = self._cluster.get(f"/apis/storage.k8s.io/v1/storageclasses/{class_name}")
        volume = {
            "metadata": {
                "name": f"pvc-{metadata['uid']}",
                "annotations": {"pv.kubernetes.io/provisioned-by": PROVISIONER},
            },
            "spec": {
                "accessModes": spec["accessModes"],
                "capacity": spec["resources"]["requests"],
                "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
                "hostPath": {"path": "/nonexistent"},
                "persistentVolumeReclaimPolicy": (storage_class or {}).get("reclaimPolicy"),
                "storageClassName": class_name,
            },
        }
        self._write("POST", "/api/v1/persistentvolumes", volume)

    def _reclaim(self, volume):
        metadata = volume["metadata"]
        if (
            metadata.get("annotations", {}).get("pv.kubernetes.io/provisioned-by") == PROVISIONER
            and volume["status"].get("phase") == "Released"
            and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        ):
            self._write("DELETE", f"/api/v1/persistentvolumes/{metadata['name']}")

    def _write(self, method, path, body=None):
        self._cluster.api(method, path, body, manager="kubelet")


def _pod_status(pod, fate):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    is_meant_to_end = pod["spec"]["restartPolicy"] != "Always"
    exited = {"startedAt": now, "finishedAt": now, "exitCode": 0, "reason": "Completed"}
    crashed = {"terminated": exited | {"exitCode": 1, "reason": "Error"}}
    phase, container = "Running", {"state": {"running": {"startedAt": now}}}
    if fate == "missing":
        message = f'Back-off pulling image "{pod["spec"]["containers"][0]["image"]}"'
        waiting = {"reason": "ImagePullBackOff", "message": message}
        phase, container = "Pending", {"state": {"waiting": waiting}}
    elif fate == "crash" and is_meant_to_end:
        phase, container = "Failed", {"state": crashed}
    elif fate == "crash":
        waiting = {"reason": "CrashLoopBackOff"}
        container = {"state": {"waiting": waiting}, "lastState": crashed, "restartCount": 5}
    elif fate == "ready" and is_meant_to_end:
        phase, container = "Succeeded", {"state": {"terminated": exited}}
    is_ready = fate == "ready" and not is_meant_to_end
    usual = {"imageID": "", "ready": is_ready, "restartCount": 0}
    return {
        "phase": phase,
        "startTime": pod["status"].get("startTime", now),
        "conditions": [
            {"type": name, "status": str(is_ready), "lastTransitionTime": now}
            for name in ("Ready", "ContainersReady")
        ],
        "containerStatuses": [
            {"name": declared["name"], "image": declared["image"]} | usual | container
            for declared in pod["spec"]["containers"]
        ],
    }


def _outline(status):
    """A Pod's status without its times, to tell whether it needs writing."""
    containers = status.get("containerStatuses", [])
    return status["phase"], [(list(entry["state"]), entry["ready"]) for entry in containers]
