"""The `evovox telephone` command."""

from pathlib import Path
from typing import Annotated

import typer

from evovox.cli import options
from evovox.cli.batch import JobWarnings, check_batch_result
from evovox.cli.terminal import print_message, show_progress
from evovox.errors import require_extra


@require_extra("lines")
def telephone(
    input_path: Annotated[
        Path, typer.Argument(metavar="INPUT", help="An audio file, or a directory of them.")
    ],
    output_path: Annotated[
        Path,
        options.make_output_option(
            metavar="OUT", help="A file or a directory. The output has the channel's sample rate."
        ),
    ],
    channel_name: options.ChannelModelOption = "g711",
    seed: options.SeedOption = 0,
    overwrite: options.OverwriteOption = False,
    worker_count: options.WorkerCountOption = None,
) -> None:
    """Pass speech through a simulated telephone channel, with its real codec."""
    from evovox.audio.batch_outputs import write_batch_outputs
    from evovox.audio.jobs import FileJob, get_output_name, plan_jobs
    from evovox.augmentation.channels import get_channel_model, resolve_channel_name, transmit_file
    from evovox.runs.executor_config import ExecutorConfig
    from evovox.runs.run import make_rng
    from evovox.storage import escape_filename

    channel_name = resolve_channel_name(channel_name)
    if not input_path.is_dir():
        if output_path.is_dir():
            output_path /= get_output_name(Path(input_path.name))
        channel_model = get_channel_model(channel_name, make_rng(seed, "line"))
        for warning in transmit_file(input_path, output_path, channel_model, overwrite):
            print_message(warning)
        print_message(f"Wrote {output_path}.")
        return

    def get_seed_name(job: FileJob) -> str:
        return escape_filename(job.input_path.relative_to(input_path).as_posix())

    def get_settings(job: FileJob) -> str:
        return repr(("telephone", channel_name, seed, get_seed_name(job)))

    def process_job(job: FileJob, _: object) -> JobWarnings:
        assert job.output_path
        channel_model = get_channel_model(channel_name, make_rng(seed, get_seed_name(job)))
        return JobWarnings(
            transmit_file(job.input_path, job.output_path, channel_model, overwrite=True)
        )

    thread_count = ExecutorConfig(worker_count).local_worker_count
    with show_progress() as progress:
        jobs = plan_jobs([input_path], output_path)
        batch = write_batch_outputs(
            jobs, process_job, get_settings, overwrite, "Transmitting", thread_count, progress
        )
    if batch.has_audio:
        print_message(
            f"{len(batch.results)} written to {output_path}{batch.format_other_counts()}."
        )
    check_batch_result(batch, [input_path])
