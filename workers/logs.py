"""Logs: JSON lines in a pipe, readable lines on a terminal. Celery's own records take the same path."""

import logging
import sys
from typing import Any

import orjson
import structlog

from towline.workers.settings import settings

log: Any = structlog.get_logger()


def configure_logs(libraries: int = logging.WARNING) -> None:
    shared: list[Any] = [structlog.processors.add_log_level, structlog.processors.TimeStamper(fmt="iso")]
    # Plain tracebacks: the rich ones print local variables, which hold credentials.
    render: list[Any] = [structlog.processors.format_exc_info]
    if sys.stderr.isatty():
        render.append(structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback))
    else:
        render.append(structlog.processors.JSONRenderer(lambda line, **options: orjson.dumps(line, **options).decode()))
    structlog.configure(
        processors=shared + render,
        wrapper_class=structlog.make_filtering_bound_logger(settings().log_level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    formatter = structlog.stdlib.ProcessorFormatter
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(formatter(foreign_pre_chain=shared, processors=[formatter.remove_processors_meta, *render]))
    logging.basicConfig(handlers=[handler], level=libraries, force=True)
