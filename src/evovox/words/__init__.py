"""Small word recognisers: training, spotting, adaptation to rooms, and front-end search."""

from evovox.words.recogniser import Recogniser, load_recogniser
from evovox.words.spotter import SpottedWord, Spotter

__all__ = ["Recogniser", "SpottedWord", "Spotter", "load_recogniser"]
