"""python -m recipes.ablations

One change at a time, on gpt2 in the `paper` format: the direction on each of the paper's sets, and the rest on three.
The sweeps use the published pick, which needs no search; the controls and the other reader share one verified pick.
Writes the concepts, results/ablations.csv and its plot, and skips what is already there.
"""

import argparse
import random
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import concept_select as cs
from concept_select.selection.selection import Selection
from concept_select.selection.verified import verified
from concept_select.task import Rows
from recipes import charts, tables
from recipes.selection import PAPER
from recipes.study import POOL, TEST_SIZE, learned

THREE = ["sst2", "fpb", "emos"]
ABLATIONS = ["demonstrations", "tokens", "controls", "reader", "direction"]


def shuffled_labels(selection: Selection) -> Rows:
    """The verified picks, with as many of their labels misplaced as a shuffle can."""
    rows, generator = verified(selection), random.Random(selection.seed)
    orders = (generator.sample([row.label for row in rows], len(rows)) for _ in range(50))
    labels = min(orders, key=lambda order: sum(row.label == label for row, label in zip(rows, order, strict=True)))
    return tuple(row._replace(label=label) for row, label in zip(rows, labels, strict=True))


class Setting(NamedTuple):
    ablation: str
    value: object
    datasets: list[str] = THREE
    methods: tuple[Any, ...] = ("uniform", "paper")
    direction: str | None = None
    k: int = 4
    tokens: int = 10
    reader: str | None = None


def settings(other_family: str) -> Iterator[Setting]:
    for k in (2, 4, 8, 16):
        yield Setting("demonstrations", k, k=k)
    for tokens in (5, 10, 20):
        yield Setting("tokens", tokens, methods=("uniform", "paper", "prefix"), tokens=tokens)
    yield Setting("controls", "", methods=("uniform", "paper", "random-tokens", "verified", shuffled_labels))
    yield Setting("reader", Path(other_family).name, methods=("uniform", "paper", "verified"), reader=other_family)
    for direction in ("direct", "channel"):
        yield Setting("direction", direction, PAPER, direction=direction)


def run(setting: Setting, name: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    names = options.datasets if options.quick else setting.datasets
    tasks = {each: cs.load_task(each, format="paper", direction=setting.direction) for each in names}
    kind = setting.direction or f"{setting.tokens}-tokens"
    scale: dict[str, Any] = {"test_size": TEST_SIZE.get(name, 200), "pool": POOL}
    table = cs.evaluate(
        learned(list(tasks.values()), f"{options.out.stem}-{kind}", options, tokens=setting.tokens),
        tasks[name],
        models=setting.reader,
        methods=setting.methods,
        k=setting.k,
        work=cs.Work(options.journal / f"{name}.sqlite", progress=True),
        **({"test_size": 2, "budget": 100, "pool": 16} if options.quick else scale),
    )
    return [{key: each[key] for key in ("model", "method", "accuracy", "macro_f1", "n")} for each in table]


def draw(table: pd.DataFrame, path: Path) -> None:
    table = table.sort_values("ablation", key=lambda names: names.map(ABLATIONS.index), kind="stable")
    parts = table.groupby("ablation", sort=False)
    figure, panels = charts.panels(len(parts))
    colours = {method: f"C{at}" for at, method in enumerate(table["method"].unique())}
    for axes, (title, part) in zip(panels, parts, strict=True):
        means = 100 * part.pivot_table("macro_f1", "value", "method", sort=False)
        means.plot.bar(ax=axes, color=colours, legend=False, rot=0, width=0.8)
        rows = part.groupby("dataset")["n"].first()
        axes.set(xlabel=f"{title}\n{len(rows)} sets, {rows.sum():,} rows", ylim=(0, 100))
    panels[0].set(ylabel="mean macro-F1 (%), one seed")
    charts.save(figure, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ablations", nargs="+", default=ABLATIONS, choices=ABLATIONS)
    parser.add_argument("--datasets", nargs="+", default=PAPER, choices=PAPER)
    parser.add_argument("--picker", default="gpt2")
    parser.add_argument("--reader", default="HuggingFaceTB/SmolLM2-360M")
    parser.add_argument("--out", type=Path, default=Path("results/ablations.csv"))
    parser.add_argument("--journal", type=Path, default=Path("runs/ablations"))
    parser.add_argument("--quick", action="store_true", help="tiny budgets, to check that the recipe runs")
    options = tables.parse(parser)
    for ablation, setting, name in product(options.ablations, settings(options.reader), options.datasets):
        cell = {"ablation": ablation, "value": setting.value, "dataset": name}
        if setting.ablation == ablation and name in setting.datasets and not tables.has(options.out, cell):
            tables.write(options.out, [cell | row for row in run(setting, name, options)], append=True)
    draw(pd.read_csv(options.out, keep_default_na=False), options.out.with_suffix(".png"))


if __name__ == "__main__":
    main()
