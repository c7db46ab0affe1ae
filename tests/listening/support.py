import numpy as np

_QUALITY_SCORES = {"telephone": 0, "expanded": 2, "original": 3}


def get_ideal_answer(trial):
    """Return the answer of a listener who always ranks original above expanded above telephone."""
    difference = _QUALITY_SCORES[trial["b"]] - _QUALITY_SCORES[trial["a"]]
    return int(np.sign(difference)) if trial["part"] == "preference" else difference
