"""From stored predictions to each method's levels, and its gain over Uniform."""

from typing import Any

from concept_select import metrics
from concept_select.task import Task


def _outcomes(task: Task, made: list[dict[str, Any]]) -> tuple[list[str], list[str | None]]:
    return metrics.outcomes(
        [each["label"] for each in made],
        [each["prediction"] for each in made],
        [each["right"] for each in made],
        fixed=bool(task.labels),
    )


def levels(task: Task, made: list[dict[str, Any]]) -> dict[str, Any]:
    return metrics.levels(*_outcomes(task, made), fixed=bool(task.labels)) | {"n": len(made)}


def summarise(task: Task, predictions: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Predictions pooled over seeds, and paired with Uniform's on the same rows."""
    groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for each in predictions:
        groups.setdefault((each["model"], each["method"]), []).append(each)
    summary = []
    for (model, method), made in groups.items():
        truth, ours = _outcomes(task, made)
        gains = {}
        if method != "uniform" and (rival := groups.get((model, "uniform"))):
            sets = [(each["seed"], *each["demonstrations"]) for each in rival]
            gains = metrics.paired_gain(
                truth, ours, _outcomes(task, rival)[1], [each["row"] for each in made], sets, fixed=bool(task.labels)
            )
        summary.append(
            {"model": model, "method": method}
            | levels(task, made)
            | {"gains": gains, "only_label": metrics.only_label(truth, ours)}
        )
    return summary
