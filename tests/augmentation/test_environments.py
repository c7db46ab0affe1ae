import numpy as np
import pytest
from scipy import signal

from evovox import InputError
from evovox.audio.writing import write_audio
from evovox.augmentation.environments import Environment
from tests.support import compute_band_energy


def test_splits_share_no_noise_segment_and_no_room(tmp_path, rng):
    time_s = np.arange(80000) / 8000
    write_audio(tmp_path / "sweep.wav", 0.3 * signal.chirp(time_s, 100, 10, 3900), 8000)
    scenes = Environment(str(tmp_path), 0.3, 5).build_scenes(8000, rng)
    training_energy, test_energy = (
        compute_band_energy(scene.noises[0], 8000, 3100, 4000)
        for scene in (scenes.training, scenes.test)
    )
    assert training_energy < 1e-4 * test_energy
    assert len({response.tobytes() for scene in scenes for response in scene.responses}) == 10


@pytest.mark.parametrize("file_count", [1, 2, 3, 4, 11])
def test_short_recordings_are_split_by_file_or_reported_as_shared(tmp_path, rng, file_count):
    for index in range(file_count):
        for directory_name in ("doors", "rooms"):
            write_audio(tmp_path / directory_name / f"{index}.wav", rng.normal(0, 0.1, 4000), 8000)
    environment = Environment(str(tmp_path / "doors"), responses=str(tmp_path / "rooms"))
    scenes = environment.build_scenes(8000, rng)
    for field in ("noises", "responses"):
        training, validation, test = ({x.tobytes() for x in getattr(s, field)} for s in scenes)
        assert all((training, validation, test))
        assert len(training | validation | test) == file_count
        assert bool(test & (training | validation)) == (file_count == 1)
    expected = ["the noise doors", "the room rooms"] if file_count == 1 else []
    assert environment.list_shared_sources(8000) == expected


def test_measured_response_starts_at_direct_sound(tmp_path, rng):
    write_audio(tmp_path / "room.wav", np.pad([0.5, 0.25], (3000, 100)), 8000)
    scenes = Environment("fire", responses=str(tmp_path)).build_scenes(8000, rng)
    (response,) = scenes.test.responses
    assert response[8:10] == pytest.approx(np.array([2, 1]) / 5**0.5)


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"rt60_s": -1}, "No room"),
        ({"rt60_s": 0.01}, "No room"),
        ({"rt60_s": np.nan}, "No room"),
        ({"snr_db": np.inf}, "SNR"),
    ],
)
def test_out_of_range_setting_is_rejected(settings, expected_message):
    with pytest.raises(InputError, match=expected_message):
        Environment("fire", **settings)


def test_silent_noise_recording_is_rejected(tmp_path):
    write_audio(tmp_path / "zeros.wav", np.zeros(8000), 8000)
    with pytest.raises(InputError, match=r"zeros\.wav: the noise recording is silent"):
        Environment(str(tmp_path)).load_recordings(8000)


def test_unknown_noise_suggests_closest_match():
    with pytest.raises(InputError, match="Did you mean 'fire'"):
        Environment("fires").load_recordings(8000)
