"""The `Evovox-Result` header of an upload's response."""

import json

import msgspec

from evovox.server.queries import UploadQuery, UploadResult

MAX_HEADER_BYTES = 3500  # by default, nginx allows 4 KiB for all headers of a proxied response


def format_result_header(result: UploadResult, query: UploadQuery) -> str:
    """Return `result` as ASCII JSON of at most `MAX_HEADER_BYTES`.

    If it is longer, the file names from `query` are removed from the warnings. If it is still
    longer, the last warnings are replaced by their count.
    """
    header = _serialize_result(result)
    if len(header) <= MAX_HEADER_BYTES:
        return header
    warnings = [
        warning.removeprefix(f"{query.name}: ").removeprefix(f"{query.output_name}: ")
        for warning in result.warnings or []
    ]
    header = _serialize_result(result, warnings=warnings)
    included_count = min(len(warnings), MAX_HEADER_BYTES)
    while len(header) > MAX_HEADER_BYTES:
        included_count -= 1
        omitted_count = len(warnings) - included_count
        notice = f"{omitted_count} more do not fit in this header; result_only=true returns all"
        header = _serialize_result(
            result,
            warnings=[*warnings[:included_count], notice],
            omitted_warning_count=omitted_count,
        )
    return header


def _serialize_result(result: UploadResult, **overrides: object) -> str:
    return json.dumps(msgspec.to_builtins(result) | overrides)
