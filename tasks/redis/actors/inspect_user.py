"""InspectUser: tells a RedisUser what its cluster's UpdateAccount made of it."""

from towline import Context, Object, Outcome, Terminal, Wait, Watch, controller, dig, join_key
from towline.tasks.redis.api import GROUP, RedisCluster, RedisUser
from towline.tasks.redis.status import UNTRIED, UserReport


def _reports(cluster: Object) -> list[dict[str, str]]:
    return list(dig(cluster, "status", "users", default=()))


def _its_users(cluster: Object) -> list[str]:
    return [join_key(cluster.namespace, report["name"]) for report in _reports(cluster)]


def _report(user: RedisUser, ctx: Context) -> UserReport | None:
    cluster = ctx.get(RedisCluster.KIND, join_key(user.namespace, user.spec.cluster_name))
    reports = _reports(cluster) if cluster and not cluster.deleting else ()
    return next((UserReport.parse(report) for report in reports if report["uid"] == user.uid), None)


@controller("InspectUser", RedisUser, watches=[Watch(RedisCluster, to=_its_users, when=_reports)], condition="Ready")
def inspect_user(user: RedisUser, ctx: Context) -> Outcome:
    """Report whether a RedisUser is in force on its cluster's servers."""
    report = _report(user, ctx)
    if not report or report.generation != user.generation or report.problem == UNTRIED:
        raise Wait(f"waiting for the RedisCluster {user.spec.cluster_name}", reason="Pending")
    if report.problem:
        raise Terminal(report.problem, reason="InvalidUser")
    return Outcome(f"{user.spec.username} can log in to {user.spec.cluster_name}")


@inspect_user.finalizer(f"{GROUP}/revoke")
def await_revocation(user: RedisUser, ctx: Context) -> Outcome:
    """UpdateAccount drops a user that is being deleted. Once the object has gone, so has its access."""
    return Outcome("waiting for the servers to drop the user", done=False) if _report(user, ctx) else Outcome("revoked")
