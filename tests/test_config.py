"""Defaults of the tables that a recipe gives only in part."""

import msgspec
import pytest

from evovox.bandwidth.training.evolve import load_recipe
from evovox.config import Settings, read_recipe


class InnerTable(Settings, frozen=True):
    low: int = 0
    high: int = 0


class OuterTable(Settings, frozen=True):
    inner: InnerTable = msgspec.field(default=InnerTable(1, 2), name="stored_name")


class NestedRecipe(Settings, frozen=True):
    outer: OuterTable = OuterTable(InnerTable(3, 4))


@pytest.mark.parametrize("kind", ["neuroevolution", "hybrid", "judged"])
def test_partial_table_keeps_recipe_defaults(tmp_path, kind):
    search_header = "[search]" if kind == "neuroevolution" else "[evolution.search]"
    (tmp_path / "default.toml").write_text(f'kind = "{kind}"')
    (tmp_path / "partial.toml").write_text(
        f'kind = "{kind}"\n[corpus]\nminutes = 1\n{search_header}\npopulation = 24'
    )
    default, actual = (
        msgspec.to_builtins(load_recipe(tmp_path / name))
        for name in ("default.toml", "partial.toml")
    )
    assert actual["corpus"] == default["corpus"] | {"minutes": 1}
    assert actual.get("evolution", actual)["search"]["population"] == 24


def test_partial_table_keeps_defaults_of_renamed_field(tmp_path):
    (tmp_path / "recipe.toml").write_text("[outer.stored_name]\nlow = 9")
    assert read_recipe(tmp_path / "recipe.toml", NestedRecipe).outer.inner == InnerTable(9, 4)
