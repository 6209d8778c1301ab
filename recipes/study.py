"""python -m recipes.study

The paper's main table: eight tasks learned together on gpt2-large in the `paper` format, with its picks read by three
sizes of GPT-2. Writes the concepts, then results/main.csv method by method, and skips what is already there. Its chart,
its means beside the published ones and its gains count whole seeds: every method on every set. `--full` is the
published protocol, which needs a GPU and gpt2-xl.
"""

import argparse
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import concept_select as cs
from concept_select.selection.methods import FIXED
from recipes import charts, tables
from recipes.selection import PAPER

METHODS = ["uniform", "similar", "paper", "concept", "verified", "prefix"]
READERS = ["gpt2", "gpt2-medium", "gpt2-large"]
POOL = 100  # as published
LEARNING = {"steps": 360, "batch_size": 32}  # four rows of each task in a step, and about 40,000 tokens of each in all
TEST_SIZE = {"dbpedia": 56}  # the published format reads each of its rows 14 times
PUBLISHED = {  # accuracy on the sets of PAPER, by Wang et al. 2023
    ("gpt2", "uniform"): (69.7, 52.9, 61.9, 48.0, 35.3, 26.4, 64.1, 71.0),
    ("gpt2", "similar"): (69.5, 55.9, 63.2, 44.7, 36.4, 26.6, 77.7, 80.0),
    ("gpt2", "paper"): (76.8, 64.5, 69.1, 53.5, 37.2, 30.6, 80.9, 76.8),
    ("gpt2-medium", "uniform"): (70.8, 52.0, 57.8, 49.3, 34.2, 34.2, 76.3, 74.7),
    ("gpt2-medium", "similar"): (75.0, 57.7, 57.5, 47.9, 37.2, 35.2, 86.9, 84.6),
    ("gpt2-medium", "paper"): (81.2, 59.3, 69.0, 52.9, 40.4, 37.2, 83.7, 76.8),
    ("gpt2-large", "uniform"): (77.1, 51.3, 62.7, 54.4, 38.7, 34.5, 67.6, 72.9),
    ("gpt2-large", "similar"): (80.7, 54.8, 50.9, 51.1, 39.9, 35.1, 80.9, 84.4),
    ("gpt2-large", "paper"): (86.2, 60.4, 69.1, 56.5, 48.4, 38.6, 82.5, 76.6),
    ("gpt2-xl", "uniform"): (74.7, 53.2, 55.8, 53.0, 38.2, 38.2, 67.8, 72.6),
    ("gpt2-xl", "similar"): (80.6, 53.0, 55.0, 51.6, 39.9, 32.9, 82.8, 83.9),
    ("gpt2-xl", "paper"): (83.1, 62.0, 68.9, 58.6, 43.6, 43.6, 83.0, 77.9),
}


def learned(tasks: list[Any], name: str, options: argparse.Namespace, **settings: Any) -> Any:
    """Concepts are kept beside the table, so that its cells share them on whichever machine they are run."""
    path = options.out.with_name("concepts") / f"{name}-{Path(options.picker).name}.safetensors"
    if not path.exists():
        work = cs.Work(options.journal / "learning.sqlite", progress=True)
        cs.learn(tasks, model=options.picker, work=work, **settings | ({"steps": 1} if options.quick else {})).save(
            path
        )
    return cs.Concept.load(path)


def run(concept: Any, task: Any, seed: int, method: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    """One method's cell for each reader. The prefix, which has one reader, brings the majority row."""
    scale: dict[str, Any] = {"test_size": 1000 if options.full else TEST_SIZE.get(task.name, 100)}
    table = cs.evaluate(
        concept,
        task,
        models=None if method == "prefix" else options.readers,
        methods=[method],
        seeds=[seed],
        work=cs.Work(options.journal / f"{task.name}.sqlite", progress=True),
        **({"test_size": 4, "budget": 500, "pool": 6} if options.quick else scale | {"pool": POOL}),
    )
    assert table.majority
    majority = (
        table.results[0] | table.majority | {"model": "", "method": "majority", "labels_used": "", "tokens_used": 0}
    )
    picked = table.predictions[0]["demonstrations"] if method in FIXED else ()
    columns = ("model", "method", "format", "seed", "accuracy", "macro_f1", "n", "labels_used", "tokens_used")
    return [
        {"dataset": task.name} | {key: each[key] for key in columns} | {"demonstrations": " ".join(map(str, picked))}
        for each in table.results + [majority] * (method == "prefix")
    ]


def gains(table: pd.DataFrame) -> pd.DataFrame:
    """Each method less Uniform on the same reader, in points, with a paired t interval over sets and seeds."""
    measures, cell = ["accuracy", "macro_f1"], ["model", "dataset", "seed"]
    uniform = table["method"] == "uniform"
    paired = table[~uniform].merge(table.loc[uniform, cell + measures], on=cell, suffixes=("", "_uniform"))
    for measure in measures:
        paired[measure] = 100 * (paired[measure] - paired[f"{measure}_uniform"])
    return paired.groupby(["model", "method"], sort=False).agg(
        cells=("seed", "size"),
        accuracy=("accuracy", "mean"),
        accuracy_margin=("accuracy", tables.margin),
        macro_f1=("macro_f1", "mean"),
        macro_f1_margin=("macro_f1", tables.margin),
    )


def beside_published(table: pd.DataFrame) -> pd.DataFrame:
    """Mean accuracy over the seeds, with the published figure in brackets."""
    means = 100 * table.pivot_table("accuracy", ["model", "method"], "dataset", sort=False)
    theirs = pd.DataFrame(PUBLISHED, index=PAPER).T.reindex(means.index)[means.columns]
    means["mean"], theirs["mean"] = means.mean(axis=1), theirs.mean(axis=1)
    return means.map("{:.1f}".format) + theirs.map(lambda value: "" if np.isnan(value) else f" ({value:.1f})")


def draw(table: pd.DataFrame, readers: list[str], path: Path) -> None:
    figure, panels = charts.panels(2)
    runs = table[table["method"] == "majority"]
    scale = f"{len(runs)} runs on {runs['dataset'].nunique()} sets, {runs['n'].sum():,} test rows in all"
    for axes, (measure, title) in zip(panels, {"accuracy": "accuracy", "macro_f1": "macro-F1"}.items(), strict=True):
        means = 100 * table.pivot_table(measure, "model", "method")
        means.reindex(readers)[METHODS].plot.bar(ax=axes, legend=False, rot=0, width=0.8)
        axes.axhline(means["majority"].max(), color="black", linestyle=":", label="majority")
        axes.set(xlabel=scale, ylabel=f"mean {title} (%)")
    charts.save(figure, path)


def whole_seeds(table: pd.DataFrame) -> pd.DataFrame:
    """Those with every method on as many sets as any has, so that no mean leans to the sets that finished first."""
    runs = table.groupby(["dataset", "seed"]).filter(lambda cells: set(METHODS) <= set(cells["method"]))
    sets = runs.groupby("seed")["dataset"].transform("nunique")
    return runs[sets == sets.max()]


def summarise(path: Path, readers: list[str]) -> list[pd.DataFrame]:
    """The chart and the two small tables, from the whole seeds, in whatever order their cells were added."""
    table = whole_seeds(pd.read_csv(path).fillna({"model": ""}))
    if table.empty:
        return []
    order = {name: at for at, name in enumerate([*readers, *METHODS, *PAPER])}
    table = table.sort_values(["model", "method", "dataset"], key=lambda names: names.map(order))
    draw(table, readers, path.with_suffix(".png"))
    summaries = {"published": beside_published(table), "gains": gains(table).round(1)}
    for name, summary in summaries.items():
        tables.write(path.with_stem(f"{path.stem}-{name}"), summary.reset_index().to_dict("records"))
    return list(summaries.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=PAPER, choices=PAPER, help="those to read; all are learned")
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int)
    parser.add_argument("--picker", default="gpt2-large")
    parser.add_argument("--readers", nargs="+")
    parser.add_argument("--out", type=Path, default=Path("results/main.csv"))
    parser.add_argument("--journal", type=Path, default=Path("runs/study"))
    parser.add_argument("--full", action="store_true", help="five seeds, 1,000 rows, 100,000 steps and gpt2-xl")
    parser.add_argument("--quick", action="store_true", help="tiny budgets, to check that the recipe runs")
    options = tables.parse(parser)
    if options.full and options.out == parser.get_default("out"):
        options.out = options.out.with_stem("main-full")
    options.readers = options.readers or READERS + ["gpt2-xl"] * options.full
    tasks = {name: cs.load_task(name, format="paper") for name in (options.datasets if options.quick else PAPER)}
    concept = learned(
        list(tasks.values()), options.out.stem, options, **{"steps": 100_000} if options.full else LEARNING
    )
    for seed in options.seeds or range(5 if options.full else 3):
        for name, method in product(options.datasets, options.methods):
            if not tables.has(options.out, {"dataset": name, "seed": seed, "method": method}):
                tables.write(options.out, run(concept, tasks[name], seed, method, options), append=True)
        summaries = summarise(options.out, options.readers)
    for summary in summaries:
        print(summary.to_string())


if __name__ == "__main__":
    main()
