import jax
import numpy as np
import pytest

from evovox import InputError
from evovox.nn.differentiable import run_sequences
from evovox.words.encoder import ENCODER_FRONT_END, WordEncoder, load_default_encoder
from evovox.words.features import FeatureStream
from evovox.words.step_stream import StepStream
from evovox.words.training.examples import trim_silence
from tests.support import SAMPLE_CALL_PATH, compute_snr_db, read_mono
from tests.words.support import WORDS_DIRECTORY


@pytest.mark.slow
def test_compiled_encoder_matches_jax_network():
    encoder = load_default_encoder()
    steps = StepStream(ENCODER_FRONT_END).push(read_mono(SAMPLE_CALL_PATH)[:16000])
    weights, inputs = jax.device_put((encoder.weights, steps[None]))
    (expected,) = np.asarray(run_sequences(encoder.config.layers, weights, inputs))
    assert compute_snr_db(expected, encoder.encode_steps(steps, encoder.create_state())) > 40


def test_nearest_embedding_from_another_speaker_is_the_same_word():
    def embed_word(path):
        stream = FeatureStream(ENCODER_FRONT_END, load_default_encoder())
        vectors = np.vstack([stream.push(trim_silence(read_mono(path))), stream.push_silence(3)])
        embedding = np.concatenate([part.mean(axis=0) for part in np.array_split(vectors[2:], 3)])
        return embedding / np.linalg.norm(embedding)

    male, female = (
        np.array(list(map(embed_word, sorted((WORDS_DIRECTORY / speaker).glob("*_1.flac")))))
        for speaker in ("john", "ljspeech")
    )
    assert (male @ female.T).argmax(axis=1).tolist() == [0, 1, 2, 3]


def test_encoder_names_tensor_with_wrong_shape():
    encoder = load_default_encoder()
    with pytest.raises(InputError, match=r"'output.bias' has shape \(3,\).* requires \(48,\)"):
        WordEncoder(encoder.config, encoder.tensors | {"output.bias": np.zeros(3)})
