"""The content of a report as plain data, and its rendering to one HTML file."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from evovox.arrays import Floats
from evovox.audio.writing import write_flac
from evovox.errors import InputError
from evovox.permissions import ReadPermissions
from evovox.storage import write_bytes


@dataclass(frozen=True)
class Plot:
    """A figure with a title and a caption. With `is_wide`, it takes the full page width."""

    title: str
    figure: Figure
    caption: str = ""
    is_wide: bool = False


@dataclass(frozen=True)
class Table:
    """A table of formatted cells. Each of `footnotes` defines a row or a column."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    footnotes: Sequence[str] = ()


@dataclass(frozen=True)
class PlayerTrack:
    """One version of a recording, as mono samples with their spectrogram."""

    label: str
    samples: Floats
    spectrogram: Figure


@dataclass(frozen=True)
class Player:
    """An audio player that switches between versions of a recording at the same position.

    Attributes:
        title: The heading.
        tracks: The versions, all of the same length.
        rate: Their sample rate in Hz.
        time_axis_bounds: The ends of the time axis, as fractions of a spectrogram's width.
        start_s: The offset of the tracks in the complete recording.
    """

    title: str
    tracks: Sequence[PlayerTrack]
    rate: int
    time_axis_bounds: tuple[float, float]
    start_s: float


Block = Plot | Table | Player


@dataclass(frozen=True)
class Section:
    """A heading, an introductory `text` and its blocks. A section without blocks is omitted."""

    title: str
    blocks: Sequence[Block]
    text: str = ""


@dataclass(frozen=True)
class Page:
    """A complete report.

    Attributes:
        title: The main heading.
        metadata: Labels and values, listed above the sections.
        sections: The body.
        warning: A highlighted message.
        conclusion: The main result, shown first.
    """

    title: str
    metadata: Mapping[str, str]
    sections: Sequence[Section] = ()
    warning: str = ""
    conclusion: str = ""

    def write_html(self, path: Path, permissions: ReadPermissions) -> None:
        """Write the page atomically, with its images and audio embedded.

        Args:
            path: The HTML file.
            permissions: Who may read it.
        """
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("evovox.reports"), autoescape=True
        )
        environment.globals |= {"to_image_uri": _to_image_uri, "to_audio_uri": _to_audio_uri}
        environment.filters["type_name"] = lambda block: type(block).__name__
        html = environment.get_template("page.html").render(page=self)
        write_bytes(path, html.encode(errors="replace"), permissions)


def check_page_path(path: Path) -> None:
    """Raise `InputError` unless `path` ends in .html or .htm."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: a report's name must end in .html")


def _to_data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _to_image_uri(figure: Figure, width_inches: float | None = None) -> str:
    if width_inches:
        figure.set_figwidth(width_inches)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="webp", dpi=170, pil_kwargs={"quality": 88, "method": 0})
    return _to_data_uri("image/webp", buffer.getvalue())


def _to_audio_uri(samples: Floats, rate: int) -> str:
    buffer = io.BytesIO()
    write_flac(buffer, samples, rate)
    return _to_data_uri("audio/flac", buffer.getvalue())
