"""Copies a file's video, subtitles, tags, chapters and cover art, and reports what is dropped."""

import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.stream import Discard, Disposition

from evovox.audio import metadata
from evovox.audio.binary import read_at
from evovox.audio.edit_lists import Edit, has_inner_cuts, read_edit_lists, write_edit_lists
from evovox.audio.metadata import Chapter, CoverArt, Tags, select_portable_tags
from evovox.audio.output_formats import OutputFormat
from evovox.audio.packets import shift_packet
from evovox.audio.parts import find_parts, get_demuxer_name
from evovox.audio.reading import AudioReader
from evovox.errors import InputError

_MILLISECOND = Fraction(1, 1000)
_MIME_TYPES = {"mjpeg": "image/jpeg", "png": "image/png", "gif": "image/gif", "bmp": "image/bmp"}
_STREAM_LABELS = {"video": "the video", "subtitle": "subtitles", "attachment": "an attachment"}
_OGG_MUXERS = ("ogg", "opus")
_MP4_MUXERS = ("mov", "mp4")


class StreamCopier(AbstractContextManager["StreamCopier"]):
    """A copier of everything in a file except its audio. Use as a context manager.

    Call `add_streams` before the output is started, `read_packets_until` while the audio is muxed,
    and `finalise_file` after the output is closed.

    Args:
        source: The reader of the source file.
        output_format: The format of the output.
        rate: The sample rate of the output in Hz.

    Attributes:
        audio_start_s: The output timestamp of the first audio sample. Set by `add_streams`.
        has_copied_video: Whether a video stream is copied. Set by `add_streams`.
    """

    def __init__(self, source: AudioReader, output_format: OutputFormat, rate: int) -> None:
        self._source = source
        self._format = output_format
        self._rate = rate
        self._part = part = source.parts[0]
        with part.open() as container:
            self._demuxer = get_demuxer_name(container)
            edit_lists = read_edit_lists(part.file) if self._demuxer == "mov" else {}
            self._has_video_cuts = any(
                has_inner_cuts(edit_lists.get(stream.id, [])) for stream in container.streams.video
            )
        # A video with inner cuts is copied with its edit list, including the frames that it hides.
        copies_edit_lists = self._has_video_cuts and output_format.muxer in _MP4_MUXERS
        self._edit_lists = edit_lists if copies_edit_lists else {}
        self._container = container = (
            part.open(ignore_editlist="1") if self._edit_lists else part.open()
        )
        # Ogg stores the file's tags in its first stream.
        tags = (container.streams.audio[0] if self._demuxer == "ogg" else container).metadata
        self._tags = metadata.rescale_time_reference(select_portable_tags(tags), source.rate, rate)
        self._cover_streams = list(filter(_is_cover, container.streams.video))
        self._chapters: list[Chapter] = []
        self._dropped_streams: list[str] = []
        # These three are keyed by the index of the source stream.
        self._output_streams: dict[int, Any] = {}
        self._output_indices: dict[int, int] = {}  # still valid after the output is closed
        self._first_dts_s: dict[int, Fraction] = {}
        self._packets: Iterator[Any] = iter(())
        self._shift_s = 0.0
        self._position_s = 0.0
        self.audio_start_s = 0.0
        self.has_copied_video = False

    def __exit__(self, *exception: object) -> None:
        self._container.close()

    @property
    def muxer_options(self) -> dict[str, str]:
        """The muxer options that the source's metadata requires."""
        if self._format.muxer == "wav" and metadata.get_broadcast_tags(self._tags):
            return {"write_bext": "1"}
        if self._format.muxer == "mp3" and read_at(self._part.file, 0, 4) == b"ID3\x03":
            return {"id3v2_version": "3"}  # older players do not read version 4
        if self._edit_lists:
            return {"movflags": "-faststart"}  # the index must be last, so that it can grow
        return {}

    def add_streams(self, output: Any, add_audio_streams: list[Callable[[Any], Any]]) -> None:
        """Add all streams in the source's order, with the tags and the chapters.

        Args:
            output: A PyAV container without streams.
            add_audio_streams: For each output track, a function that adds its stream to `output`
                and returns it.
        """
        streams = self._container.streams
        covers = {stream.index: self._read_cover(stream) for stream in self._cover_streams}
        audio_indices = [streams.audio[track.info.index].index for track in self._source.tracks]
        add_functions = dict(zip(audio_indices, add_audio_streams, strict=False))
        audio_streams = []
        for stream in streams:
            if stream.index in add_functions:
                audio_streams.append(add_functions[stream.index](output))
            elif stream.type != "audio" and stream.index not in covers:
                self._add_non_audio_stream(output, stream)
        for stream in self._cover_streams:
            self._add_cover(output, stream, covers[stream.index])
        self._copy_track_metadata(audio_streams)
        timed_streams = [streams[index] for index in self._output_streams if index not in covers]
        self.has_copied_video = any(stream.type == "video" for stream in timed_streams)
        if timed_streams or self._container.chapters():
            self._set_time_origin(timed_streams)
            self._read_chapters()
            if self._format.muxer in (*_OGG_MUXERS, "flac"):
                output.metadata.update(metadata.create_chapter_comments(self._chapters))
            else:
                self._add_chapters(output)
        output.metadata.update(self._tags)
        if self._format.muxer == "wav":
            output.metadata.update(metadata.get_broadcast_tags(self._tags))
        for stream in streams:
            if stream.index not in self._output_streams:
                stream.discard = Discard.all
        if self._output_streams:
            self._packets = self._demux_copied_streams(bool(timed_streams))

    def read_packets_until(self, time_s: float) -> Iterator[Any]:
        """Yield the copied streams' next packets, through the first one after `time_s`.

        Raises:
            InputError: An edit list cuts the video between keyframes, and the format has none.
        """
        while self._position_s <= time_s and (packet := next(self._packets, None)) is not None:
            shift_packet(packet, -self._shift_s)
            if self._has_video_cuts and packet.dts is not None:
                self._record_cut_timestamps(packet)
            # A sparse stream's packet can be far ahead of the adjacent video packets.
            if packet.dts is not None and (
                packet.stream.type == "video" or not self.has_copied_video
            ):
                self._position_s = float(packet.dts * packet.time_base)
            packet.stream = self._output_streams[packet.stream.index]
            yield packet

    def finalise_file(self, path: Path) -> list[str]:
        """Add the edit lists and the chunks that FFmpeg cannot write, and verify the metadata.

        Args:
            path: The closed output file.

        Returns:
            Descriptions of what the source has and the output lacks.
        """
        if self._edit_lists:
            self._restore_edit_lists(path)
        is_wav = self._format.muxer == "wav"
        is_same_rate = self._rate == self._source.rate
        chunks, dropped_chunks = metadata.read_extra_chunks(self._part, is_wav, is_same_rate)
        has_metadata = bool(self._tags or self._chapters or self._cover_streams)
        if is_wav:
            chunks = metadata.create_marker_chunks(self._chapters, self._rate) + chunks
            needs_id3 = self._cover_streams or not metadata.is_storable_in_wav(self._tags)
            if needs_id3 and not self._part.wav:  # a WAV's ID3 tag is among its extra chunks
                chunks += self._create_id3_chunk()
        elif self._format.muxer == "aiff" and has_metadata:
            chunks = self._create_id3_chunk()
        if chunks:
            with path.open("r+b") as file:
                metadata.append_chunks(file, chunks)
        dropped_items = self._dropped_streams + dropped_chunks
        if has_metadata or any(self._get_track_tags()):
            dropped_items += self._find_dropped_metadata(path)
        return dropped_items

    def _find_dropped_metadata(self, path: Path) -> list[str]:
        tag_values = set()
        chapter_count = cover_count = 0
        # Headerless output cannot be opened, and has no metadata.
        with path.open("rb") as file, suppress(av.FFmpegError):
            parts, _ = find_parts(file)
            with parts[0].open() as container:
                for owner in (container, *container.streams.audio):
                    tag_values |= {value.strip() for value in owner.metadata.values()}
                chapter_count = len(container.chapters())
                cover_count = sum(map(_is_cover, container.streams.video))
        dropped_items = []
        if cover_count < len(self._cover_streams):
            dropped_items.append("cover art")
        if chapter_count < len(self._chapters):
            dropped_items.append("chapters")
        pairs = [pair for tags in (self._tags, *self._get_track_tags()) for pair in tags.items()]
        if names := dict.fromkeys(name for name, value in pairs if value.strip() not in tag_values):
            dropped_items.append(f"the tag{'s' if len(names) > 1 else ''} {', '.join(names)}")
        return dropped_items

    def _set_time_origin(self, timed_streams: list[Any]) -> None:
        """Shift the earliest stream to time 0, unless the edit lists define the timeline."""
        audio_start_s = min(track.find_start_s() for track in self._source.tracks)
        starts_s = [float((stream.start_time or 0) * stream.time_base) for stream in timed_streams]
        if not (self._edit_lists and timed_streams):
            self._shift_s = max(min([audio_start_s, *starts_s]), 0)
        self.audio_start_s = audio_start_s - self._shift_s if timed_streams else 0.0

    def _record_cut_timestamps(self, packet: Any) -> None:
        dts_s = Fraction(packet.dts * packet.time_base.numerator, packet.time_base.denominator)
        self._first_dts_s.setdefault(packet.stream.index, dts_s)
        if not self._edit_lists and packet.is_discard and dts_s > 0:
            raise InputError(
                f"{self._source.path}: its edit list cuts the video between keyframes, and only "
                ".mp4 and .mov can store that without re-encoding."
            )

    def _restore_edit_lists(self, path: Path) -> None:
        edit_lists: dict[int, list[Edit]] = {}
        for index, first_dts_s in self._first_dts_s.items():
            # The muxer counts media time from the first packet's decoding time.
            edit_lists[self._output_indices[index]] = [
                edit._replace(media_start_s=edit.media_start_s - first_dts_s)
                if edit.media_start_s is not None
                else edit
                for edit in self._edit_lists.get(self._container.streams[index].id, [])
            ]
        with path.open("r+b") as file:
            write_edit_lists(file, edit_lists)

    def _get_track_tags(self) -> list[Tags]:
        streams = [self._container.streams.audio[track.info.index] for track in self._source.tracks]
        is_ogg = self._demuxer == "ogg"
        return [{} if is_ogg else select_portable_tags(stream.metadata) for stream in streams]

    def _copy_track_metadata(self, output_streams: list[Any]) -> None:
        if not self._format.supports_tracks:
            return
        tracks = self._source.tracks
        for track, tags, stream in zip(tracks, self._get_track_tags(), output_streams, strict=True):
            stream.metadata.update(tags)
            if "name" in tags:  # MP4's key for a track's title
                stream.metadata.setdefault("title", tags["name"])
            stream.disposition = self._container.streams.audio[track.info.index].disposition

    def _read_cover(self, stream: Any) -> CoverArt:
        with self._part.open() as container:
            packet = next(container.demux(container.streams[stream.index]))
            return CoverArt(bytes(packet), _MIME_TYPES.get(_get_codec_name(stream), "image/"))

    def _add_cover(self, output: Any, stream: Any, cover: CoverArt) -> None:
        if self._format.muxer in _OGG_MUXERS:
            output.metadata.update(metadata.create_cover_comment(cover))
        elif self._format.muxer == "matroska":
            name = stream.metadata.get("filename") or f"cover.{cover.mime_type.rpartition('/')[2]}"
            output.add_attachment(name, cover.mime_type, cover.content)
        elif self._format.supports_cover_stream and cover.mime_type in ("image/jpeg", "image/png"):
            self._try_copy_stream(output, stream)

    def _add_non_audio_stream(self, output: Any, stream: Any) -> None:
        if stream.type == "attachment" and self._format.muxer == "matroska":
            output.add_attachment(stream.name, stream.mimetype, stream.data)
        elif stream.type == "data" and self._is_regenerated(stream):
            return
        elif not (
            stream.type in ("video", "subtitle")
            and self._format.supports_video
            and self._try_copy_stream(output, stream)
        ):
            label = _STREAM_LABELS.get(stream.type, "a data stream")
            codec = _get_codec_name(stream)
            self._dropped_streams.append(f"{label} ({codec})" if codec else label)

    def _is_regenerated(self, data_stream: Any) -> bool:
        """QuickTime stores chapters and timecode in data streams, which the muxer creates again."""
        if "timecode" in data_stream.metadata:
            return self._format.supports_video and bool(self._container.streams.video)
        return self._demuxer == "mov" and bool(self._container.chapters())

    def _try_copy_stream(self, output: Any, stream: Any) -> bool:
        """Add a copy of `stream` to `output`. Return False if the format cannot hold its codec."""
        try:
            output_stream = output.add_stream_from_template(stream, opaque=True)
        except (ValueError, av.FFmpegError):
            return False
        output_stream.metadata.update(select_portable_tags(stream.metadata))
        output_stream.disposition = stream.disposition
        if stream.type == "video" and stream.sample_aspect_ratio:
            # The container's ratio overrides the bitstream's, which is the one in the template.
            output_stream.codec_context.sample_aspect_ratio = stream.sample_aspect_ratio
        if _get_codec_name(stream) == "hevc" and self._format.muxer in _MP4_MUXERS:
            output_stream.codec_context.codec_tag = "hvc1"  # Apple's players require this tag
        self._output_streams[stream.index] = output_stream
        self._output_indices[stream.index] = output_stream.index
        return True

    def _read_chapters(self) -> None:
        # An MP3's chapter times are relative to its first sample, whatever that timestamp is.
        shift_s = 0 if self._demuxer == "mp3" else self._shift_s
        for chapter in self._container.chapters():
            start_s, end_s = (
                max(float(chapter[key] * chapter["time_base"]) - shift_s, 0)
                for key in ("start", "end")
            )
            self._chapters.append(Chapter(start_s, max(end_s, start_s), chapter["metadata"]))

    def _add_chapters(self, output: Any) -> None:
        output.set_chapters(
            [
                {
                    "id": number,
                    "start": round(chapter.start_s / _MILLISECOND),
                    "end": round(chapter.end_s / _MILLISECOND),
                    "time_base": _MILLISECOND,
                    "metadata": chapter.tags,
                }
                for number, chapter in enumerate(self._chapters, 1)
            ]
        )

    def _create_id3_chunk(self) -> bytes:
        """FFmpeg writes ID3 pictures only to MP3 files, so the tag is taken from an empty MP3."""
        is_aiff = self._format.muxer == "aiff"
        mp3 = io.BytesIO()
        output: Any
        with av.open(mp3, "w", "mp3", container_options={"fflags": "+bitexact"}) as output:
            output.add_stream("libmp3lame", 48000)
            output.metadata.update(self._tags)
            if is_aiff:  # a WAV stores chapters as markers
                self._add_chapters(output)
            packets = []
            for stream in self._cover_streams:
                packet = av.Packet(self._read_cover(stream).content)
                packet.stream = output.add_stream_from_template(stream, opaque=True)
                packet.stream.metadata.update(stream.metadata)
                packets.append(packet)
            output.start_encoding()
            output.mux(packets)
        return metadata.extract_id3_chunk(mp3.getvalue(), is_aiff)

    def _demux_copied_streams(self, has_timed_streams: bool) -> Iterator[Any]:
        streams = [self._container.streams[index] for index in self._output_streams]
        with suppress(av.FFmpegError):  # the reader reports a truncated file
            for packet_count, packet in enumerate(self._container.demux(*streams), 1):
                if packet.size:
                    yield packet
                if not has_timed_streams and packet_count == len(streams):  # covers come first
                    return


def _is_cover(stream: Any) -> bool:
    return bool(stream.disposition & Disposition.attached_pic)


def _get_codec_name(stream: Any) -> str:
    return stream.codec_context.codec.canonical_name if stream.codec_context else ""
