"""Migration between islands (thesis 3.2.6)."""

from typing import Literal

import numpy as np

from evovox.arrays import Floats, Rng
from evovox.config import PositiveInt, Probability, ValidatedSettings


class Migration(ValidatedSettings, frozen=True):
    """The replacement of each island's worst genomes by a sample of its neighbours' best.

    Attributes:
        topology: An island's neighbours: all others, the previous one, or four on a torus.
        interval: The number of generations between migrations.
        share: The fraction of each island that is replaced.
    """

    topology: Literal["unrestricted", "ring", "neighbourhood"] = "unrestricted"
    interval: PositiveInt = 20
    share: Probability = 0.2

    def __call__(self, genomes: Floats, values: Floats, rng: Rng) -> tuple[Floats, Floats]:
        """Return copies of `genomes` and `values` after one migration.

        Args:
            genomes: An array of shape (islands, individuals, genes), each island sorted best first.
            values: Their objective values, of shape (islands, individuals).
            rng: Samples the migrants.
        """
        island_count, island_size = values.shape
        migrant_count = round(self.share * island_size)
        new_genomes = genomes.copy()
        new_values = values.copy()
        if island_count == 1 or not migrant_count:
            return new_genomes, new_values
        for island in range(island_count):
            sources = np.array(self._list_sources(island, island_count))
            migrants = rng.choice(len(sources) * migrant_count, migrant_count, replace=False)
            source_indices, ranks = np.divmod(migrants, migrant_count)
            new_genomes[island, -migrant_count:] = genomes[sources[source_indices], ranks]
            new_values[island, -migrant_count:] = values[sources[source_indices], ranks]
        return new_genomes, new_values

    def _list_sources(self, island: int, island_count: int) -> list[int]:
        if self.topology == "unrestricted":
            sources = set(range(island_count))
        elif self.topology == "ring":
            sources = {(island - 1) % island_count}
        else:  # the torus is as square as the count allows
            height = max(n for n in range(1, int(island_count**0.5) + 1) if island_count % n == 0)
            width = island_count // height
            row, column = divmod(island, width)
            offsets = ((0, 1), (0, -1), (1, 0), (-1, 0))
            sources = {(row + r) % height * width + (column + c) % width for r, c in offsets}
        return sorted(sources - {island})
