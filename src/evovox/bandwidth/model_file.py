"""Bandwidth expansion models and their file format."""

from dataclasses import dataclass, field
from functools import cache, lru_cache
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import msgspec
import numpy as np

from evovox.arrays import Tensors
from evovox.bandwidth.models.config import ModelConfig
from evovox.bandwidth.models.telephone.features import BandFeatures
from evovox.bandwidth.runtime.packed_model import PackedModel
from evovox.dsp.rates import NARROWBAND_RATE, WIDEBAND_RATE
from evovox.errors import InputError, make_unknown_name_error
from evovox.storage import TensorFormat, hash_arrays

_SHIPPED_DIRECTORY = Path(__file__).parent / "models"
_V1_FEATURE_COUNT = 111


class _ModelHeader(msgspec.Struct):
    config: ModelConfig = msgspec.field(name="design")
    description: str = ""


def _migrate_v1(header: _ModelHeader, tensors: Tensors) -> Tensors:
    """Append zero weights for the band features that format version 1 lacks."""
    if not isinstance(header.config.features, BandFeatures):
        return tensors
    names = tensors.keys() & {"features.mean", "features.scale", "input.weight"}
    missing_count = BandFeatures.size - _V1_FEATURE_COUNT
    return tensors | {
        name: np.insert(tensors[name], [len(tensors[name])] * missing_count, 0, axis=0)
        for name in names
    }


def _migrate_v2(header: _ModelHeader, tensors: Tensors) -> Tensors:
    """Change nothing: version 2 stores no rate, hop or band edges, and implies their defaults."""
    return tensors


_FORMAT = TensorFormat("bandwidth model", 3, _ModelHeader, (_migrate_v1, _migrate_v2))


@dataclass(frozen=True, eq=False)
class Model:
    """A bandwidth expansion model, as `load_model` returns it.

    Every `model` option accepts one. Any number of calls and threads can share it.

    Attributes:
        config: The architecture.
        tensors: The weights by name, with the shapes of `config.get_tensor_shapes()`.
        description: Free text that is stored with the model.

    Raises:
        InputError: If a tensor is missing, unexpected, of another shape, or not finite.
    """

    config: ModelConfig
    tensors: Tensors = field(repr=False)
    description: str = ""
    _packed_models: dict[tuple[int, int], PackedModel] = field(
        default_factory=dict, init=False, repr=False
    )

    def __post_init__(self) -> None:
        expected_shapes = self.config.get_tensor_shapes()
        actual_shapes = {name: tensor.shape for name, tensor in self.tensors.items()}
        for name in expected_shapes | actual_shapes:
            if actual_shapes.get(name) != expected_shapes.get(name):
                raise InputError(
                    f"the weights do not fit the model configuration: tensor {name!r} is "
                    f"{actual_shapes.get(name, 'absent')}, but must be "
                    f"{expected_shapes.get(name, 'absent')}"
                )
            if not np.isfinite(self.tensors[name]).all():
                raise InputError(f"tensor {name!r} has values that are not finite")

    @property
    def fingerprint(self) -> str:
        """A hash of the weights."""
        return hash_arrays(tensor for _, tensor in sorted(self.tensors.items()))

    def get_packed_model(self, rate: int, output_rate: int) -> PackedModel:
        """Return the model in its kernel's layout, which is cached for each pair of rates in Hz.

        Raises:
            InputError: If the model cannot stream from `rate` to `output_rate`.
        """
        rates = rate, output_rate
        if rates not in self._packed_models:
            self._packed_models[rates] = PackedModel(self.config, self.tensors, *rates)
        return self._packed_models[rates]

    def __reduce__(self) -> tuple[type["Model"], tuple[ModelConfig, Tensors, str]]:
        """Pickle without the packed models, whose cache-line alignment would be lost."""
        return Model, (self.config, self.tensors, self.description)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model atomically to `path`, as a safetensors file that `load_model` reads."""
        _FORMAT.save(Path(path), _ModelHeader(self.config, self.description), self.tensors)


ModelSource: TypeAlias = Model | str | PathLike[str]


@cache
def _list_shipped_models() -> list[str]:
    return sorted(path.stem for path in _SHIPPED_DIRECTORY.glob("*.safetensors"))


def load_model(source: ModelSource = "default") -> Model:
    """Load a bandwidth expansion model.

    Loading an unchanged file again returns the cached model, so that calls share its weights.

    Args:
        source: "default", "telephone" or "thesis"; the path of a model file, or of a run directory
            that contains `model.safetensors`; or a `Model`, which is returned as it is.

    Returns:
        The model.

    Raises:
        InputError: If the name is unknown, or the file is missing, damaged, of another type or
            from a newer release.
    """
    if isinstance(source, Model):
        return source
    is_shipped = source in _list_shipped_models()
    path = _SHIPPED_DIRECTORY / f"{source}.safetensors" if is_shipped else Path(source)
    if not path.exists() and str(path) == path.stem:
        raise make_unknown_name_error("model", str(source), _list_shipped_models())
    path = path / "model.safetensors" if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    status = path.stat()
    return _load_file(path, (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=8)
def _load_file(path: Path, file_version: tuple[int, int, int]) -> Model:
    """Load and validate a model file. `file_version` serves only as part of the cache key."""
    header, tensors = _FORMAT.load(path)
    try:
        model = Model(header.config, tensors, header.description)
        model.get_packed_model(NARROWBAND_RATE, WIDEBAND_RATE)
    except ValueError as error:
        raise InputError(f"{path}: damaged ({error})") from None
    return model
