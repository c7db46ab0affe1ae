"""Defaults of the search methods for the gain network, whose optimal weights are small."""

from evovox.config import PopulationSize, PositiveFloat, PositiveInt, Probability
from evovox.evolution import (
    BgaMutation,
    Cma,
    Discrete,
    Esp,
    Ga,
    LinearRanking,
    Neat,
    Recombination,
    Sane,
    Selection,
)


class ThesisGa(Ga, frozen=True, tag="ga"):
    """The island genetic algorithm of the thesis (3.2)."""

    population: PopulationSize = 80
    islands: PositiveInt = 4
    selection: Selection = LinearRanking()
    recombination: Recombination = Discrete()
    mutation: BgaMutation = BgaMutation()


class ThesisCma(Cma, frozen=True, tag="cma"):
    """CMA-ES with a small initial step size."""

    population: PopulationSize | None = 40
    sigma: PositiveFloat = 0.1


class ThesisEsp(Esp, frozen=True, tag="esp"):
    """Enforced Subpopulations (3.4.2) with small mutations."""

    mutation_rate: Probability = 0.1
    mutation_scale: PositiveFloat = 0.05
    initial_scale: PositiveFloat = 0.15
    burst_scale: PositiveFloat = 0.02


class ThesisNeat(Neat, frozen=True, tag="neat"):
    """NEAT (3.4.3) with small mutations."""

    add_node_rate: Probability = 0.03
    add_link_rate: Probability = 0.15
    mutation_rate: Probability = 0.15
    mutation_scale: PositiveFloat = 0.05
    initial_scale: PositiveFloat = 0.15


class ThesisSane(Sane, frozen=True, tag="sane"):
    """SANE (3.4.1) with small mutations."""

    mutation_rate: Probability = 0.1
    mutation_scale: PositiveFloat = 0.05
    initial_scale: PositiveFloat = 0.2


ThesisMethod = ThesisGa | ThesisCma | ThesisEsp | ThesisNeat | ThesisSane
