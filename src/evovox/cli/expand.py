"""The `evovox expand` command."""

import os
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evovox.cli import options
from evovox.cli.batch import check_batch_result
from evovox.cli.compilation import show_compile_notice
from evovox.cli.options import PIPE_NAME
from evovox.cli.terminal import check_standard_output, print_json, print_message, show_progress
from evovox.errors import InputError, require_extra

if TYPE_CHECKING:
    from evovox.audio.formats import RawFormat
    from evovox.audio.jobs import FileJob
    from evovox.bandwidth.files import Expansion

_MAX_LISTED_SEGMENTS = 40


def expand(
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="Files, directories, or - for a pipe.")
    ],
    output: Annotated[
        str | None,
        options.make_output_option(
            metavar="OUT",
            help="A .wav, .flac, .mp3, .m4a, .mp4, .mov, .mkv, .webm, .aiff, .opus or .raw file, "
            "a directory, or - for raw samples.",
            show_default="next to the input, with -wide in its name",
        ),
    ] = None,
    model_source: options.ModelOption = "default",
    strength: Annotated[
        float, typer.Option(help="The gain of the added signal; 0 only resamples.")
    ] = 1.0,
    force: Annotated[
        bool,
        typer.Option("--force", help="Replace everything above 4 kHz, or above --cutoff."),
    ] = False,
    output_rate: Annotated[
        int | None,
        typer.Option(
            metavar="HZ",
            help="16000, 22050, 24000, 32000, 44100 or 48000.",
            show_default="16000, or the input's rate if higher",
        ),
    ] = None,
    cutoff: Annotated[
        float | None,
        typer.Option(
            metavar="HZ",
            help="Fill everything above this frequency, 3400 to 12000.",
            show_default="detected for each voice",
        ),
    ] = None,
    keep_format: Annotated[
        bool,
        typer.Option(
            "--keep-format", help="Write the input's format instead of WAV, unless -o names a file."
        ),
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the expanded segments as JSON.")
    ] = False,
    overwrite: options.OverwriteOption = False,
    report_path: Annotated[
        Path | None,
        typer.Option(
            "--report",
            metavar="PAGE.html",
            help="Also write a page with spectrograms and audio, before and after.",
        ),
    ] = None,
    worker_count: options.WorkerCountOption = None,
    encoding: options.EncodingOption = None,
    rate: options.RateOption = None,
    channel_count: options.ChannelCountOption = 1,
    output_encoding: options.OutputEncodingOption = None,
) -> None:
    """Restore the missing frequencies of band-limited speech."""
    from evovox.audio.formats import RawFormat
    from evovox.bandwidth.channel import validate_cutoff, validate_output_rate, validate_strength
    from evovox.bandwidth.model_file import load_model

    raw = RawFormat(encoding, rate, channel_count)
    input_paths = [Path(name) for name in inputs]
    input_path = input_paths[0]
    model = load_model(model_source)
    # Batch manifests store a hash of this dictionary's repr, so its keys and order are fixed.
    settings = {
        "model": model,
        "strength": validate_strength(strength),
        "force": force,
        "output_rate": None if output_rate is None else validate_output_rate(output_rate),
        "cutoff": validate_cutoff(cutoff, model),
    }
    is_piped = PIPE_NAME in (*inputs, output)
    is_batch = len(input_paths) > 1 or input_path.is_dir()
    writes_stdout = is_piped and output in (None, PIPE_NAME)
    names_file = bool(output) and not is_batch and not _is_directory(output or "")
    if is_batch and is_piped:
        raise InputError("A pipe carries one recording: give one file or - as the input.")
    if report_path and (is_batch or is_piped):
        raise InputError("--report shows one file. Give one input file, and a file for -o.")
    if as_json and writes_stdout:
        raise InputError(
            "--json and the samples cannot share standard output. Name a file with -o."
        )
    if not is_batch:
        check_standard_output(inputs)
    for option, is_ignored, scope in (
        ("--workers", worker_count is not None and not is_batch, "several files"),
        (
            "--keep-format",
            keep_format and (names_file or is_piped),
            "directories and default names",
        ),
        ("--output-encoding", output_encoding and not writes_stdout, "-o -"),
        ("--overwrite", overwrite and writes_stdout, "output to files"),
    ):
        if is_ignored:
            print_message(f"{option} has no effect here: it applies to {scope}.")
    with show_compile_notice():
        if writes_stdout:
            from evovox.cli.piping import expand_to_stdout

            expand_to_stdout(inputs[0], raw, output_encoding or "s16le", settings)
        elif is_piped:
            from evovox.cli.piping import expand_stdin_to_file

            output_path = Path(output or "")
            result = expand_stdin_to_file(output_path, raw, overwrite, settings)
            _print_result(input_path, output_path, result, as_json)
        elif is_batch:
            from evovox.audio.jobs import plan_jobs

            jobs = plan_jobs(input_paths, Path(output) if output else None, keep_format)
            _expand_batch(input_paths, jobs, raw, overwrite, as_json, worker_count, settings)
        else:
            output_path = _resolve_output_path(input_path, output, keep_format)
            model_name = Path(model_source).name
            settings |= {"raw": raw}
            _expand_single_file(
                input_path, output_path, overwrite, as_json, report_path, model_name, settings
            )


def _is_directory(output: str) -> bool:
    return Path(output).is_dir() or output.endswith(("/", os.sep))


def _resolve_output_path(input_path: Path, output: str | None, keep_format: bool) -> Path:
    from evovox.audio.jobs import get_default_output_path, get_output_name

    if not output:
        output_path = get_default_output_path(input_path, keep_format)
    elif _is_directory(output):
        output_path = Path(output, get_output_name(Path(input_path.name), keep_format))
    else:
        return Path(output)
    if keep_format and output_path.suffix != input_path.suffix:
        print_message(f"{input_path}: its format cannot hold the result, so it becomes WAV.")
    return output_path


def _expand_single_file(
    input_path: Path,
    output_path: Path,
    overwrite: bool,
    as_json: bool,
    report_path: Path | None,
    model_name: str,
    settings: dict[str, Any],
) -> None:
    from evovox.bandwidth.files import expand_file
    from evovox.storage import check_output_path, remove_stale_scratch_files

    if report_path:
        with require_extra("report"):
            from evovox.reports.page import check_page_path
            from evovox.reports.recording import write_recording_report

        check_page_path(report_path)
        check_output_path(report_path, input_path, overwrite)
    input_path.stat()  # report a missing input before any other error
    remove_stale_scratch_files(output_path.parent)
    with show_progress() as progress:
        progress.start_task(f"Expanding {input_path.name}", 1)
        result = expand_file(
            input_path, output_path, overwrite=overwrite, on_progress=progress.advance, **settings
        )
    _print_result(input_path, output_path, result, as_json)
    if report_path:
        write_recording_report(input_path, report_path, result.stretches, model_name, **settings)
        print_message(f"Wrote {report_path}.")


def _expand_batch(
    input_paths: list[Path],
    jobs: list["FileJob"],
    raw: "RawFormat",
    overwrite: bool,
    as_json: bool,
    worker_count: int | None,
    settings: dict[str, Any],
) -> None:
    from evovox.audio.batch_outputs import write_batch_outputs
    from evovox.audio.formats import RawFormat
    from evovox.bandwidth.files import expand_file
    from evovox.runs.executor_config import ExecutorConfig

    model = settings["model"]
    manifest_settings = settings | {"model": (model.config, model.fingerprint)}

    def get_settings(job: "FileJob") -> str:
        return repr(manifest_settings | {"raw": job.select_raw_format(raw) or RawFormat()})

    def process_job(job: "FileJob", on_progress: Callable[[float], None]) -> "Expansion":
        assert job.output_path
        return expand_file(
            job.input_path,
            job.output_path,
            overwrite=True,
            raw=job.select_raw_format(raw),
            on_progress=on_progress,
            **settings,
        )

    audio_jobs = [job for job in jobs if not job.may_be_non_audio]
    unaffected_count = sum(not job.select_raw_format(raw) for job in audio_jobs)
    if raw.specified_options and unaffected_count:
        print_message(
            f"{raw.specified_options} did not apply to {unaffected_count} files whose names "
            "determine their encoding."
        )
    if as_json:
        check_standard_output(job.input_path for job in audio_jobs)
    thread_count = ExecutorConfig(worker_count).local_worker_count
    with show_progress() as progress:
        batch = write_batch_outputs(
            jobs, process_job, get_settings, overwrite, "Expanding", thread_count, progress
        )
    if batch.has_audio:
        results = batch.results
        expanded_count = sum(bool(result.stretches) for result in results.values())
        minutes = sum(result.seconds for result in results.values()) / 60
        summary = f"{expanded_count} expanded ({minutes:.1f} min)"
        if unchanged_count := len(results) - expanded_count:
            summary += f", {unchanged_count} with nothing to expand"
        print_message(f"{summary}{batch.format_other_counts()}.")
        if as_json:
            completed_jobs = [job for job in jobs if job in results]
            print_json(
                [
                    _to_record(job.input_path, job.output_path, results[job])
                    for job in completed_jobs
                ]
            )
    check_batch_result(batch, input_paths)


def _print_result(input_path: Path, output_path: Path, result: "Expansion", as_json: bool) -> None:
    from evovox.bandwidth.segments import format_timestamp

    if as_json:
        print_json(_to_record(input_path, output_path, result))
    else:
        for segment in result.stretches[:_MAX_LISTED_SEGMENTS]:
            channel = f", channel {segment.channel}" if result.channels > 1 else ""
            interval = f"{format_timestamp(segment.start_s)} to {format_timestamp(segment.end_s)}"
            print_message(f"Expanded {interval}{channel}: {segment.format_band()}")
        if (omitted_count := len(result.stretches) - _MAX_LISTED_SEGMENTS) > 0:
            print_message(f"And {omitted_count} more segments; --json lists them all.")
    for warning in result.notes:
        print_message(warning)
    print_message(f"Wrote {output_path}: {result.seconds:.1f} s at {result.rate} Hz.")


def _to_record(input_path: Path, output_path: Path | None, result: "Expansion") -> dict[str, Any]:
    return {"input": str(input_path), "output": str(output_path), **asdict(result)}
