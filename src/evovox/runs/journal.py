"""The append-only log of a run's evaluations, with one JSON line for each."""

from pathlib import Path

import msgspec

from evovox.errors import InputError
from evovox.storage import write_bytes


class JournalEntry(msgspec.Struct, omit_defaults=True):
    """The result of evaluating one genome.

    Attributes:
        objective_value: Lower is better. None if the evaluation failed.
        details: Further results of the evaluation, by name.
        failure: The cause of a failure.
        worker: The worker's "host:pid:thread".
        duration_s: The time that the worker spent.
        finished_s: The stage's running time at the end, without pauses between resumptions.
    """

    stage: str
    genome: str
    objective_value: float | None = msgspec.field(name="error")
    details: dict[str, list[float]] = {}
    failure: str = ""
    worker: str = ""
    duration_s: float = msgspec.field(default=0.0, name="seconds")
    finished_s: float = 0.0


class Journal:
    """The history.jsonl of a run directory. Opening a damaged one raises `InputError`."""

    def __init__(self, run_directory: Path) -> None:
        self._path = run_directory / "history.jsonl"
        content = self._path.read_bytes() if self._path.exists() else b""
        self._valid_size = content.rfind(b"\n") + 1  # a kill can truncate the last line
        try:
            decoder = msgspec.json.Decoder(JournalEntry)
            self._entries = decoder.decode_lines(content[: self._valid_size])
        except msgspec.DecodeError as error:
            raise InputError(f"{self._path}: damaged ({error})") from None

    def get_entries(self, stage: str) -> list[JournalEntry]:
        """Return the entries of the stage named `stage`, in order of completion."""
        return [entry for entry in self._entries if entry.stage == stage]

    def append(self, entry: JournalEntry) -> None:
        """Write `entry` to the file immediately."""
        if not self._valid_size:
            write_bytes(self._path, b"")  # applies the run directory's permissions
        with self._path.open("ab") as file:
            file.truncate(self._valid_size)
            self._valid_size += file.write(msgspec.json.encode(entry) + b"\n")
        self._entries.append(entry)
