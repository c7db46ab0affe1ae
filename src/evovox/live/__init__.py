"""Adapters for voice-agent frameworks: `evovox.live.pipecat` and `evovox.live.livekit`."""
