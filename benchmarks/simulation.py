"""Mark simulated students. Each `simulate_` function yields an Outcome per seed, or skips the seed."""

import random
import warnings
from typing import NamedTuple

import tinygrad_lite as tg
from tinygrad_lite import nn

from .students import EXPECTED_CAUSES, Student, flatten_layers, generate_problem


class Outcome(NamedTuple):
    is_success: bool  # whether the marking was as expected
    details: tuple  # the seed, any injected mistakes, and the result of the marking


def compute_success_rate(outcomes):
    results = [outcome.is_success for outcome in outcomes]
    return sum(results) / len(results)


def build_loss(problem):
    model = nn.MLP(
        len(problem.inputs),
        [len(layer) for layer in problem.weights],
        problem.hidden_activation,
        problem.output_activation,
        weights=problem.weights,
        biases=problem.biases,
    )
    return getattr(nn, problem.loss_name)(model(problem.inputs), problem.target)


def build_sheet(problem, digits=4):
    with warnings.catch_warnings(action="ignore"):  # a network whose ReLUs are all inactive warns
        return tg.worksheet(build_loss(problem), problem.weight_names, problem.learning_rate, digits=digits)


def fill_in_sheet(sheet, student):
    answers = student.compute_answers()
    return {key: answers[key] for key in sheet.answers}


def simulate_correct_work(seeds):
    """A correct calculation, rounded at each step, must get full marks."""
    for seed in seeds:
        problem = generate_problem(seed)
        digits = (4, 3, 4, 5, 4, 6)[seed % 6]
        student = Student(problem, digits, rounds_intermediates=seed % 4 == 1)
        if seed % 5:
            sheet = build_sheet(problem, digits)
            report = sheet.check(fill_in_sheet(sheet, student))
        else:
            report = tg.check(build_loss(problem), student.compute_answers(), problem.learning_rate)
        yield Outcome(report.ok and report.score == 1, (seed, report))


def simulate_trivial_answers(seeds):
    """Zeros and copied weights must earn marks only where they are correct."""
    for seed in seeds:
        problem = generate_problem(seed)
        sheet = build_sheet(problem)
        old_weights = zip(problem.weight_names, flatten_layers(problem.weights))
        answers = dict.fromkeys(sheet.answers, "0") | {f"new {name}": weight for name, weight in old_weights}
        correct_count = sum(float(answers[key]) == float(f"{x:.4g}") for key, x in sheet.answers.items())
        report = sheet.check(answers)
        yield Outcome(report.score <= correct_count / len(answers), (seed, report))


def _find_affected_keys(problem, mistake, other_mistakes=()):
    """Return the keys whose answers `mistake`, on top of `other_mistakes`, changes by more than 1%."""
    try:
        wrong_answers = Student(problem, 12, mistakes=[mistake, *other_mistakes]).compute_answers()
        baseline_answers = Student(problem, 12, mistakes=other_mistakes).compute_answers()
    except OverflowError, ValueError:
        return []
    return [
        key
        for key, baseline in baseline_answers.items()
        if abs(float(wrong_answers[key]) - float(baseline)) > 0.01 * abs(float(baseline)) + 1e-9
    ]


def simulate_mistakes_on_sheet(seeds, mistake_count):
    """The report on a sheet must name the causes of all `mistake_count` injected mistakes."""
    for seed in seeds:
        problem = generate_problem(seed)
        mistakes = random.Random(-seed).sample(list(EXPECTED_CAUSES), mistake_count)
        if all(_find_affected_keys(problem, mistake, set(mistakes) - {mistake}) for mistake in mistakes):
            sheet = build_sheet(problem)
            student = Student(problem, rounds_intermediates=seed % 4 == 1, mistakes=mistakes)
            report = sheet.check(fill_in_sheet(sheet, student))
            reported_causes = {cause for finding in report.findings for cause in finding.causes}
            expected_causes = {EXPECTED_CAUSES[mistake] for mistake in mistakes}
            yield Outcome(expected_causes <= reported_causes, (seed, mistakes, report))


def simulate_mistake_in_one_gradient(seeds):
    """The cause of an injected mistake must be named from a single gradient."""
    for seed in seeds:
        problem = generate_problem(seed)
        rng = random.Random(-seed)
        mistake = rng.choice(list(EXPECTED_CAUSES))
        answers = Student(problem, rounds_intermediates=seed % 4 == 1, mistakes=[mistake]).compute_answers()
        gradient_keys = [
            key
            for key in _find_affected_keys(problem, mistake)
            if key.startswith("d") and float(answers[key])
        ]
        if gradient_keys:
            key = rng.choice(gradient_keys)
            report = tg.check(build_loss(problem), {key: answers[key]}, problem.learning_rate)
            yield Outcome(EXPECTED_CAUSES[mistake] in report[key].causes, (seed, mistake, report))


def simulate_random_errors(seeds):
    """An answer multiplied by a random factor must get no cause."""
    for seed in seeds:
        problem = generate_problem(seed)
        rng = random.Random(-seed)
        sheet = build_sheet(problem)
        answers = fill_in_sheet(sheet, Student(problem))
        key = rng.choice([key for key in answers if float(answers[key])])
        factor = rng.choice([rng.uniform(1.05, 2), rng.uniform(0.3, 0.95), rng.uniform(-3, 3)])
        wrong_answer = {key: f"{factor * sheet.answers[key]:#.4g}"}
        if seed % 2:
            report = sheet.check(answers | wrong_answer)
        else:
            report = tg.check(build_loss(problem), wrong_answer, problem.learning_rate)
        yield Outcome(report[key].cause is None, (seed, report[key]))
