"""The channel layouts that each codec stores in order, in position and at full bandwidth.

The tables describe FFmpeg's encoders. Other layouts are rejected, reordered or relabelled by them.
"""

from evovox.audio.tracks import TrackInfo

MAX_CODEC_CHANNELS = {"mp3": 2, "ac3": 6, "eac3": 6, "aac": 8, "opus": 8, "flac": 8, "alac": 8}
_LFE_FILTERING_CODECS = ("aac", "ac3", "eac3", "dts")
_LFE_LAYOUTS = ("2.1", "3.1", "4.1", "5.1", "6.1(back)", "7.1", "7.1(wide)")
_AC3_LAYOUTS = ("3.0", "3.0(back)", "4.0", "quad", "5.0", "2.1", "3.1", "4.1", "5.1")
_LAYOUTS = {
    "aac": (*_AC3_LAYOUTS, "hexagonal", "7.0", "octagonal", "6.1(back)", "7.1", "7.1(wide)"),
    "ac3": _AC3_LAYOUTS,
    "eac3": _AC3_LAYOUTS,
    "alac": ("3.0", "4.0", "5.0", "5.1", "6.1(back)", "7.1(wide)"),
    "opus": ("3.0", "quad", "5.0", "5.1", "7.1"),
}
_MP4_FLAC_LAYOUTS = ("3.0", "quad", "5.0", "5.1", "6.1", "7.1")  # MP4 drops the channel mask
# Formats with one surround pair disagree on whether to call it "side" or "back".
_SYNONYMS = {"quad(side)": "quad", "5.0(side)": "5.0", "5.1(side)": "5.1"}
# For channels without positions. These have no LFE channel, and AAC keeps their order.
_DISCRETE_AAC_LAYOUTS = {3: "3.0", 4: "4.0", 5: "5.0", 6: "hexagonal", 7: "7.0", 8: "octagonal"}
_OPUS_SURROUND_FAMILY = "1"  # RFC 7845, section 5.1.1
_OPUS_DISCRETE_FAMILY = "255"


def select_layout(track: TrackInfo, codec: str, muxer: str) -> str | None:
    """Select the layout in which `codec` keeps every channel of `track`.

    Args:
        track: The source track.
        codec: FFmpeg's codec name, or `pcm_le` or `pcm_be` for PCM of any bit depth.
        muxer: FFmpeg's name for the output container.

    Returns:
        FFmpeg's layout name, or None if a channel would be dropped, moved or low-passed.
    """
    if track.channel_count > MAX_CODEC_CHANNELS.get(codec, track.channel_count):
        return None
    if track.channel_count <= 2:
        return ("mono", "stereo")[track.channel_count - 1]
    if not _has_positions(track.layout):
        if codec == "aac":
            return _DISCRETE_AAC_LAYOUTS[track.channel_count]
        return None if codec in ("ac3", "eac3", "alac") else track.layout
    layout = _SYNONYMS.get(track.layout, track.layout)
    if codec in _LAYOUTS:
        has_fullband_lfe = layout in _LFE_LAYOUTS and track.codec not in _LFE_FILTERING_CODECS
        if has_fullband_lfe and codec in _LFE_FILTERING_CODECS:
            return None
        return layout if layout in _LAYOUTS[codec] else None
    is_relabelled = (
        (muxer == "matroska" and codec.startswith("pcm"))
        or (muxer == "mp4" and layout not in _MP4_FLAC_LAYOUTS)
        or (muxer == "aiff" and layout == "7.1")
    )
    return None if is_relabelled else track.layout


def get_channel_options(codec: str, layout: str) -> dict[str, str]:
    """Get the encoder options that keep the channels of `layout` in order and separate."""
    if codec == "aac":
        return {"aac_is": "0"}  # intensity stereo mixes the high bands of a channel pair
    if codec == "opus" and not _has_positions(layout):
        return {"mapping_family": _OPUS_DISCRETE_FAMILY}
    if codec == "opus" and layout == "5.0":  # FFmpeg's default mapping reorders it
        return {"mapping_family": _OPUS_SURROUND_FAMILY}
    return {}


def _has_positions(layout: str) -> bool:
    return not layout.endswith("channels")
