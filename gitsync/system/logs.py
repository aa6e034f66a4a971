"""Logs go to standard error: readable on a terminal, JSON elsewhere, and always masked."""

import logging
import sys
from typing import Any

import structlog
from structlog.typing import EventDict, Processor

from gitsync.model.secrets import mask_all, mask_message

LEVELS = ("debug", "info", "warning", "error")


def _masked(_logger: Any, _method: str, event: EventDict) -> EventDict:
    plain = (str, int, float, list, dict, type(None))
    values = ((k, v if isinstance(v, plain) else str(v)) for k, v in event.items())
    return {k: mask_message(v) if isinstance(v, str) else mask_all(v) for k, v in values}


def _stack_first(_logger: Any, _method: str, event: EventDict) -> EventDict:
    """Starts the line with the stack's name. structlog would print `stack` as a traceback."""
    if stack := event.pop("stack", None):
        event["event"] = f"{stack}: {event['event']}"
    return event


def configure_logs(level: str, *, as_json: bool) -> None:
    terminal = sys.stderr.isatty() and not as_json
    shared: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="%H:%M:%S" if terminal else "iso", utc=not terminal),
        # Plain text, so that it can be masked and shows no local variables.
        structlog.processors.format_exc_info,
    ]
    rendering: list[Processor] = [structlog.processors.JSONRenderer()]
    if terminal:
        console = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        rendering = [_stack_first, console]
    structlog.configure(
        processors=[*shared, _masked, *rendering],
        wrapper_class=structlog.make_filtering_bound_logger(getattr(logging, level.upper())),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    libraries = logging.StreamHandler(sys.stderr)
    libraries.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=shared,
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                _masked,
                *rendering,
            ],
        )
    )
    logging.basicConfig(level=logging.WARNING, handlers=[libraries], force=True)
