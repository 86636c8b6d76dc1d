"""The programs that the deployment tests need beyond the lab's own, from conda-forge into the lab's cache."""

from pathlib import Path

from towline.lab import binary
from towline.lab.binaries import PACKAGES

CHECKOUT = Path(__file__).parents[2]

TOOLS = {
    "coredns": ("coredns==1.8.4",),
    "docker-compose": ("docker-compose==5.5.1",),
    "helm": ("kubernetes-helm==4.2.0",),
}
PACKAGES.update(TOOLS)


def tool(name):
    return binary(name, name)
