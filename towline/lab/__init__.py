"""Real Kubernetes clusters and Redis on this machine, without root or Docker. See docs/lab.md."""

from towline.lab.binaries import bin_folder, binary
from towline.lab.broker import Broker
from towline.lab.cluster import Cluster, Container
from towline.lab.errors import LabError
from towline.lab.lab import Lab
from towline.lab.processes import Process, free_port
from towline.lab.users import Request, User

__all__ = [
    "Broker",
    "Cluster",
    "Container",
    "Lab",
    "LabError",
    "Process",
    "Request",
    "User",
    "bin_folder",
    "binary",
    "free_port",
]
