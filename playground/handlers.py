"""Handle the page's JSON requests, with one handler for each action."""

import json
from functools import lru_cache
from typing import NotRequired, TypedDict

import tinygrad_lite as tg
from tinygrad_lite.chain_rule.notation import format_number
from tinygrad_lite.grading.answers import parse_answer

from .clipboard import paste_table
from .errors import FieldError, attribute_errors_to
from .evaluation import Evaluation
from .exercise import NetworkExercise, parse_exercise
from .python_export import generate_program

DISPLAY_DIGITS = 6
TRAINED_WEIGHT_DIGITS = 9

type Response = dict[str, object]


class Request(TypedDict):
    action: str  # "show", "train", "mark", "download" or "paste"
    fields: dict[str, str]
    step_count: NotRequired[int]  # for "train"
    file_type: NotRequired[str]  # for "download": "picture", "code", "exercise" or "solution"
    field: NotRequired[str]  # for "paste": the top left cell
    text: NotRequired[str]  # for "paste"


def handle_json_request(request_json: str) -> str:
    return json.dumps(handle_request(json.loads(request_json)))


def handle_request(request: Request) -> Response:
    """Run the action of `request`. On invalid input, return an `error` and whatever was parsed before it."""
    fields = request["fields"]
    response: Response = {}
    try:
        exercise = parse_exercise(fields)
        response |= {"tables": exercise.tables, "fields": exercise.fields}
        if request["action"] == "paste":
            return {"changes": paste_table(exercise, request["field"], request["text"])}
        exercise.read_learning_rate()  # validates it, and adds it to `exercise.fields`
        is_layers_view = fields.get("view") == "layers" and isinstance(exercise, NetworkExercise)
        exercise_fields = {"kind": fields.get("kind", "")} | exercise.fields
        evaluation = _evaluate_fields(tuple(exercise_fields.items()), "layers" if is_layers_view else "auto")
        return response | _HANDLERS[request["action"]](evaluation, request)
    except FieldError as error:
        return response | {"error": {"field": error.field, "message": str(error)}}


@lru_cache(maxsize=1)  # selecting another node changes neither argument
def _evaluate_fields(fields: tuple[tuple[str, str], ...], view: str) -> Evaluation:
    return Evaluation(parse_exercise(dict(fields)), view)


def _handle_show(evaluation: Evaluation, request: Request) -> Response:
    """Return the picture, the paths from the selected node and, on the check tab, the questions."""
    requested_label = request["fields"].get("wrt", "")
    selected_name, node_id = evaluation.resolve_node(requested_label)
    response: Response = {
        "pathStep": evaluation.explorer.step_builder.build_path_step(node_id),
        "picture": evaluation.picture,
        "selectedName": selected_name,
        "result": f"{evaluation.explorer.name} = {format_number(evaluation.output.data, DISPLAY_DIGITS)}",
    }
    if request["fields"].get("tab") == "check":
        answer_key = evaluation.build_answer_key(evaluation.resolve_label(requested_label))
        response["questions"] = [
            (title, [(key, format_number(expected, DISPLAY_DIGITS)) for key, expected in section.items()])
            for title, section in answer_key.items()
            if section
        ]
    return response


def _handle_train(evaluation: Evaluation, request: Request) -> Response:
    """Return the updated fields, and the loss before training and after each step."""
    cell_values = evaluation.cell_values
    losses = [evaluation.output.data]
    for _ in range(request["step_count"]):
        cell_values = evaluation.compute_sgd_step(cell_values)
        try:
            losses.append(evaluation.exercise.compute_output(cell_values).data)
        except FieldError as error:
            raise FieldError("rate", f"training stopped, as {error}; try a lower rate") from None
        finally:
            evaluation.restore_parameters()
    trainable_fields = evaluation.exercise.trainable_fields.values()
    changes = {field: f"{cell_values[field]:.{TRAINED_WEIGHT_DIGITS}g}" for field in trainable_fields}
    return {"changes": changes, "losses": losses}


def _handle_mark(evaluation: Evaluation, request: Request) -> Response:
    """Check the answers in the `a.<key>` fields, and return a mark for each key."""
    fields = request["fields"]
    answer_key = evaluation.build_answer_key(evaluation.resolve_label(fields.get("wrt", "")))
    keys = [key for section in answer_key.values() for key in section]
    answers = {key: text for key in keys if (text := fields.get(f"a.{key}", "").strip())}
    if not answers:
        raise FieldError("mark", "type one or more of your numbers first")
    for key, text in answers.items():
        with attribute_errors_to(f"a.{key}"):
            parse_answer(key, text, 0)
    weights = evaluation.trainable_labels or None
    learning_rate = evaluation.exercise.read_learning_rate() if weights else None
    with attribute_errors_to("mark"):
        report = tg.check(evaluation.output, answers, learning_rate, weights=weights)
    marks = {}
    for finding in report.findings:
        if finding.ok:
            marks[finding.key] = "right"
        else:
            marks[finding.key] = "follows" if finding.cause == "follows" else "wrong"
    return {
        "headline": str(report).partition("\n")[0],
        "explanation": str(report.first_wrong or ""),
        "firstWrongKey": report.first_wrong and report.first_wrong.key,
        "marks": marks,
    }


def _handle_download(evaluation: Evaluation, request: Request) -> Response:
    """Return the name and text of the file that the request's `file_type` selects."""
    requested_label = request["fields"].get("wrt", "")
    wrt = evaluation.resolve_label(requested_label)
    file_type = request["file_type"]
    with attribute_errors_to("download"):
        if file_type == "picture":
            if evaluation.view == "layers":
                wrt, _ = evaluation.resolve_node(requested_label)
            svg = tg.draw(evaluation.output, wrt, evaluation.view).render("svg").decode()
            return {"name": "picture.svg", "text": svg}
        if file_type == "code":
            program = generate_program(evaluation.exercise, evaluation.cell_values, wrt)
            return {"name": "exercise.py", "text": program}
        # The worksheet updates only `wrt`, so that it states every number that its questions need.
        is_trainable = wrt in evaluation.trainable_labels
        learning_rate = evaluation.exercise.read_learning_rate() if is_trainable else None
        worksheet = tg.worksheet(evaluation.output, wrt, learning_rate)
        document = worksheet.solution if file_type == "solution" else worksheet.exercise
        return {"name": f"{file_type}.html", "text": document.html()}


_HANDLERS = {"show": _handle_show, "train": _handle_train, "mark": _handle_mark, "download": _handle_download}
