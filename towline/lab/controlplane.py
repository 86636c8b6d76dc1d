"""Real Kubernetes control planes. They share one etcd, each under a prefix of its own."""

import json
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from towline.lab.api import Api
from towline.lab.binaries import binary
from towline.lab.credentials import write_certificates, write_key, write_kubeconfig, write_private
from towline.lab.processes import Process, free_port

Controllers = Literal["hub", "member", "none"]

CONTROLLERS: dict[Controllers, str] = {
    # No Deployment controller: on the hub, a Deployment is a template for the members.
    "hub": "clusterrole-aggregation,disruption,garbagecollector,job,namespace,nodelifecycle,persistentvolume-binder,"
    "podgc,pv-protection,pvc-protection,resourcequota,root-ca-cert-publisher,serviceaccount,serviceaccount-token,"
    "statefulset,taint-eviction-controller,ttl-after-finished",
    # Endpoints may not hold loopback addresses, and nothing attaches or mounts the volumes of a process node.
    "member": "*,-endpoint,-endpointslice,-endpointslicemirroring,-attachdetach,-persistentvolume-expander",
}

AUDITED_NAMESPACE = "towline-lab-audited"
"""The requests of this namespace's ServiceAccounts, and no others, go to the audit log."""

# A socket file, as any local user could reach a port. etcd wants its name to look like host:port.
_ETCD = "unix://etcd.sock:0"


def start_etcd(folder: Path) -> Process:
    folder.mkdir(parents=True, exist_ok=True)
    peer = "unix://etcd-peer.sock:0"
    flags = [
        "--data-dir=etcd",
        f"--listen-client-urls={_ETCD}",
        f"--advertise-client-urls={_ETCD}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
        "--enable-grpc-gateway=false",
        "--unsafe-no-fsync",
        # This is what moves the bookmarks of quiet kinds. Each tick costs every API server some CPU.
        "--experimental-watch-progress-notify-interval=5s",
    ]
    etcd = Process([binary("etcd"), *flags], folder / "etcd.log", env={}, cwd=folder)
    etcd.wait_ready((folder / _ETCD.removeprefix("unix://")).exists)
    return etcd


class ControlPlane:
    """One cluster's API server, controller manager and scheduler. Its files are in `etcd_folder / name`.

    Clusters with different `index`es have different Service ranges, so that an address wrongly copied from one to
    another is refused, as it would be in a real fleet.
    """

    def __init__(
        self,
        etcd_folder: Path,
        name: str,
        kubeconfig: Path,
        *,
        index: int = 0,
        address: str = "127.0.0.1",
        api_flags: Sequence[str] = (),
    ) -> None:
        self.name, self.kubeconfig = name, kubeconfig
        self.folder = folder = etcd_folder / name
        self.token = secrets.token_hex(24)
        self._processes: dict[str, Process] = {}
        port = free_port(address)
        services = f"10.{96 + index % 128}.0"
        write_certificates(folder, name, [address, f"{services}.1"])
        write_key(folder / "sa.key")
        write_private(folder / "tokens.csv", f"{self.token},admin,admin,system:masters\n")
        audited = {"level": "Metadata", "userGroups": [f"system:serviceaccounts:{AUDITED_NAMESPACE}"]}
        policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"]}
        write_private(folder / "audit-policy.json", json.dumps({**policy, "rules": [audited]}))
        self.api = Api(f"https://{address}:{port}", folder / "ca.crt", self.token)
        write_kubeconfig(kubeconfig, name, self.api.url, self.api.ca_file, self.token)
        self._api_flags = [
            f"--etcd-servers={_ETCD}",
            f"--etcd-prefix=/{name}-{secrets.token_hex(4)}",
            f"--bind-address={address}",
            f"--advertise-address={address}",
            f"--secure-port={port}",
            f"--service-cluster-ip-range={services}.0/16",
            f"--tls-cert-file={folder}/tls.crt",
            f"--tls-private-key-file={folder}/tls.key",
            f"--token-auth-file={folder}/tokens.csv",
            f"--service-account-issuer=https://{name}.lab.invalid",
            f"--service-account-key-file={folder}/sa.key",
            f"--service-account-signing-key-file={folder}/sa.key",
            f"--audit-policy-file={folder}/audit-policy.json",
            f"--audit-log-path={folder}/audit.log",
            "--audit-log-maxsize=4096",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            "--profiling=false",
            "--shutdown-watch-termination-grace-period=1s",
            # This etcd cannot report progress on request, and streaming lists would fail for want of it.
            "--feature-gates=WatchList=false",
            # A loopback address cannot be the endpoint of the `kubernetes` Service.
            *(["--endpoint-reconciler-type=none"] if address.startswith("127.") else []),
            *api_flags,
        ]

    def start_api(self) -> None:
        """Start the API server, with the objects that it had, and wait until it is ready."""
        server = self._start("kube-apiserver", self._api_flags)
        server.wait_ready(lambda: self.api.answers("/readyz") and self.api.answers("/api/v1/namespaces/default"))

    def stop_api(self) -> None:
        self._stop("kube-apiserver")

    def start_controllers(self, controllers: str, flags: Sequence[str] = ()) -> None:
        """Start the controller manager afresh, with a value of its `--controllers`, and the scheduler.

        The garbage collector knows the kinds that exist now. It finds later ones only within 30 seconds.
        """
        shared = [
            f"--kubeconfig={self.kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
        ]
        self._stop("kube-controller-manager")
        self._start("kube-scheduler", shared)
        manager = self._start(
            "kube-controller-manager",
            [
                *shared,
                f"--controllers={controllers}",
                f"--root-ca-file={self.folder}/ca.crt",
                f"--service-account-private-key-file={self.folder}/sa.key",
                f"--flex-volume-plugin-dir={self.folder}/flex",
                *flags,
            ],
        )
        manager.wait_ready(lambda: self.api.answers("/api/v1/namespaces/default/serviceaccounts/default"))

    def exited(self) -> list[Process]:
        """The processes that ended without being told to."""
        return [process for process in list(self._processes.values()) if not process.running]

    def stop(self) -> None:
        for program in list(self._processes):
            self._stop(program)

    def _start(self, program: str, flags: Sequence[str]) -> Process:
        if program not in self._processes:
            self._processes[program] = Process(
                [binary(program), *flags],
                self.folder / f"{program}.log",
                # Trades some memory for a faster start and less CPU.
                env={"GOGC": "200"},
                cwd=self.folder.parent,
            )
        return self._processes[program]

    def _stop(self, program: str) -> None:
        if process := self._processes.pop(program, None):
            process.kill()
