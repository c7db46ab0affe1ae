"""The `evovox words recognize` and `evovox words spot` commands, which need no extra."""

import json
from pathlib import Path
from typing import Annotated

import typer

from evovox.cli import options
from evovox.cli.batch import JobWarnings, check_batch_result
from evovox.cli.compilation import show_compile_notice
from evovox.cli.options import PIPE_NAME
from evovox.cli.terminal import MessageOnlyProgress, check_standard_output, escape_unprintable

_ModelPathOption = Annotated[
    Path, typer.Option("--model", metavar="MODEL", help="A model file, or a run directory.")
]


def recognize(
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", help="Audio files, directories, or - for a pipe."),
    ],
    model_path: _ModelPathOption,
    with_confidences: Annotated[
        bool, typer.Option("--confidences", help="Add a tab, and each word's confidence.")
    ] = False,
    encoding: options.EncodingOption = None,
    rate: options.RateOption = None,
    channel_count: options.ChannelCountOption = 1,
) -> None:
    """Print each file's path, a tab, and its words. Other speech and noise are rejected."""
    from evovox.audio.batch import run_batch
    from evovox.audio.formats import RawFormat
    from evovox.audio.jobs import FileJob, find_jobs
    from evovox.cli.inputs import open_input
    from evovox.words.front_ends import SAMPLE_RATE
    from evovox.words.recogniser import collect_speech, load_recogniser

    recogniser = load_recogniser(model_path)
    raw = RawFormat(encoding, rate, channel_count)

    def print_words(name: str) -> None:
        with open_input(name, raw) as stream:
            speech = collect_speech(stream.blocks, stream.rate, name)
        detections = recogniser.recognize_with_confidences(speech, SAMPLE_RATE)
        columns = [name, " ".join(word for word, _ in detections)]
        if with_confidences:
            columns.append(" ".join(f"{confidence:.3f}" for _, confidence in detections))
        print(*map(escape_unprintable, columns), sep="\t", flush=True)

    def process_job(job: FileJob, _: object) -> JobWarnings:
        print_words(str(job.input_path))
        return JobWarnings([])

    paths = [path for path in inputs if str(path) != PIPE_NAME]
    jobs = find_jobs(paths)
    check_standard_output([*inputs, *(job.input_path for job in jobs if not job.may_be_non_audio)])
    with show_compile_notice():
        if paths != inputs:
            print_words(PIPE_NAME)
        if paths:
            batch = run_batch(jobs, process_job, "Recognising", 1, MessageOnlyProgress())
            check_batch_result(batch, paths)


def spot(
    input_name: Annotated[
        str, typer.Argument(metavar="INPUT", help="An audio file, or - for a live pipe.")
    ],
    model_path: _ModelPathOption,
    threshold: Annotated[
        float | None,
        typer.Option(
            metavar="P", help="The minimum confidence, up to 1.", show_default="set by training"
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object per word.")
    ] = False,
    encoding: options.EncodingOption = None,
    rate: options.RateOption = None,
    channel_count: options.ChannelCountOption = 1,
) -> None:
    """Print each word as it is detected: its start in seconds, the word, and its confidence."""
    from evovox.audio.formats import RawFormat
    from evovox.cli.inputs import open_input
    from evovox.words import SpottedWord, Spotter, load_recogniser

    def print_detections(detections: list[SpottedWord]) -> None:
        for start_s, word, confidence in detections:
            record = {"start_s": start_s, "word": word, "confidence": round(confidence, 3)}
            text = f"{start_s:.2f}\t{escape_unprintable(word)}\t{confidence:.3f}"
            print(json.dumps(record) if as_json else text, flush=True)

    check_standard_output([input_name])
    recogniser = load_recogniser(model_path)
    with show_compile_notice():
        # Validate the model and the threshold, and load the kernels, before audio is queued.
        Spotter(recogniser, threshold=threshold).flush()
        with open_input(input_name, RawFormat(encoding, rate, channel_count)) as stream:
            spotter = Spotter(
                recogniser, stream.rate, channels=stream.channel_count, threshold=threshold
            )
            for block in stream.blocks:
                print_detections(spotter.process(block))
            print_detections(spotter.flush())
