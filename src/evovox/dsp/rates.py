"""The standard sample rates of speech, in Hz."""

from typing import Final

NARROWBAND_RATE: Final = 8000
WIDEBAND_RATE: Final = 16000
FULLBAND_RATE: Final = 48000
