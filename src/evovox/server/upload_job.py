"""Expands one upload in a separate process, where it can neither stall nor crash live calls.

The arguments are the model and an `UploadQuery` as JSON. Standard input and output are anonymous
files, so no audio remains on disk. The last line of standard error is an `UploadResult` as JSON.
"""

import os
import sys
from pathlib import Path

import msgspec

from evovox.audio.formats import RawFormat
from evovox.audio.reading import AudioReader
from evovox.bandwidth.arrays import BlockExpander
from evovox.bandwidth.files import write_expanded_file
from evovox.dsp.rates import FULLBAND_RATE
from evovox.errors import EvovoxError, InputError, format_error
from evovox.permissions import OWNER_ONLY
from evovox.server.queries import UploadQuery, UploadResult

_MAX_STEREO_HOURS = 6
_MAX_OUTPUT_SAMPLES = _MAX_STEREO_HOURS * 3600 * FULLBAND_RATE * 2
_MIN_FULLBAND_RATE = 44100
_NICE_INCREMENT = 3  # a third of a contended core on Linux; `job_process` protects the calls


def _expand_upload(model: str, query: UploadQuery) -> UploadResult:
    worker_pid = os.getppid()
    raw_format = RawFormat(query.encoding, query.rate, query.channels)
    with AudioReader(query.name, raw_format, open(sys.stdin.fileno(), "rb")) as reader:  # noqa: PTH123
        needs_upsampling = query.fullband and reader.rate < _MIN_FULLBAND_RATE
        expander = BlockExpander(
            reader.rate,
            reader.channel_count,
            model=model,
            strength=query.strength,
            force=query.force,
            output_rate=query.output_rate or (FULLBAND_RATE if needs_upsampling else None),
            cutoff=query.cutoff,
            look_ahead=True,
        )

        def check_progress(_fraction: float) -> None:
            """Exit if the worker has exited, and enforce the limit on the output's size."""
            if os.getppid() != worker_pid:
                sys.exit()
            duration_s = max(reader.duration_s, expander.duration_s)
            if duration_s * expander.output_rate * reader.channel_count > _MAX_OUTPUT_SAMPLES:
                raise InputError(
                    f"the output would exceed the limit of {_MAX_OUTPUT_SAMPLES:,} samples "
                    f"({_MAX_STEREO_HOURS} hours of stereo at 48 kHz)"
                )

        stdout_path = Path(f"/dev/fd/{sys.stdout.fileno()}")
        expansion = write_expanded_file(
            reader, expander, Path(query.output_name), OWNER_ONLY, check_progress, stdout_path
        )
    expanded_duration_s = sum(segment.end_s - segment.start_s for segment in expansion.stretches)
    return UploadResult(
        seconds=round(expansion.seconds, 2),
        rate=expansion.rate,
        channels=expansion.channels,
        expanded_seconds=round(expanded_duration_s / expansion.channels, 2),
        warnings=expansion.notes,
    )


def main(model: str, query_json: str) -> None:
    """Expand standard input into standard output with `model` and the options in `query_json`."""
    os.nice(_NICE_INCREMENT)
    try:
        result = _expand_upload(model, msgspec.json.decode(query_json, type=UploadQuery))
    except (EvovoxError, OSError, MemoryError) as error:
        result = UploadResult(error=format_error(error))
    sys.stderr.buffer.write(b"\n" + msgspec.json.encode(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
