"""The commands."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import concept_select as cs
from concept_select import terminal
from concept_select.cli import printing, steps
from concept_select.cli.options import (
    Data,
    Direction,
    Evaluating,
    Json,
    Learning,
    Loading,
    Picking,
    RunOption,
    Seed,
    TaskOption,
    grouped,
)
from concept_select.errors import InputError
from concept_select.integrations.exports import TARGETS, export
from concept_select.lm.loading import check
from concept_select.run import Run
from concept_select.selection.selection import BUDGET, POOL
from concept_select.work import is_main_process
lazy from concept_select.evaluator import check_request
lazy from concept_select.report.page import write_report
lazy from concept_select.selection.picking import check_pick

app = typer.Typer(
    help="Pick the few-shot demonstrations for a prompt, with evidence that they help.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
@grouped
def describe(data: Data, json: Json = False) -> None:
    """Show what was read from a data set, without loading a model."""
    tasks = data.load()
    summaries = [{"name": task.name, **task.summary, "example": printing.example(task)} for task in tasks]
    printing.show(
        json, summaries[0] if len(tasks) == 1 else {"tasks": summaries}, "\n\n".join(map(printing.description, tasks))
    )


@app.command()
@grouped
def learn(
    data: Data, learning: Learning, loading: Loading, seed: Seed = 0, run: RunOption = None, json: Json = False
) -> None:
    """Learn a concept for each data set, on a frozen model."""
    learning.check(data, loading)
    tasks = data.load()
    printing.warn(tasks)
    folder, concept = steps.learn(tasks, learning, loading, seed, run)
    printing.show(
        json,
        {"run": str(folder.folder), "model": concept.model, **concept.learning},
        printing.concept(concept, folder.folder),
    )
    _next("pick --k 4", run, tasks[0].name if len(tasks) > 1 else None)


@app.command()
@grouped
def pick(
    picking: Picking,
    loading: Loading,
    seed: Seed = 0,
    direction: Direction = None,
    task: TaskOption = None,
    run: RunOption = None,
    json: Json = False,
) -> None:
    """Choose k demonstrations, and measure them against random sets."""
    folder = Run.open(run)
    concept, rows = folder.concept(), folder.task(task)
    steps.require_direction(direction, concept, rows)
    picks = steps.pick(folder, concept, rows, picking, loading, seed)
    printing.show(json, picks.to_json() | {"verdict": picks.verdict}, printing.picks(picks))
    _next("evaluate", run, task)


@app.command()
@grouped
def evaluate(
    evaluating: Evaluating,
    loading: Loading,
    format: Annotated[str | None, Option(help="Read every method in this format, not the run's.")] = None,
    k: Annotated[int | None, Option(help="For the methods that select anew. By default that of the picks.")] = None,
    pool: Annotated[int, Option(help="Candidate rows for each seed.")] = POOL,
    budget: Annotated[int, Option(help="Tokens for each method that searches.")] = BUDGET,
    direction: Direction = None,
    task: TaskOption = None,
    run: RunOption = None,
    json: Json = False,
) -> None:
    """Compare the picks with other methods on test rows, on any models."""
    folder = Run.open(run)
    concept, rows = folder.concept(), folder.task(task)
    steps.require_direction(direction, concept, rows)
    evaluation = steps.evaluate(
        folder,
        concept,
        folder.picks(rows.name),
        rows,
        evaluating,
        loading,
        format=format,
        k=k,
        pool=pool,
        budget=budget,
    )
    printing.show(json, evaluation.to_json(), printing.evaluation(evaluation, evaluating.show_prompt))
    _next("report", run, task)


@app.command("export")
def export_picks(
    to: Annotated[str, Option(help=f"{', '.join(TARGETS)}.")] = "text",
    out: Annotated[
        Path | None, Option(help="The folder to write. Without it, text, messages and jsonl are printed.")
    ] = None,
    into: Annotated[str | None, Option(help="For lm-eval: put the picks into this existing task.")] = None,
    task: TaskOption = None,
    run: RunOption = None,
) -> None:
    """Write the picks, or the concept, in the form that another tool takes."""
    folder = Run.open(run)
    rows = folder.task(task)
    result = folder.concept() if to == "peft" else folder.require_picks(rows.name)
    if out is None and to in ("lm-eval", "peft"):
        out = folder.folder / to
    printing.exported(export(result, to, out, task=rows, into=into, model=folder.model), out)


@app.command()
@grouped
def explain(
    text: Annotated[str, Argument(help="A text to classify.")],
    loading: Loading,
    option: Annotated[
        list[str] | None, Option(help="For multiple choice or free text: an answer to weigh. Repeatable.")
    ] = None,
    task: TaskOption = None,
    run: RunOption = None,
    json: Json = False,
) -> None:
    """Show how the picks and the concept change the model's reading of one text."""
    folder = Run.open(run)
    picks = folder.require_picks(folder.task(task).name)
    explanation = cs.explain(picks, text, model=loading.run_model(folder), options=option or ())
    printing.explanation(explanation, json)


@app.command()
@grouped
def report(
    loading: Loading,
    out: Annotated[Path | None, Option(help="The HTML file. By default report.html in the run folder.")] = None,
    plots: Annotated[str | None, Option(help="Also save the plots beside it, as png or svg.")] = None,
    task: TaskOption = None,
    run: RunOption = None,
) -> None:
    """Write the evidence as one HTML file that needs no network."""
    folder = Run.open(run)
    page = write_report(folder, task, out, model=loading.run_model(folder), plots_as=plots, progress=True)
    printing.say(f"Report: {page}")
    _next("export --to text", run, task)


@app.command()
@grouped
def pipeline(
    data: Data,
    learning: Learning,
    picking: Picking,
    evaluating: Evaluating,
    loading: Loading,
    seed: Seed = 0,
    run: RunOption = None,
    json: Json = False,
) -> None:
    """Learn, pick, evaluate and report, in one go."""
    learning.check(data, loading)
    tasks = data.load()
    if len(tasks) > 1:
        raise InputError(
            "`pipeline` takes one data set. For several, run `learn`, then the other commands with --task."
        )
    (task,) = tasks
    printing.warn(tasks)
    check_pick(
        task,
        picking.method,
        picking.k,
        picking.pool,
        picking.budget,
        picking.max_tokens,
        picking.measure,
        has_concept=True,
    )
    check_request(task, evaluating.methods, evaluating.test_size, evaluating.seeds, calibrate=evaluating.calibrate)
    for name in filter(None, [picking.verify_with, *(evaluating.models or "").split(",")]):
        check(name.strip())
    folder, concept = steps.learn(tasks, learning, loading, seed, run)
    picks = steps.pick(folder, concept, task, picking, loading, seed)
    evaluation = steps.evaluate(
        folder, concept, picks, task, evaluating, loading, pool=picking.pool, budget=picking.budget
    )
    page = write_report(folder, model=loading.run_model(folder), progress=True)
    parts = [
        printing.concept(concept, folder.folder),
        printing.picks(picks),
        printing.evaluation(evaluation, evaluating.show_prompt),
        f"Report: {page}",
    ]
    printing.show(
        json,
        picks.to_json() | {"results": evaluation.results, "run": str(folder.folder), "report": str(page)},
        "\n\n".join(parts),
    )
    _next("export --to text", run, None)


def _next(command: str, run: Path | None, task: str | None) -> None:
    flags = [*(["--run", str(run)] if run else []), *(["--task", task] if task else [])]
    if is_main_process():
        terminal.note(f"Next: concept-select {command} {shlex.join(flags)}".rstrip())
