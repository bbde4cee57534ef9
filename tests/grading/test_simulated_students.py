"""The rates of correct verdicts and diagnoses on simulated students."""

import pytest

from benchmarks import simulation


@pytest.mark.parametrize(
    ("simulate_class", "min_success_rate"),
    [
        (lambda: simulation.simulate_correct_work(range(200)), 0.99),
        (lambda: simulation.simulate_trivial_answers(range(40)), 1),
        (lambda: simulation.simulate_mistakes_on_sheet(range(60), 1), 0.95),
        (lambda: simulation.simulate_mistake_in_one_gradient(range(100)), 0.95),
        (lambda: simulation.simulate_mistakes_on_sheet(range(40), 2), 0.8),
        (lambda: simulation.simulate_random_errors(range(150)), 0.97),
    ],
)
def test_success_rate_meets_target(simulate_class, min_success_rate):
    assert simulation.compute_success_rate(simulate_class()) >= min_success_rate
