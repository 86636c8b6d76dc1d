"""One run of one task on one key: read the object, call the handler, then write children, status and Events."""

import traceback
from dataclasses import dataclass, replace
from typing import Literal

import orjson
import redis

from towline.workers import tally
from towline.workers.broker import Step, explain_broker_error
from towline.workers.cache import reading
from towline.workers.client import typed
from towline.workers.context import Context
from towline.workers.controller import Handler, Outcome, Task
from towline.workers.errors import Conflict, Failure, NotFound, Terminal, Wait
from towline.workers.objects import Object

_QUIET_CONFLICTS = 8


@dataclass(frozen=True)
class Verdict:
    state: Literal["done", "waiting", "conflict", "failed", "terminal"]
    text: str
    requeue_after: float | None = None
    notable: bool = True
    """False if nothing happened that is worth a log line."""
    gone: bool = False


def reconcile(ctx: Context, *, by_hand: bool) -> Verdict:
    try:
        return _attempt(ctx, by_hand)
    except Wait as wait:
        return _waiting(ctx, wait)
    except Exception as error:
        return _failed(ctx, error)


def first_read(task: Task, key: str, by_hand: bool) -> Step | None:
    """The cache read that a run begins with, so that it can travel with the claim."""
    if task.plain_kind and not (by_hand or task.live or task.on_delete):
        return reading("", task.plain_kind, key, task.labels)
    return None


def _attempt(ctx: Context, by_hand: bool) -> Verdict:
    task, kind = ctx.task, ctx.task.plain_kind
    if task.kind is None or kind is None:
        return _succeeded(ctx, _call(task.handler, ctx.key, ctx))
    if ("/" in ctx.key) == kind.namespaced and not task.selects(ctx.key):
        return Verdict("done", "left alone: its namespace is not watched", notable=False)
    if task.on_delete:
        return _handle_deletions(ctx)
    obj = ctx.get(kind, ctx.key, labels=task.labels, live=by_hand or task.live, whole=task.whole)
    if obj is None:
        # Children in other namespaces have no owner reference, so the garbage collector will not take them.
        if task.owns and not task.labels:
            ctx.prune_strays()
        return Verdict("done", "not found", notable=False, gone=True)
    ctx.run.object, ctx.run.generation = obj, obj.generation
    if obj.deleting and task.finalize and task.finalizer_name in obj.finalizers:
        outcome = _call(task.finalize, typed(task.kind, obj), ctx)
        if outcome.done and outcome.requeue_after is None:
            ctx.remove_finalizer(ctx.object, task.finalizer_name)
            return Verdict("done", ctx.scrub(outcome.result or "finalized"), gone=ctx.run.gone)
        return _succeeded(ctx, replace(outcome, done=False))
    if obj.deleting and not task.while_deleting:
        return Verdict("done", "being deleted", notable=False)
    subject = typed(task.kind, obj)
    if task.finalize and task.finalizer_name not in obj.finalizers:
        subject = typed(task.kind, ctx.add_finalizer(obj, task.finalizer_name))
    return _succeeded(ctx, _call(task.handler, subject, ctx))


def _call(handler: Handler, subject: object, ctx: Context) -> Outcome:
    returned = handler(subject, ctx)
    if returned is None or isinstance(returned, str):
        return Outcome(returned or "")
    if not isinstance(returned, Outcome):
        raise Terminal(f"{ctx.task.name} returned a {type(returned).__name__}; return an Outcome, a string or None")
    return returned


def _handle_deletions(ctx: Context) -> Verdict:
    name, results = f"tl:departed:{ctx.run.lease.item}", []
    broker = ctx.run.lease.tab.broker
    for uid, last in broker.redis.hgetall(name).items():
        results.append(_call(ctx.task.handler, Object(orjson.loads(last)), ctx).result or "handled")
        broker.redis.hdel(name, uid)
    return Verdict("done", ctx.scrub("; ".join(results)) or "no deletion to handle", notable=bool(results))


def _succeeded(ctx: Context, outcome: Outcome) -> Verdict:
    task, run = ctx.task, ctx.run
    if outcome.children is not None:
        ctx.apply_children(outcome.children)
    if outcome.status is not None:
        ctx.set_status(outcome.status)
    if task.condition and task.condition not in run.conditions:
        if outcome.done:
            ctx.set_condition(task.condition, True, "Succeeded")
        else:
            ctx.set_condition(task.condition, False, "InProgress", outcome.result)
    _write_status(ctx)
    news = ctx.changed or ctx.recovering
    text = ctx.scrub(outcome.result) if outcome.result else "brought up to date" if news else "unchanged"
    if news and outcome.done and run.object and task.succeeded is not None:
        ctx.event(task.succeeded or f"{task.name}Succeed", text)
    notable = news or (bool(outcome.result) and not task.every and not task.triggered)
    return Verdict("done" if outcome.done else "waiting", text, outcome.requeue_after, notable)


def _write_status(ctx: Context) -> None:
    run = ctx.run
    if run.object and not run.gone and (run.status is not None or run.conditions):
        try:
            ctx.save_status()
        except NotFound:
            run.gone = True


def _waiting(ctx: Context, wait: Wait) -> Verdict:
    if wait.reason and ctx.task.condition:
        ctx.set_condition(ctx.task.condition, False, wait.reason, str(wait))
    try:
        _write_status(ctx)
    except Exception as error:
        return _failed(ctx, error)
    return Verdict("waiting", ctx.scrub(str(wait)), wait.after, notable=ctx.changed)


def _failed(ctx: Context, error: Exception) -> Verdict:
    task, known = ctx.task, error if isinstance(error, Failure) else None
    if isinstance(error, redis.RedisError) and _raised_by_engine(error):
        return Verdict("failed", explain_broker_error(error))
    text = ctx.scrub(str(error) if known else f"{type(error).__name__}: {error}")
    if isinstance(error, Conflict) and ctx.attempt <= _QUIET_CONFLICTS:
        return Verdict("conflict", text, notable=False)
    if not known:
        tally.count("panics", task.name)
        ctx.log.error(
            "the handler crashed", traceback=ctx.run.scrubber.scrub("".join(traceback.format_exception(error)))
        )
    named = known.reason if known else None
    if task.failed is not None:
        for subject in filter(None, [ctx.run.object, *(known.also if known else ())]):
            ctx.event(named or task.failed or f"{task.name}Failed", text, on=subject, warning=True)
    if task.condition:
        ctx.set_condition(task.condition, False, named or "Error", text)
    try:
        _write_status(ctx)
    except (Failure, Wait, redis.RedisError):
        # The handler's error outranks this one, but even a terminal error must be retried until it is on record.
        return Verdict("failed", text)
    return Verdict("terminal" if isinstance(error, Terminal) else "failed", text)


def _raised_by_engine(error: Exception) -> bool:
    """A handler may use Redis servers of its own, whose errors are the handler's."""
    return any(
        frame.f_globals["__name__"] == "towline.workers.broker" for frame, _ in traceback.walk_tb(error.__traceback__)
    )
