"""Saving, loading and validating models."""

import json

import msgspec
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from evovox import InputError, Model, expand, load_model
from evovox.bandwidth.detector.network import DEFAULT_DETECTOR_PATH
from evovox.bandwidth.model_file import _SHIPPED_DIRECTORY
from evovox.bandwidth.models.config import ModelConfig
from tests.support import compute_band_energy


def replace_thesis_tensor(name, transform):
    model = load_model("thesis")
    return Model(model.config, model.tensors | {name: transform(model.tensors[name])})


def test_saved_model_loads_from_file_or_directory(tmp_path, telephone_speech):
    load_model().save(tmp_path / "model.safetensors")
    expected = expand(telephone_speech)
    for source in (tmp_path, tmp_path / "model.safetensors", str(tmp_path)):
        assert np.array_equal(expand(telephone_speech, model=source), expected)


def test_default_model_and_detector_are_smaller_than_1_mb(tmp_path):
    path = tmp_path / "model.safetensors"
    load_model().save(path)
    assert path.stat().st_size + DEFAULT_DETECTOR_PATH.stat().st_size < 1_000_000


@given(relative_offset=st.floats(0, 1, exclude_max=True), is_truncated=st.booleans())
def test_corrupted_or_truncated_file_is_rejected(tmp_path_factory, relative_offset, is_truncated):
    content = bytearray((_SHIPPED_DIRECTORY / "thesis.safetensors").read_bytes())
    offset = int(relative_offset * len(content))
    content[offset] ^= 0x41
    path = tmp_path_factory.mktemp("model") / "corrupt.safetensors"
    path.write_bytes(content[:offset] if is_truncated else content)
    with pytest.raises(InputError, match=r"corrupt\.safetensors"):
        load_model(path)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"format": "bandwidth model", "version": 4, "header": 7}, "version 4.*Upgrade"),
        ({"format": "word recogniser", "version": 1}, "holds a word recogniser"),
        (None, "not an evovox"),
    ],
)
def test_newer_or_foreign_file_is_rejected(tmp_path, header, message):
    path = tmp_path / "model.safetensors"
    safetensors.numpy.save_file({"x": np.zeros(1)}, path, header and {"evovox": json.dumps(header)})
    with pytest.raises(InputError, match=message):
        load_model(path)


def test_tensor_of_wrong_shape_is_rejected():
    with pytest.raises(InputError, match=r"do not fit.*'weights' is \(3,\)"):
        replace_thesis_tensor("weights", lambda _: np.zeros(3))


def test_missing_tensor_is_rejected():
    with pytest.raises(InputError, match=r"do not fit.*'links' is absent"):
        Model(load_model("thesis").config, {})


def test_non_finite_weights_are_rejected():
    with pytest.raises(InputError, match="not finite"):
        replace_thesis_tensor("weights", lambda weights: weights * np.nan)


def test_out_of_range_links_are_rejected_on_load(tmp_path):
    replace_thesis_tensor("links", lambda links: links + 10**6).save(tmp_path / "model")
    with pytest.raises(InputError, match="links do not fit"):
        load_model(tmp_path / "model")


@pytest.mark.parametrize(
    ("stage", "overrides"),
    [
        ("features", {"edges_hz": (*range(4000, 5200, 100), 4000)}),
        ("excitation", {"source_hz": (1350, 9000)}),
        ("excitation", {"level_hz": (3000, 3000)}),
    ],
)
def test_invalid_band_edges_are_rejected(stage, overrides):
    header = msgspec.to_builtins(load_model().config)
    with pytest.raises(msgspec.ValidationError, match="must rise"):
        msgspec.convert(header | {stage: header[stage] | overrides}, ModelConfig)


def test_generated_band_follows_model_config(telephone_speech):
    model = load_model()
    excitation = msgspec.structs.replace(model.config.excitation, filled_hz=(5000, 10000))
    model = Model(msgspec.structs.replace(model.config, excitation=excitation), model.tensors)
    output = expand(telephone_speech, model=model, output_rate=48000)
    in_band_energy = compute_band_energy(output, 48000, 5000, 10000)
    for band_hz in ((4200, 4800), (10300, 24000)):
        assert compute_band_energy(output, 48000, *band_hz) < 1e-3 * in_band_energy


def test_unknown_model_name_suggests_closest_match():
    with pytest.raises(InputError, match="Did you mean 'thesis'"):
        load_model("theses")
