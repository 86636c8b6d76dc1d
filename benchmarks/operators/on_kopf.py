"""The Widget controller on kopf, tuned: async handlers, one aiohttp session, Events off the critical path."""

import asyncio
import os
import ssl
from typing import Any

import aiohttp
import kopf

from benchmarks.operators.load import BLOCK_SECONDS, compute

WIDGETS = ("example.towline.dev", "v1", "widgets")
SERVER, TOKEN, CA_FILE = (os.environ[f"BENCH_{name}"] for name in ("SERVER", "TOKEN", "CA_FILE"))


@kopf.on.login()
def login(**_: Any) -> kopf.ConnectionInfo:
    return kopf.ConnectionInfo(server=SERVER, token=TOKEN, ca_path=CA_FILE)


@kopf.on.startup()
async def start(settings: kopf.OperatorSettings, memo: kopf.Memo, **_: Any) -> None:
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.queueing.worker_limit = 20
    settings.queueing.idle_timeout = 0.01
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=CA_FILE))
    memo.session = aiohttp.ClientSession(SERVER, connector=connector, headers={"Authorization": f"Bearer {TOKEN}"})
    memo.events = asyncio.Queue()
    memo.posters = [asyncio.create_task(_post_events(memo)) for _ in range(20)]
    print("operator started", flush=True)


async def _post_events(memo: kopf.Memo) -> None:
    while True:
        subject = await memo.events.get()
        event = {
            "metadata": {"generateName": "widget-"},
            "involvedObject": subject,
            "type": "Normal",
            "reason": "Synced",
        }
        async with memo.session.post(f"/api/v1/namespaces/{subject['namespace']}/events", json=event) as reply:
            await reply.read()


async def sync(body: kopf.Body, name: str, namespace: str, patch: kopf.Patch, memo: kopf.Memo, **_: Any) -> None:
    compute()
    if BLOCK_SECONDS:
        await asyncio.sleep(BLOCK_SECONDS)
    print("handled", flush=True)
    size, owner = body["spec"]["size"], dict(kopf.build_owner_reference(body))
    child = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"size": str(size)}}
    async with memo.session.patch(
        f"/api/v1/namespaces/{namespace}/configmaps/{name}-widget?fieldManager=kopf&force=true",
        json=child | {"metadata": {"name": f"{name}-widget", "ownerReferences": [owner]}},
        headers={"Content-Type": "application/apply-patch+yaml"},
    ) as reply:
        reply.raise_for_status()
        await reply.read()
    patch.status["size"] = size
    memo.events.put_nowait(dict(kopf.build_object_reference(body)))


if os.environ["BENCH_STYLE"] == "handlers":
    kopf.on.create(*WIDGETS)(kopf.on.update(*WIDGETS)(sync))
else:
    kopf.on.event(*WIDGETS, when=lambda spec, status, **_: spec.get("size") != status.get("size"))(sync)
