"""Loaded into a stack, it has every message delivered twice."""

import orjson
from kombu.transport.virtual import Transport

from towline.workers.runtime import runtime

_deliver = Transport._deliver


def _twice(self, message, queue):
    properties = message["properties"]
    if queue.startswith("towline.") and not properties["delivery_tag"].endswith("again"):
        repeat = message | {"properties": properties | {"delivery_tag": properties["delivery_tag"] + "again"}}
        runtime().broker.redis.rpush(queue, orjson.dumps(repeat))
        print("repeated a message", flush=True)
    _deliver(self, message, queue)


Transport._deliver = _twice
