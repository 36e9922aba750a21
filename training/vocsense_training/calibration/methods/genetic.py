"""A real-coded genetic search: roulette, simulated binary crossover, polynomial mutation, elitism."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vocsense_core.terms import Floats

POPULATION = 20
GENERATIONS = 50
_CROSSOVER = 0.8  # chance for a pair
_MUTATION = 0.1  # chance for a gene
_INDEX = 15  # Deb's distribution index: the larger, the closer children stay to their parents


@dataclass(frozen=True)
class Search:
    genes: Floats
    best: list[float]  # the lowest error so far, for the first population and each generation
    mean: list[float]  # each population's mean error


def genetic_search(error: Callable[[Floats], float], low: Floats, high: Floats, seed: int = 0) -> Search:
    """The genes between `low` and `high` with the least `error`, which must not be negative."""
    random = np.random.default_rng(seed)
    population = random.uniform(low, high, (POPULATION, len(low)))
    errors = np.array([error(genes) for genes in population])
    best, mean = [float(errors.min())], [float(errors.mean())]
    for _ in range(GENERATIONS):
        elite = population[errors.argmin()]
        fitness = 1 / np.maximum(errors, 1e-300)
        parents = population[random.choice(POPULATION, POPULATION, p=fitness / fitness.sum())]
        population = _mutated(_crossed(parents, random), high - low, random).clip(low, high)
        errors = np.array([error(genes) for genes in population])
        worst = errors.argmax()
        population[worst], errors[worst] = elite, best[-1]
        best.append(float(errors.min()))
        mean.append(float(errors.mean()))
    return Search(population[errors.argmin()], best, mean)


def _crossed(parents: Floats, random: np.random.Generator) -> Floats:
    mothers, fathers = parents[::2], parents[1::2]
    draw = random.random(mothers.shape)
    spread = np.where(draw <= 0.5, 2 * draw, 0.5 / (1 - draw)) ** (1 / (_INDEX + 1))
    spread[random.random(len(mothers)) >= _CROSSOVER] = 1  # the children are their parents
    middle, half = (mothers + fathers) / 2, spread * (mothers - fathers) / 2
    return np.vstack([middle + half, middle - half])


def _mutated(population: Floats, span: Floats, random: np.random.Generator) -> Floats:
    draw = random.random(population.shape)
    size = 1 - (2 * np.minimum(draw, 1 - draw)) ** (1 / (_INDEX + 1))
    return population + (random.random(population.shape) < _MUTATION) * np.sign(draw - 0.5) * size * span
