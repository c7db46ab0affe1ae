import pytest
from pyroomacoustics.experimental import measure_rt60

from evovox.augmentation.reverberation import simulate_room_response


@pytest.mark.parametrize("rt60_s", [0.1, 0.25, 0.4, 0.7, 1.2, 3.0])
def test_simulated_room_has_specified_rt60(rng, rt60_s):
    for _ in range(2):
        response = simulate_room_response(rt60_s, 8000, rng)
        assert measure_rt60(response, 8000, 30) == pytest.approx(rt60_s, rel=0.1)
