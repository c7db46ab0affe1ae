import numpy as np

from evovox.words.decoders.connected import SILENCE_STATE, ConnectedDecoder


def test_decoder_finds_repeated_words_with_and_without_pauses():
    decoder = ConnectedDecoder(states_per_word=3, context_frames=0, word_cost=2)
    first, second = map(decoder.get_word_states, range(2))
    states = np.concatenate([second, second, [SILENCE_STATE] * 4, first]).repeat(2)
    log_likelihoods = 10 * np.eye(7, dtype=np.float32)[states]
    detections = decoder.decode_features(log_likelihoods, classify=lambda inputs: inputs)
    assert [detection.word_index for detection in detections] == [1, 1, 0]
    assert min(detection.confidence for detection in detections) > 0.99
