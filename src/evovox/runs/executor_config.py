"""The choice between local workers and a Dask cluster."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evovox.errors import InputError

MAX_WORKER_COUNT = 512


def count_usable_cores() -> int:
    """Count the cores in this process's affinity mask, which a container or batch job may limit."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@dataclass(frozen=True)
class ExecutorConfig:
    """The workers that run evaluations. An invalid combination raises `InputError`.

    Attributes:
        worker_count: The number of local workers, from 1 to 512. By default, one per core.
        scheduler: The address of a Dask scheduler, whose workers replace the local ones.
        tls_ca: The certificate authority's file, for a TLS connection to the scheduler.
        tls_cert: The client's certificate.
        tls_key: The client's private key, unless `tls_cert` contains it.
        client: The user's existing `distributed.Client` for the scheduler.
    """

    worker_count: int | None = None
    scheduler: str | None = None
    tls_ca: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    client: Any = None

    def __post_init__(self) -> None:
        if self.worker_count is not None and self.scheduler:
            raise InputError("Give --workers or --scheduler, not both.")
        if self.worker_count is not None and not 1 <= self.worker_count <= MAX_WORKER_COUNT:
            raise InputError(
                f"The number of workers must be between 1 and {MAX_WORKER_COUNT}, "
                f"not {self.worker_count}."
            )
        if (self.tls_ca or self.tls_cert or self.tls_key) and not (
            self.scheduler and self.tls_ca and self.tls_cert
        ):
            raise InputError("TLS needs --scheduler, --tls-ca and --tls-cert together.")

    @property
    def local_worker_count(self) -> int:
        """The number of workers to start if there is no scheduler."""
        return self.worker_count or count_usable_cores()


LOCAL_EXECUTOR = ExecutorConfig()
