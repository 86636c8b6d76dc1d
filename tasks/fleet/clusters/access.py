"""The way into a member: its Cluster's endpoint, with the token and CA of the Secret that it names."""

from towline import Access, Client, Failure, Namespace, Object, Remotes, Secret, dig, join_key, secret_text
from towline.tasks.fleet.api import Cluster


def access_to(cluster: Object, hub: Client) -> Access:
    spec = cluster["spec"]
    if not spec.get("apiEndpoint") or not spec.get("secretRef"):
        raise Failure(f"Cluster {cluster.name} needs spec.apiEndpoint and spec.secretRef; `towline join` sets both")
    key = join_key(spec["secretRef"]["namespace"], spec["secretRef"]["name"])
    secret = hub.get(Secret, key, live=True)
    if secret is None:
        raise Failure(f"the Secret {key} with the credentials of Cluster {cluster.name} does not exist")
    token, ca = secret_text(secret, "token"), secret_text(secret, "caBundle")
    insecure = bool(spec.get("insecureSkipTLSVerification"))
    if not token or not (ca or insecure):
        raise Failure(f"the Secret {key} of Cluster {cluster.name} has no {'caBundle' if token else 'token'}")
    return Access(
        spec["apiEndpoint"],
        token,
        ca=(ca or "").encode(),
        insecure=insecure,
        proxy=spec.get("proxyURL") or "",
        proxy_headers=tuple(sorted((spec.get("proxyHeader") or {}).items())),
    )


MEMBERS = Remotes("fleet", Cluster, access_to)
"""`ctx.cluster(MEMBERS, name)` is a member's client. A task that calls it needs `uses={Secret: "get"}`."""


def identity(client: Client) -> str:
    """What tells one cluster from another, whatever address it is reached by."""
    return str(dig(client.get(Namespace, "kube-system"), "metadata", "uid", default=""))


def is_pushed(cluster: Object) -> bool:
    return bool(cluster["spec"]["syncMode"] == "Push")
