"""The acceptance cases of streamproj.structure, for its tests and its benchmark."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from streamproj.structure import ridge_sum, sparse_additive

SHAPES = (lambda t: t, np.square, lambda t: np.sin(np.pi * t), np.expm1, lambda t: np.tanh(2 * t))
PROFILES = (
    lambda t: np.tanh(t + 0.3),
    lambda t: np.sin(1.5 * t + 0.5),
    lambda t: np.exp(-(t**2)),
    lambda t: np.logaddexp(0, 2 * t),
)


class Outcome(NamedTuple):
    passed: bool
    n_search_queries: int
    relative_error: float
    direction_error: float | None = None


def cube(n_variables):
    return np.tile([-1.0, 1.0], (n_variables, 1))


def with_noise(f, noise, rng):
    return lambda X: f(X) + noise * rng.standard_normal(len(X))


def singles(count):
    return {(index,): SHAPES[index % len(SHAPES)] for index in range(count)}


@dataclass(frozen=True)
class Additive:
    """One plus these terms, on variables that the seed picks."""

    name: str
    n_variables: int
    terms: dict
    n_component_queries: int

    def draw(self, seed):
        """Return the function and its terms."""
        places = np.random.default_rng(seed).permutation(self.n_variables)
        parts = [(places.take(term), part) for term, part in self.terms.items()]
        return (
            lambda X: 1 + sum(part(*X[:, columns].T) for columns, part in parts),
            {tuple(sorted(columns.tolist())) for columns, _ in parts},
        )


CHAIN = {(0, 5): np.multiply, (5, 6): lambda a, b: np.sin(2 * a * b)}
PAIRS = {
    (7, 8): lambda a, b: a**2 * b,
    (9, 10): lambda a, b: a * np.sin(2 * b),
    (11, 12): lambda a, b: a * np.expm1(b),
}
TRIPLES = {
    (5, 6, 7): lambda a, b, c: 2 * a * b * c,
    (1, 8, 9): lambda a, b, c: np.sin(2 * a * b) * c,
}
F1 = Additive("F1", 1000, singles(10), 101)
F2 = Additive("F2", 500, singles(5) | CHAIN | PAIRS, 631)
F3 = Additive("F3", 50, singles(3) | CHAIN | TRIPLES, 2781)


def draw_ridges(seed, n_variables, profiles, correlation=0):
    """Return a sum of ridge functions and its directions."""
    *own, shared = np.random.default_rng(seed).standard_normal((len(profiles) + 1, n_variables))
    directions = np.array(own) + correlation * shared
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return lambda X: sum(g(X @ a) for g, a in zip(profiles, directions, strict=True)), directions


def direction_error(true, found):
    """The largest distance after the best matching, up to sign."""
    if len(true) != len(found):
        return np.inf
    distances = np.minimum(*(np.linalg.norm(true[:, None] + s * found, axis=2) for s in (1, -1)))
    return distances[linear_sum_assignment(distances)].max()


def streams(seed):
    """Return generators for the method, the noise and the check, apart from the function's."""
    return np.random.default_rng(seed).spawn(3)


def worse_error(surrogate, f, rng):
    """Do not take the surrogate's word alone: measure it against the noiseless function too."""
    X = rng.uniform(-1, 1, (1000, surrogate.n_variables))
    return max(surrogate.relative_error, np.sqrt(np.mean((surrogate(X) - f(X)) ** 2) / f(X).var()))


def run_additive(function, method, noise, n_base_points, budget, seed):
    (f, terms), (for_method, for_noise, for_check) = function.draw(seed), streams(seed)
    found = sparse_additive(
        with_noise(f, noise, for_noise),
        cube(function.n_variables),
        max(map(len, terms)),
        noise,
        method,
        n_base_points,
        for_method,
        n_validation_points=200,
    )
    error = worse_error(found, f, for_check)
    n_component_queries = found.n_queries - found.n_search_queries - 200
    passed = (
        set(found.terms) == terms
        and found.n_search_queries <= budget
        and n_component_queries == function.n_component_queries + (99 if noise else 0)
        and error < (0.05 if noise else 1e-3)
        and not found.verdicts
    )
    return Outcome(passed, found.n_search_queries, error)


def run_ridges(n_variables, n_ridges, correlation, noise, budget, seed):
    profiles = [PROFILES[index % len(PROFILES)] for index in range(n_ridges)]
    f, directions = draw_ridges(seed, n_variables, profiles, correlation)
    for_method, for_noise, for_check = streams(seed)
    found = ridge_sum(with_noise(f, noise, for_noise), cube(n_variables), noise, for_method)
    error, miss = worse_error(found, f, for_check), direction_error(directions, found.directions)
    passed = (
        miss < (0.07 if noise else 1e-5)
        and found.n_search_queries <= budget
        and error < (0.04 if noise else 0.02)
        and not found.verdicts
    )
    return Outcome(passed, found.n_search_queries, error, miss)


def run_guard(verdict, discover, draw, n_variables, seed):
    found = discover(draw(seed), cube(n_variables), random_state=streams(seed)[0])
    return Outcome(verdict in found.verdicts, found.n_search_queries, found.relative_error)


class Case(NamedTuple):
    name: str
    run: Callable[[int], Outcome]
    budget: int | None = None


def additive_case(function, method, noise, n_base_points, budget):
    run = partial(run_additive, function, method, noise, n_base_points, budget)
    return Case(f"{function.name}, {method}, noise {noise}, T={n_base_points}", run, budget)


def ridge_case(n_variables, n_ridges, correlation, noise, n_queries_given_k):
    budget = int(1.25 * n_queries_given_k)
    run = partial(run_ridges, n_variables, n_ridges, correlation, noise, budget)
    return Case(
        f"Ridges d={n_variables}, k={n_ridges}, c={correlation}, noise {noise}", run, budget
    )


def guard_case(name, verdict, discover, draw, n_variables):
    return Case(f"{name}: {verdict}", partial(run_guard, verdict, discover, draw, n_variables))


def constant(seed):
    return lambda X: np.full(len(X), seed / 10)


def dense(_seed):
    return partial(np.sum, axis=1)


def triples(seed):
    return F3.draw(seed)[0]


def one_linear(seed):
    return draw_ridges(seed, 20, (SHAPES[0], *PROFILES))[0]


def two_quadratic(seed):
    return draw_ridges(seed, 20, (np.square, np.square, *PROFILES[2:], PROFILES[0]))[0]


hashed = partial(sparse_additive, method="hashed")
CASES = [
    additive_case(F1, "hashed", 0, 1, 224),
    additive_case(F1, "hashed", 0.01, 3, 660),
    additive_case(F1, "screened", 0, 2, 200),
    additive_case(F2, "hashed", 0, 1, 1500),
    additive_case(F2, "hashed", 0.01, 3, 4500),
    additive_case(F2, "screened", 0, 2, 400),
    additive_case(F2, "screened", 0.01, 8, 1400),
    additive_case(F3, "hashed", 0, 1, 6200),
    additive_case(F3, "screened", 0, 2, 300),
    additive_case(F3, "screened", 0.01, 8, 1100),
    ridge_case(100, 10, 0, 0, 7330),
    ridge_case(20, 5, 1, 0, 865),
    ridge_case(12, 10, 0.5, 0, 3810),
    ridge_case(100, 10, 0, 0.001, 16880),
    guard_case("A constant, screened", "constant", sparse_additive, constant, 50),
    guard_case("A constant, hashed", "constant", hashed, constant, 50),
    guard_case("A constant, ridges", "constant", ridge_sum, constant, 50),
    guard_case("Sum of 1,000, hashed", "not sparse", partial(hashed, order=1), dense, 1000),
    guard_case("F3 at order 2, hashed", "not sparse", hashed, triples, F3.n_variables),
    guard_case("F3 at order 2, screened", "poor fit", sparse_additive, triples, F3.n_variables),
    guard_case("A linear ridge", "not identifiable", ridge_sum, one_linear, 20),
    guard_case("Two quadratic ridges", "not identifiable", ridge_sum, two_quadratic, 20),
]
