"""Gradient-free minimisation of a function of a vector or of a small network."""

from evovox.evolution.algorithms.cma import Cma
from evovox.evolution.algorithms.esp import Esp
from evovox.evolution.algorithms.genetic import Ga
from evovox.evolution.algorithms.neat import Neat
from evovox.evolution.algorithms.sane import Sane
from evovox.evolution.algorithms.steady_state import Steady, SteadyStrings, StringSpace
from evovox.evolution.coordinator import (
    EvaluationFunction,
    EvaluationOutput,
    compute_worker_utilisation,
    dispatch_jobs,
    run_steady_state_search,
)
from evovox.evolution.layers import Layers
from evovox.evolution.minimization import Result, evolve_network, minimize
from evovox.evolution.networks import search_networks
from evovox.evolution.operators.migration import Migration
from evovox.evolution.operators.selection import (
    ExponentialRanking,
    LinearRanking,
    Selection,
    Tournament,
    Truncation,
)
from evovox.evolution.operators.variation import (
    BgaLine,
    BgaMutation,
    Discrete,
    ExtendedLine,
    Fuzzy,
    Intermediate,
    MultiPoint,
    NoRecombination,
    Recombination,
)
from evovox.evolution.search import Search, argsort_best_first
from evovox.evolution.stage import EvolutionStage
from evovox.evolution.vectors import search_from, search_within
from evovox.nn.inference import Network, Networks

__all__ = [
    "BgaLine",
    "BgaMutation",
    "Cma",
    "Discrete",
    "Esp",
    "EvaluationFunction",
    "EvaluationOutput",
    "EvolutionStage",
    "ExponentialRanking",
    "ExtendedLine",
    "Fuzzy",
    "Ga",
    "Intermediate",
    "Layers",
    "LinearRanking",
    "Migration",
    "MultiPoint",
    "Neat",
    "Network",
    "Networks",
    "NoRecombination",
    "Recombination",
    "Result",
    "Sane",
    "Search",
    "Selection",
    "Steady",
    "SteadyStrings",
    "StringSpace",
    "Tournament",
    "Truncation",
    "argsort_best_first",
    "compute_worker_utilisation",
    "dispatch_jobs",
    "evolve_network",
    "minimize",
    "run_steady_state_search",
    "search_from",
    "search_networks",
    "search_within",
]
