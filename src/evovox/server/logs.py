"""A worker's log, which never contains an address, a credential or audio."""

import logging
import traceback

from aiohttp import web
from aiohttp.http import HttpProcessingError

logger = logging.getLogger("evovox")

_CLIENT_ERRORS = (HttpProcessingError, web.RequestPayloadError, ConnectionError)


def configure_logging() -> None:
    """Route every logger and Python warning of this process through the redacting formatter."""
    handler = logging.StreamHandler()
    handler.addFilter(_is_reportable)
    handler.setFormatter(_RedactingFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)


def _is_reportable(record: logging.LogRecord) -> bool:
    """Exclude what any client can cause: library warnings, malformed requests and disconnects."""
    error = record.exc_info and record.exc_info[1]
    is_error = record.levelno >= logging.ERROR and not isinstance(error, _CLIENT_ERRORS)
    return is_error or record.name == logger.name


class _RedactingFormatter(logging.Formatter):
    """Omits library messages and exception texts, which quote addresses, URLs and requests."""

    def format(self, record: logging.LogRecord) -> str:
        if record.name == logger.name:
            text = record.getMessage()
        else:
            text = f"Internal error in {record.name} ({record.filename}:{record.lineno})."
        if record.exc_info and (error := record.exc_info[1]):
            frames = "".join(traceback.format_tb(error.__traceback__))
            text += f"\nTraceback (most recent call last):\n{frames}{type(error).__name__}"
        return text
