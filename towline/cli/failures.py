"""Which errors a command reports in one line, with no traceback."""

import redis
from kombu.exceptions import OperationalError

from towline.workers.broker import explain_broker_error
from towline.workers.errors import Failure, Wait


def one_line(error: Exception) -> str | None:
    if isinstance(error, redis.RedisError | OperationalError):
        return explain_broker_error(error)
    return " ".join(str(error).split()) if isinstance(error, Failure | Wait | OSError) else None
