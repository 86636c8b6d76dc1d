"""UpdateAccount: the cluster's Secrets, and the ACL users on every server.

The operator and replication have accounts of their own, so no change to a user's password can lock either out.
"""

import secrets
from collections.abc import Mapping

from towline import (
    Context,
    Failure,
    Json,
    Object,
    Outcome,
    Secret,
    Terminal,
    Wait,
    Watch,
    controller,
    find_condition,
    index,
    join_key,
    now,
    parse_time,
    secret_text,
    spec_changed,
)
from towline.tasks.redis import accounts
from towline.tasks.redis.accounts import DEFAULT, Account, Accounts
from towline.tasks.redis.api import RedisCluster, RedisUser
from towline.tasks.redis.observe import Scene, observe, read_internal
from towline.tasks.redis.passes import INSPECT
from towline.tasks.redis.rules import ACCOUNTS_READY, ENSURE_RESOURCE, UPDATE_ACCOUNT
from towline.tasks.redis.status import UNTRIED, UserReport
from towline.tasks.redis.wire import Refused

_TRIAL_USER = "towline-trial"
_TLS_KEYS = ("tls.crt", "tls.key", "ca.crt", "previous-ca.crt")


def _its_cluster(user: Object) -> list[str]:
    return [join_key(user.namespace, user["spec"]["clusterName"])]


_BY_CLUSTER = index(RedisUser, "cluster", _its_cluster)


@controller(
    UPDATE_ACCOUNT,
    RedisCluster,
    owns=[Secret],
    reads=[Secret],
    watches=[Watch(RedisUser, to=_its_cluster, when=spec_changed)],
    condition=ACCOUNTS_READY,
    succeeded=None,
)
def update_account(cluster: RedisCluster, ctx: Context) -> Outcome:
    """Keep a cluster's passwords, users and certificates in its Secrets, and its users in force on every server."""
    if cluster.spec.suspend:
        raise Wait("suspended, so nothing was done")
    ctx.enqueue(INSPECT, after=0.05)
    internal = read_internal(cluster, ctx)
    before = _decoded(internal)
    published = _decoded(ctx.get(Secret, cluster.key_of(cluster.connection_secret), labels=cluster.selector, live=True))
    faults: list[Failure] = []
    password = _default_password(cluster, ctx, published.get("password") or before.get("default-password"), faults)
    operator = before.get("operator-password") or secrets.token_hex(32)
    content = _certificates(cluster, ctx, before, faults) | {
        "operator-password": operator,
        "replication-password": accounts.replication_password(operator),
        "exporter-password": before.get("exporter-password") or secrets.token_hex(32),
        "default-password": before.get("default-password", "") if password is None else password.rstrip("\r\n"),
    }
    old = Accounts.model_validate_json(before.get("accounts.json", "{}"))
    new = accounts.built_in(old, password, content["exporter-password"], cluster.spec.auth.grace_seconds, now())

    with observe(cluster, ctx, internal) as scene:
        users, reports = _users(scene, old)
        new = new.but(users=new.users | users)
        content |= {"accounts.json": new.model_dump_json(), "users.conf": new.file(), "digest": new.digest()}
        _write(cluster, ctx, cluster.internal_secret, content)
        if not internal:
            ctx.enqueue(ENSURE_RESOURCE)
        _apply(scene, new)
        scene.note(users=tuple(reports))

    # Only now, so that nobody is handed a password before the servers take it.
    connection = {
        "host": f"{cluster.name}.{cluster.namespace}.svc",
        "port": str(cluster.spec.port),
        "username": DEFAULT,
        "password": content["default-password"],
    } | ({"ca.crt": content["ca.crt"]} if cluster.spec.tls else {})
    if not connection.items() <= published.items():
        _write(cluster, ctx, cluster.connection_secret, connection)
    if new.digest() != old.digest():
        ctx.event("AccountsUpdated", f"the servers have {len(users)} users besides their own")
    if before.get("tls.crt", content.get("tls.crt")) != content.get("tls.crt"):
        ctx.event("CertificateChanged", "each server reloads the certificate once its pod sees it")
    _report(cluster, ctx, faults)
    expiry = min(((parse_time(until) - now()).total_seconds() for until in new.retiring.values()), default=None)
    return Outcome(str(faults[0]) if faults else "accounts are up to date", requeue_after=expiry and max(expiry, 0.1))


def _decoded(secret: Json | None) -> dict[str, str]:
    return {key: secret_text(secret, key) or "" for key in secret.get("data") or ()} if secret else {}


def _write(cluster: RedisCluster, ctx: Context, name: str, content: Mapping[str, str]) -> None:
    secret = Secret(name, cluster.namespace, metadata={"labels": cluster.selector}, stringData=dict(content))
    ctx.apply_children([secret], prune=())


def _report(cluster: RedisCluster, ctx: Context, faults: list[Failure]) -> None:
    """A bad Secret is no failure of the run: the last good one stays in force, and old passwords still expire."""
    if faults:
        reason, message = faults[0].reason or "Error", "; ".join(map(str, faults))
        if (find_condition(cluster, ACCOUNTS_READY) or {}).get("message") != message:
            ctx.event(reason, message, warning=True)
        ctx.set_condition(ACCOUNTS_READY, False, reason, message)


def _secret(ctx: Context, name: str) -> Object:
    if secret := ctx.depend_on(Secret, name):
        return secret
    raise Terminal(f"the Secret {name} does not exist; create it", reason="SecretMissing")


def _password_in(ctx: Context, name: str) -> str:
    return _checked(secret_text(_secret(ctx, name), "password") or "", name)


def _checked(password: str, name: str) -> str:
    if not password.strip():
        raise Terminal(f"the Secret {name} needs a key `password` that is not empty", reason="SecretInvalid")
    if len(password) > accounts.MAX_PASSWORD or "\ufffd" in password:
        problem = f"the password in the Secret {name} must be UTF-8 text of at most {accounts.MAX_PASSWORD} characters"
        raise Terminal(problem, reason="SecretInvalid")
    return password


def _default_password(cluster: RedisCluster, ctx: Context, present: str | None, faults: list[Failure]) -> str | None:
    auth = cluster.spec.auth
    if auth.disabled:
        return ""
    try:
        if auth.secret_name:
            return _password_in(ctx, auth.secret_name)
        return _checked(present or secrets.token_hex(16), cluster.connection_secret)
    except Terminal as fault:
        faults.append(fault)
        return None


def _certificates(cluster: RedisCluster, ctx: Context, before: dict[str, str], faults: list[Failure]) -> dict[str, str]:
    if not cluster.spec.tls:
        return {}
    # Its library takes 8 MiB, which a process that meets no TLS cluster is spared.
    from towline.tasks.redis.certificates import tls_files

    name, kept = cluster.spec.tls.secret_name, {key: before[key] for key in _TLS_KEYS if key in before}
    try:
        files = tls_files(_secret(ctx, name))
    except Terminal as error:
        fault = error
    except ValueError as error:
        fault = Terminal(f"the Secret {name} cannot be used: {error}", reason="SecretInvalid")
    else:
        replaced = kept and kept["ca.crt"] != files["ca.crt"]
        return kept | files | ({"previous-ca.crt": kept["ca.crt"]} if replaced else {})
    if not kept:
        # No pod is made until there is an internal Secret, so none crashes and backs off.
        raise fault
    faults.append(fault)
    return kept


def _users(scene: Scene, old: Accounts) -> tuple[dict[str, Account], list[UserReport]]:
    """A user whose new spec is bad stays as it last was, so that a typo locks nobody out."""
    listed = scene.ctx.list(RedisUser.KIND, scene.cluster.namespace, where=_BY_CLUSTER(scene.cluster.key))
    ours = [found for found in listed if not found.deleting]
    ours.sort(key=lambda found: (found["metadata"]["creationTimestamp"], found.name))
    known = {report.uid for report in scene.cluster.status.users if report.problem is None}
    users: dict[str, Account] = {}
    holders: dict[str, str] = {}
    reports = []
    for user in map(RedisUser.parse, sorted(ours, key=lambda found: found.uid not in known)):
        name, problem = user.spec.username, None
        if holders.setdefault(name, user.name) != user.name:
            problem = f"the RedisUser {holders[name]} already has the username {name}"
        else:
            try:
                users[name] = _account(scene, user, old.users.get(name))
            except (Terminal, ValueError) as error:
                problem = scene.ctx.scrub(str(error))
                users |= {name: old.users[name]} if name in old.users else {}
        reports.append(
            UserReport(name=user.name, uid=user.uid, generation=user.generation, username=name, problem=problem)
        )
    return users, sorted(reports, key=lambda report: report.name)


def _account(scene: Scene, user: RedisUser, old: Account | None) -> Account:
    permissions = accounts.user_rules(user.spec.acl_rules)
    passwords = [_password_in(scene.ctx, name) for name in user.spec.password_secrets]
    hashes = tuple(dict.fromkeys(digest for password in passwords for digest in accounts.password_hashes(password)))
    if not old or old.permissions != permissions:
        # A server does not start from a file with a bad rule in it, so a running one judges the rules first.
        if not scene.snapshot.live:
            raise ValueError(UNTRIED)
        wire = scene.wire(scene.snapshot.live[0])
        try:
            wire.do_all(
                [("ACL", "SETUSER", _TRIAL_USER, "reset", *permissions, "off"), ("ACL", "DELUSER", _TRIAL_USER)]
            )
        except Refused as refusal:
            raise ValueError(f"aclRules: {refusal.answer}") from None
    return Account(permissions=permissions, hashes=hashes)


def _apply(scene: Scene, wanted: Accounts) -> None:
    """Users that someone else made on a server are not in its stamp, and are left alone."""
    *users, stamp = [("ACL", "SETUSER", name, *words) for name, words in wanted.commands().items()]
    digest, errors = wanted.digest(), []
    for member in scene.snapshot.live:
        if member.server.accounts_digest != digest:
            dropped = [("ACL", "DELUSER", name) for name in member.server.accounts - {*wanted.users}]
            try:
                scene.wire(member).do_all([*users, *dropped])
                scene.wire(member).do(*stamp)
            except Failure as error:
                errors.append(error)
    if errors:
        raise errors[0]
