"""Times a peer in its own environment, which has PyTorch and no evovox, and prints JSON.

python peers.py ngan CALL.npy
"""

import json
import sys
import time

import numpy as np
import torch


def measure_ngan(path: str) -> float:
    """Return the speed in times real time, on one thread. The weights do not affect it."""
    from ngan import NGANSuperResolver

    torch.set_num_threads(1)
    call = np.load(path)
    model = NGANSuperResolver(n_channels=8)
    times_s = []
    for _ in range(4):
        start_time = time.perf_counter()
        model.upsample(call, 8000, 16000)
        times_s.append(time.perf_counter() - start_time)
    return len(call) / 8000 / min(times_s)


if __name__ == "__main__":
    print(json.dumps({"ngan": measure_ngan}[sys.argv[1]](*sys.argv[2:])))
