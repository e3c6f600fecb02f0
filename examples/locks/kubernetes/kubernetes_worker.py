"""Runs numbered jobs, one at a time, under a Kubernetes Lease.

Usage: kubernetes_worker.py KUBECONFIG fenced|broken
"""

import socket
import sys
import time
from typing import Any

from kubernetes.client import CoordinationV1Api
from kubernetes.client.api_client import ApiClient
from kubernetes.client.configuration import Configuration
from kubernetes.client.exceptions import ApiException
from kubernetes.config.kube_config import load_kube_config
from urllib3.exceptions import HTTPError

LEASE_S = 1.5
DEADLINE_S = 0.5  # shorter than the lease, so a commit's reply cannot outlive the lock
ERRORS = (ApiException, HTTPError)
# The client silently ignores a timeout that is a single float.
LEASE: dict[str, Any] = {
    "name": "worker",
    "namespace": "default",
    "_request_timeout": (DEADLINE_S, DEADLINE_S),
}


def prepare(job: int) -> None:
    """Stands for the slow part of a job. It may run twice, so it has no effect."""
    print(f"job {job} start")
    time.sleep(0.2)


def acquire(api: CoordinationV1Api) -> Any:
    """Takes the Lease once it has stood still for LEASE_S. No wall clock is trusted."""
    lease: Any = None
    since = 0.0
    while True:
        latest = api.read_namespaced_lease(**LEASE)
        if latest != lease:
            lease, since = latest, time.monotonic()
        elif time.monotonic() - since > LEASE_S:
            lease.spec.holder_identity = socket.gethostname()
            lease.spec.lease_transitions += 1
            return api.replace_namespaced_lease(body=lease, **LEASE)
        time.sleep(0.2)


def work(api: CoordinationV1Api, is_fenced: bool) -> None:
    lease = acquire(api)
    while lease.spec.holder_identity == socket.gethostname():
        job = int(lease.metadata.annotations["last-job"]) + 1
        prepare(job)
        # No transaction spans two objects, so the effect is on the Lease, and renews it.
        change: dict[str, object] = {"annotations": {"last-job": str(job)}}
        if is_fenced:  # the broken variant writes even if the Lease has changed hands
            change["resourceVersion"] = lease.metadata.resource_version
        try:
            lease = api.patch_namespaced_lease(body={"metadata": change}, **LEASE)
        except ERRORS as error:
            # After any error but a conflict, it may have been committed.
            is_conflict = getattr(error, "status", None) == 409
            print(f"job {job} {'fenced' if is_conflict else 'unconfirmed'}")
            raise
        print(f"job {job} done")


is_fenced = {"fenced": True, "broken": False}[sys.argv[2]]
settings: Any = Configuration()
load_kube_config(sys.argv[1], client_configuration=settings)
settings.retries = False  # retries would outlast the deadline
while True:
    try:
        work(CoordinationV1Api(ApiClient(settings)), is_fenced)
    except ERRORS as error:
        print(f"starting over after {type(error).__name__}")
    time.sleep(0.2)
