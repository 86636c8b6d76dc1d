"""No Secret data reaches Redis, Flower, a log, an Event or a status."""

import base64
import json

import orjson
import pytest

from towline import ConfigMap, Failure, Object, Secret, secret_text
from towline.testing import events_of, wait_until
from towline.workers.secrecy import Scrubber, cacheable

PASSWORD = "correct-horse-battery"
ENCODED = base64.b64encode(PASSWORD.encode()).decode()


def everything_in(broker):
    readers = {
        b"string": broker.get,
        b"hash": broker.hgetall,
        b"set": broker.smembers,
        b"list": lambda key: broker.lrange(key, 0, -1),
        b"zset": lambda key: broker.zrange(key, 0, -1),
        b"none": str,
    }
    return repr({key: readers[broker.type(key)](key) for key in broker.keys()})  # noqa: SIM118


def test_a_secret_that_is_read_copied_and_quoted_in_an_error_stays_secret(rig, lab):
    # kubectl repeats the whole manifest in an annotation.
    lab.hub.kubectl(
        "apply", "-f", "-", stdin=json.dumps(Secret("vault", rig.namespace, stringData={"password": PASSWORD}))
    )
    rig.create("copier", secretChild="vault")
    rig.create("leaky", secret="vault", outcome="crash")
    rig.ready("copier")
    assert secret_text(rig.get("copier-copy", Secret), "password") == PASSWORD
    assert rig.ready("leaky", "False")["message"] == "ValueError: cannot log in with ***"
    wait_until(
        lambda: rig.events("leaky", "SyncProbeFailed") and rig.stack.flower("/api/tasks?state=FAILURE&search=leaky")
    )
    with rig.stack.broker.client() as broker:
        wait_until(lambda: "copier-copy" in (held := everything_in(broker)) and '"name":"vault"' in held)
        places = {"redis": everything_in(broker)}
    places |= {
        "flower": repr([rig.stack.flower("/api/tasks"), rig.stack.flower("/api/workers?refresh=1")]),
        "logs": rig.stack.logs(),
        "events": repr(events_of(lab.hub, rig.get("leaky"))),
        "status": repr(rig.get("leaky")),
    }
    rig.hub.delete(rig.get("leaky"), guard=False)
    assert "Traceback" in places["logs"]
    secrets = (PASSWORD, ENCODED, rig.stack.broker.password, rig.stack.user.token)
    assert [place for place, text in places.items() if any(secret in text for secret in secrets)] == []


@pytest.mark.parametrize(
    "obj",
    [
        Secret("a", "b", data={"key": ENCODED}),
        Secret("a", "b", stringData={"key": PASSWORD}),
        ConfigMap("a", "b", spec={"manifests": [Secret("inner", data={"key": ENCODED})]}),
        ConfigMap("a", "b", spec={"annotations": {"kubectl.kubernetes.io/last-applied-configuration": PASSWORD}}),
    ],
)
def test_secret_content_is_withheld_from_the_cache_and_cannot_be_written_back(obj, hub):
    cached = cacheable(obj)
    assert PASSWORD.encode() not in cached
    assert ENCODED.encode() not in cached
    with pytest.raises(Failure, match="read without its Secret data"):
        hub.replace(Object(orjson.loads(cached)))
    scrubber = Scrubber()
    scrubber.objects.append(obj)
    assert scrubber.scrub(f"bad value {PASSWORD}") == "bad value ***"
