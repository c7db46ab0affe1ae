"""Arguments and options that several commands share."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

PIPE_NAME = "-"  # in place of a path: standard input or standard output
_CHANNEL_MODEL_HELP = (
    "The simulated channel: plain, g711 (or pstn), g711-alaw, g726, gsm, amr, opus, g722, "
    "opus-wb, lowpass-HZ, random (a random telephone channel) or any."
)

make_output_option = partial(typer.Option, "--output", "-o")
make_model_option = partial(typer.Option, "--model", metavar="NAME|FILE")
make_channel_option = partial(typer.Option, "--line", metavar="NAME", help=_CHANNEL_MODEL_HELP)
_make_raw_option = partial(typer.Option, rich_help_panel="Headerless audio")
_make_worker_option = partial(typer.Option, rich_help_panel="Workers")
_make_metric_option = partial(typer.Option, rich_help_panel="Judge (a quality metric)")

CorpusArgument = Annotated[
    Path,
    typer.Argument(help="A directory of audio, with one subdirectory per speaker."),
]
RunDirectoryOption = Annotated[
    Path,
    make_output_option(metavar="RUN", help="The run directory. The same command resumes the run."),
]
ModelOption = Annotated[str, make_model_option(help="default, telephone, thesis, or a model file.")]
ChannelModelOption = Annotated[str, make_channel_option()]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace existing output.")]
SeedOption = Annotated[
    int,
    typer.Option(min=0, max=2**32 - 1, metavar="N", help="The same seed gives the same result."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]

EncodingOption = Annotated[
    str | None,
    _make_raw_option(
        metavar="NAME",
        help="The input's encoding: s16le, mulaw, alaw, vox, gsm, g726-32, g726le-32 and others.",
    ),
]
RateOption = Annotated[int | None, _make_raw_option(metavar="HZ", help="The input's sample rate.")]
OutputEncodingOption = Annotated[
    str | None,
    _make_raw_option(
        metavar="NAME",
        help="The encoding of piped output: s16le, mulaw, alaw or f32le.",
        show_default="s16le",
    ),
]
ChannelCountOption = Annotated[
    int, _make_raw_option("--channels", metavar="N", help="The number of interleaved channels.")
]

MetricOption = Annotated[
    str | None,
    _make_metric_option(
        "--judge",
        metavar="NAME|MODULE:FUNCTION",
        help="opinion, pesq, visqol, words, or your function of (samples, rate). Higher is better.",
    ),
]
MetricCommandOption = Annotated[
    str | None,
    _make_metric_option(
        "--judge-command",
        metavar="'PROGRAM ARGS'",
        help="A program that takes WAV files as further arguments, and prints one score per file.",
    ),
]
MetricTimeoutOption = Annotated[
    float,
    _make_metric_option(
        "--judge-timeout",
        metavar="SECONDS",
        help="The timeout for a batch of about 200 s of audio.",
    ),
]
RecogniserOption = Annotated[
    str | None,
    _make_metric_option(
        metavar="NAME|FILE",
        help="For --judge words: an `evovox words` model, or a Hugging Face model such as "
        "openai/whisper-base.",
        show_default="pocketsphinx",
    ),
]
LanguageOption = Annotated[
    str | None,
    _make_metric_option(
        metavar="CODE",
        help="The language for a Whisper model, such as en.",
        show_default="detected",
    ),
]
MetricRateOption = Annotated[
    int | None,
    _make_metric_option(
        "--output-rate",
        metavar="HZ",
        help="The sample rate of the audio that is scored.",
        show_default="16000",
    ),
]

WorkerCountOption = Annotated[
    int | None,
    _make_worker_option(
        "--workers", metavar="N", help="The number of local workers.", show_default="one per core"
    ),
]
SchedulerOption = Annotated[
    str | None, _make_worker_option(metavar="ADDRESS", help="Use this Dask scheduler's workers.")
]
TlsCaOption = Annotated[
    Path | None, _make_worker_option(exists=True, help="The cluster's CA certificate.")
]
TlsCertOption = Annotated[
    Path | None, _make_worker_option(exists=True, help="This client's certificate.")
]
TlsKeyOption = Annotated[
    Path | None, _make_worker_option(exists=True, help="This client's private key.")
]
