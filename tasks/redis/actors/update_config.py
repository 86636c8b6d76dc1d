"""UpdateConfig: settings on running servers, tried on one, recorded, and then set and read back on all."""

from towline import Context, Failure, Outcome, actor
from towline.tasks.redis import exposure, settings
from towline.tasks.redis.api import RedisCluster
from towline.tasks.redis.observe import Scene
from towline.tasks.redis.passes import run_pass
from towline.tasks.redis.rules import UPDATE_CONFIG
from towline.tasks.redis.snapshot import Member
from towline.tasks.redis.status import Setting
from towline.tasks.redis.wire import NoAnswer, Refused, Wire, fields, in_parallel, text


@actor(UPDATE_CONFIG, RedisCluster, succeeded=None)
def update_config(cluster: RedisCluster, ctx: Context) -> Outcome:
    """Apply the spec's settings and external addresses to the running servers, and read them back."""
    return run_pass(cluster, ctx, {"Configuring": _configure, "Announcing": _announce})


def _configure(scene: Scene) -> None:
    cluster, asked = scene.cluster, settings.requested(scene.cluster.spec.config)[0]
    known = {setting.name: setting for setting in cluster.status.settings}
    # A replica, if there is one: it evicts nothing, whatever it is told.
    trial = min(scene.snapshot.live, key=lambda member: member.me.is_primary)
    for name in settings.withdrawn(cluster):
        known[name] = known[name].but(error=None, refused_generation=None)
        if name not in asked:
            known[name] = known[name].but(value=None, reads=())
    untried = settings.untried(cluster)
    for name in untried:
        known.setdefault(name, Setting(name=name, default=trial.server.config.get(name)))
    # Each default is on record before it is overwritten. That is what a removed setting goes back to.
    _record(scene, known, keep=untried)

    for name, value in untried.items():
        if name != "appendonly" or _switch_log(scene, value):
            known[name] = _try(scene, trial, known[name], value)
    _record(scene, known, keep=untried)

    refusals = []
    for member, changes in settings.drift(scene.snapshot).items():
        for name, value in changes.items():
            try:
                actual = _set(scene.wire(member), name, value)
            except Refused as refusal:
                refusals.append(refusal)
                continue
            if name in known and known[name].value == value and actual not in known[name].reads:
                known[name] = known[name].but(reads=(*known[name].reads[-3:], actual))
    _record(scene, known, keep=untried)
    if refusals:
        raise refusals[0]


def _record(scene: Scene, known: dict[str, Setting], keep: dict[str, str]) -> None:
    def matters(setting: Setting) -> bool:
        resettable = setting.default is not None and not setting.restart
        return setting.value is not None or bool(setting.error) or resettable or setting.name in keep

    scene.record(settings=tuple(setting for _, setting in sorted(known.items()) if matters(setting)))


def _set(wire: Wire, name: str, value: str) -> str:
    wire.configure({name: value})
    return text(fields(wire.ask("CONFIG", "GET", name)).get(name, value))


def _try(scene: Scene, trial: Member, setting: Setting, value: str) -> Setting:
    accepted = setting.but(value=value, reads=(), error=None, refused_generation=None)
    try:
        accepted = accepted.but(reads=(_set(scene.wire(trial), setting.name, value),), restart=False)
    except Refused as refusal:
        if "immutable" not in refusal.answer:
            unknown = setting.name not in trial.server.config
            error = f"{trial.server.version} has no such setting" if unknown else refusal.answer.rpartition(") - ")[2]
            return setting.but(error=scene.ctx.scrub(error), refused_generation=scene.cluster.generation)
        accepted = accepted.but(restart=True)
    scene.ctx.event("SettingAccepted", f"{setting.name} {'needs a restart' if accepted.restart else 'is applied live'}")
    return accepted


def _switch_log(scene: Scene, value: str) -> bool:
    """Whether every server has on disk the file that it would start from, were `appendonly` stored as `value`."""
    s = scene.snapshot
    changing = [member for member in s.live if member.server.config["appendonly"] != value]
    for member in changing:
        scene.wire(member).configure({"appendonly": value})
        if value == "no" and not s.cluster.spec.storage.ephemeral:
            scene.wire(member).do("BGSAVE", "SCHEDULE", unless=["in progress"])
    return not changing and all(member.answer and not member.server.persisting for member in s.needed)


def _announce(scene: Scene) -> None:
    """Peers use an announced address too, so one that does not lead to its server would split the cluster."""
    cluster, wrong = scene.cluster, exposure.misannounced(scene.snapshot)
    unreachable = []
    for member, reachable in zip(wrong, in_parallel(lambda member: _reachable(scene, member), wrong), strict=True):
        address = member.external if reachable else None
        if member.external and not reachable:
            unreachable.append(f"{member.pod} at {member.external.host}:{member.external.port}")
        if address != exposure.announced(cluster, member):
            scene.wire(member).configure(exposure.announcement(cluster, address, member.ip))
            place = f"{address.host}:{address.port}" if address else "its pod's address"
            scene.ctx.event("AddressAnnounced", f"{member.pod} now announces {place}")
    if unreachable:
        problem = f"cannot reach {', '.join(unreachable[:3])}; a pod announces its own address until its Service works"
        raise Failure(problem, reason="ExternalAddressUnreachable")


def _reachable(scene: Scene, member: Member) -> bool:
    if not member.external:
        return False
    wire = Wire(member.pod, member.external.host, member.external.port, scene.wire(member).login, scene.ctx.guard)
    try:
        return text(wire.ask("CLUSTER", "MYID")) == member.me.id
    except (NoAnswer, Refused):
        return False
    finally:
        wire.close()
