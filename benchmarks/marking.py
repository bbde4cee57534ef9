"""Marking simulated students: how often the verdict is correct, and how long a class takes."""

import random

import tinygrad_lite as tg

from . import simulation
from .students import EXPECTED_CAUSES, Student, generate_problem
from .timing import format_duration, format_target, measure_seconds, print_row, print_table_header

CLASS_SIZE = 120


def generate_submission(student_id):
    """A third of the students make no mistake, a third make one, and the rest two or a random error."""
    rng = random.Random(student_id)
    mistakes = rng.sample(list(EXPECTED_CAUSES), (0, 0, 1, 1, 2, 0)[student_id % 6])
    answers = Student(generate_problem(student_id), mistakes=mistakes).compute_answers()
    if student_id % 6 == 5:
        answers["dE_total/dw1"] = f"{rng.uniform(-1, 1):.4g}"
    return answers


def build_student_sheet(student_id):
    return simulation.build_sheet(generate_problem(student_id))


def run_suite():
    print_table_header("Marking", "Simulated solutions", "Cases", "Result", "Target")
    for description, simulated_outcomes, min_success_rate in [
        ("Careful, with full marks", simulation.simulate_correct_work(range(1000, 2000)), 0.99),
        (
            "Zeros and copied weights, with no unearned mark",
            simulation.simulate_trivial_answers(range(1000, 1200)),
            1,
        ),
        ("One mistake on a sheet, named", simulation.simulate_mistakes_on_sheet(range(1000, 1300), 1), 0.95),
        (
            "One mistake in a lone gradient, named",
            simulation.simulate_mistake_in_one_gradient(range(1000, 1700)),
            0.95,
        ),
        (
            "Two mistakes on a sheet, both named",
            simulation.simulate_mistakes_on_sheet(range(1000, 1250), 2),
            0.8,
        ),
        ("A random wrong number, given no cause", simulation.simulate_random_errors(range(1000, 1600)), 0.97),
    ]:
        results = [outcome.is_success for outcome in simulated_outcomes]
        success_rate = sum(results) / len(results)
        target = format_target(f"≥ {min_success_rate:.0%}", success_rate >= min_success_rate)
        print_row(description, len(results), f"{success_rate:.1%}", target)
    submissions = {student_id: generate_submission(student_id) for student_id in range(CLASS_SIZE)}
    elapsed_seconds = measure_seconds(lambda: tg.mark(build_student_sheet, submissions))
    target = format_target("< 10 s", elapsed_seconds < 10)
    print_row(
        "`tg.mark`, with a variant for each student", CLASS_SIZE, format_duration(elapsed_seconds), target
    )
