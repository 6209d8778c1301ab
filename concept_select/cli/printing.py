"""Results as terminal text. Whatever a user wrote passes through `inert`."""

import json
import sys
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Any

lazy from rich.console import Console
lazy from rich.text import Text

from concept_select.concepts import Concept
from concept_select.picks import Picks
from concept_select.results import Evaluation, Explanation
from concept_select.task import Task
from concept_select.terminal import inert, note
from concept_select.work import is_main_process


def say(text: str) -> None:
    if is_main_process():
        print(
            inert(text)
            .encode(sys.stdout.encoding or "utf-8", "backslashreplace")
            .decode(sys.stdout.encoding or "utf-8")
        )


def show(as_json: bool, content: dict[str, Any], text: str) -> None:
    say(json.dumps(content, indent=2) if as_json else text)


def warn(tasks: list[Task]) -> None:
    for task in tasks if is_main_process() else ():
        for line in _doubts(task):
            note(line)


def example(task: Task) -> str:
    form = task.formats[0]
    rows = (task.pool or task.fit or task.test)[:1]
    return form.head(rows).text().removesuffix(form.separator)


def description(task: Task) -> str:
    summary = task.summary
    kinds = {"labels": f"{len(task.labels)} labels", "choice": "multiple choice", "text": "free-text answers"}
    lines = [
        f"{task.name}: {summary['rows']:,} rows, {kinds[task.kind]}"
        + (f", and {summary['test_rows']:,} test rows" if summary["test_rows"] else ""),
        f"Columns: text from {', '.join(summary['text_columns'])}; label from {summary['label_column']}",
        *(f"  {count:>9,}  {label}" for label, count in summary["labels"].items()),
        "Characters in a text: " + ", ".join(f"{name} {value:,}" for name, value in summary["characters"].items()),
        f"Duplicates: {summary['duplicates']:,}. Texts with conflicting labels: {summary['conflicts']:,}. "
        f"Test rows also in training: {summary['overlap']:,}.",
        "Roles: "
        + ", ".join(f"{role.replace('_', ' ')} {size:,}" for role, size in summary["roles"].items())
        + ("" if summary["test_rows"] else " (the audit rows)"),
        *_doubts(task),
        f"Example, in the {task.formats[0].name} format:",
        textwrap.indent(example(task)[:2000], "  "),
    ]
    return "\n".join(lines)


def _doubts(task: Task) -> list[str]:
    summary, lines = task.summary, []
    for verb, entries in (("Left out", summary["left_out"]), ("Kept", summary["kept_with_doubt"])):
        for each in entries:
            places = ", ".join(map(str, each["places"][:10])) + (
                f" and {each['count'] - 10:,} more" if each["count"] > 10 else ""
            )
            lines.append(f"{verb} {each['file']} {each['unit']}{'s' * (each['count'] > 1)} {places}: {each['reason']}.")
    if summary["conflicts"]:
        lines.append(
            f"{summary['conflicts']:,} texts have conflicting labels. "
            "Each takes its commonest, and a tie leaves it out."
        )
    if summary["unseen_test_labels"]:
        lines.append(
            "Test labels that no training row has, and so count as wrong: "
            f"{', '.join(summary['unseen_test_labels'][:10])}."
        )
    for alike in summary["lookalike_labels"]:
        lines.append(f"These count as different labels: {', '.join(map(repr, alike))}. Merge them with --labels.")
    if summary["labels_are_codes"]:
        lines.append(
            f"The labels are codes, which tell a model little. Give words with --labels, as in {task.labels[0]}=word."
        )
    return lines


def concept(learned: Concept, folder: Path) -> str:
    about = learned.learning
    lines = [
        f"{learned.embeddings.shape[1]} concept tokens, learned on {learned.model} in {about['steps']} steps, are in "
        f"{folder}"
    ]
    for name, form in learned.formats.items():
        line = f"{name}: {form.name} format, {form.direction}."
        if found := about["held_back"][name]:
            line += f" As a prefix the concept gets {found['accuracy']:.1%} of {found['n']} held-back rows;"
            line += f" the commonest label gets {found['commonest']:.1%}."
        lines.append(line)
    return "\n".join(lines)


def picks(chosen: Picks) -> str:
    width = max((len(each.label[:30]) for each in chosen), default=0)
    lines = [
        f"{len(chosen)} demonstrations for {chosen.task}, by {chosen.method}, in prompt order:",
        f"{'row':>8}  {'score':>8}  {'label':<{width}}  text",
    ]
    for each in chosen:
        score = "" if each.score is None else f"{each.score:.3f}"
        lines.append(
            f"{each.row:>8}  {score:>8}  {' '.join(each.label[:30].split()):<{width}}  "
            f"{' '.join(each.text[:200].split())}{'…' * (len(each.text) > 200)}"
        )
    return "\n".join([*lines, chosen.verdict, *chosen.notes])


def evaluation(result: Evaluation, with_prompt: bool) -> str:
    size, seeds = result.results[0]["n"], len({each["seed"] for each in result})
    title = f"{result.task}: k = {result.settings['k']}, {result.format.name} format, {result.format.direction}"
    title += f", {size} test rows, {seeds} seed{'s' * (seeds > 1)}"
    return "\n".join(
        [
            *[result.settings["prompt"] + "\n"] * with_prompt,
            title + ", calibrated" * result.settings["calibrate"],
            repr(result),
        ]
    )


def exported(result: str, out: Path | None) -> None:
    """A pipe gets the export's exact bytes, and a terminal a harmless view of them."""
    if out is None and not sys.stdout.isatty():
        sys.stdout.buffer.write(result.encode())
    else:
        say(result)


def explanation(result: Explanation, as_json: bool) -> None:
    if as_json:
        return say(json.dumps(asdict(result), indent=2))
    header, *rows = result.table()
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    say(
        "\n".join(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
            for row in [header, *rows]
        )
    )
    if result.tokens and is_main_process():
        say(
            "\nThe text after the picks, from expected (green) to surprising (red), and the likeliest tokens at each "
            "place:"
        )
        colours = ("red", "yellow", "green")
        Console().print(Text.assemble(*((inert(token.text), colours[token.band]) for token in result.tokens)))
        for token in result.tokens:
            say(
                f"{token.text!r:>16} {token.probability:6.1%}   "
                + "  ".join(f"{text!r} {share:.0%}" for text, share in token.alternatives)
            )
    return None
