"""python -m recipes.speed

This machine's multiply rates, then lm-evaluation-harness, peft and concept-select on the same work, in one run.
Writes results/speed.csv, or speed-gpu.csv on a GPU. Run nothing beside it.
"""

import argparse
import copy
import gc
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from peft import PromptTuningConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import concept_select as cs
from concept_select.lm import distributed
from concept_select.lm.loading import Named
from concept_select.lm.local import LocalModel
from concept_select.lm.packing import pack
from concept_select.lm.protocol import as_requests
from concept_select.task import Row
from recipes import rates, tables
from recipes.rates import on_gpu, seconds

type Pairs = list[tuple[str, str]]
type Rows = Iterator[dict[str, Any]]


class Case(NamedTuple):
    name: str
    rows: int
    data: str = "sst2"
    labels: int = 2
    direction: str = "direct"
    k: int = 4
    model: str = "gpt2"


HEADLINE = [
    Case("2 labels direct", 64),
    Case("2 labels channel", 40, direction="channel"),
    Case("6 labels channel", 20, "emos", 6, "channel"),
]
VARIED = [
    Case("long texts", 12, "dbpedia"),
    Case("77 labels", 3, "banking77", 77),
    Case("k = 16", 16, k=16),
    Case("ten rows", 10),
    Case("Llama family", 24, model="HuggingFaceTB/SmolLM2-135M"),
    Case("gpt2-large", 16, model="gpt2-large"),
]
LARGE = [Case("direct", 45, model="gpt2-large"), Case("channel", 24, direction="channel", model="gpt2-large")]


def load(name: str, *, random: bool) -> Any:
    if not random:
        return cs.load_model(name)
    source = Named(name).source
    with distributed.device():
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(source), dtype=torch.float32).eval()
    return LocalModel(model, AutoTokenizer.from_pretrained(source), name)


def enlarged(cases: Sequence[Case]) -> list[Case]:
    """A GPU needs more rows to fill it."""
    return [case._replace(rows=16 * case.rows) if on_gpu() and case.name != "ten rows" else case for case in cases]


def sentences(task: Any) -> list[Row]:
    """SST-2's training rows are mostly fragments, so take those as long as a sentence."""
    return [row for row in task.fit if task.name != "sst2" or len(row.text) > 75]


def pairs(case: Case, sample: int = 0) -> Pairs:
    """Each sample has its own demonstrations and rows, so that a warm-up leaves nothing to reuse."""
    task = cs.load_task(case.data, format="paper", direction=case.direction)
    form, rows = task.formats[0], sentences(task)
    rows = [rows[at] for at in np.random.default_rng(sample).permutation(len(rows))[: case.k + case.rows]]
    head = form.head(rows[: case.k])
    parts = [form.parts(row.text, label) for row in rows[case.k :] for label in task.labels[: case.labels]]
    return [(head._replace(query=context).text(), target) for context, target in parts]


def harness(lm: Any, batch: int, asked: Pairs) -> list[float]:
    peer = HFLM(lm.model, tokenizer=lm.encoder.tokenizer, batch_size=batch)
    requests = [Instance("loglikelihood", {}, pair, index) for index, pair in enumerate(asked)]
    return [logprob for logprob, _ in peer.loglikelihood(requests, disable_tqdm=True)]


def paths(lm: Any) -> tuple[bool, ...]:
    """Exact, then fast if this hardware has a low precision."""
    return (False,) if lm.screening == "float32" else (False, True)


def against_harness(lm: Any, cases: Sequence[Case], sizes: Sequence[int]) -> Rows:
    warm_up = pairs(cases[0]._replace(rows=max(sizes), k=4), sample=1)
    harness(lm, 1, warm_up[:2])
    batch = min(sizes, key=lambda size: seconds(partial(harness, lm, size, warm_up))[0])
    timed = {}
    for fast in paths(lm):
        lm.loglikelihood(warm_up, fast=fast)
        for case in cases:
            timed[case, fast] = seconds(partial(lm.loglikelihood, pairs(case), fast=fast))
    for case in cases:
        theirs, expected = seconds(partial(harness, lm, batch, pairs(case)))
        for fast in paths(lm):
            ours, found = timed[case, fast]
            row = {
                "measure": "scoring",
                "case": case.name,
                "model": lm.name,
                "precision": lm.screening if fast else "float32",
            }
            row |= {"rows": case.rows, "seconds": ours, "peer": f"lm-eval, batch {batch}", "peer_seconds": theirs}
            yield row | {"ratio": theirs / ours} | agreement(case, found, expected)


def agreement(case: Case, found: list[float], expected: list[float]) -> dict[str, float]:
    first, second = (np.reshape(each, (-1, case.labels)) for each in (found, expected))
    return {
        "kept": float((first.argmax(1) == second.argmax(1)).mean()),
        "most_nats_off": float(abs(first - second).max()),
    }


def flop(lm: Any, asked: Pairs) -> float:
    """Only the multiplications by weights that the engine carries out. Attention counts as overhead."""
    trie = pack(lm.encode(as_requests(asked)))
    sizes = [
        sum(layer.weight.numel() for layer in affine.layers) for block in lm.parts.blocks for affine in block.affines()
    ]
    skipped = sum(sizes[-len(lm.parts.blocks[-1].affines()) + 1 :])
    return 2.0 * (len(trie.tokens) * (sum(sizes) - skipped) + len(set(trie.reads)) * (skipped + lm.embeddings.numel()))


def against_limit(lm: Any, cases: Sequence[Case], limit: float, samples: int) -> Rows:
    """The limit is a best rate, so the share is the best sample's. The fast path is judged on all of them."""
    asked = {case: [pairs(case, sample) for sample in range(samples)] for case in cases}
    times, found, beside = {}, {}, list[float]()
    for fast in paths(lm):
        lm.loglikelihood(pairs(cases[0], samples), fast=fast)
        for case in cases:
            timed = []
            for each in asked[case]:
                timed.append(seconds(partial(lm.loglikelihood, each, fast=fast)))
                beside += [] if fast else [rates.sustained()]
            times[case, fast] = np.array([took for took, _ in timed])
            found[case, fast] = [score for _, scores in timed for score in scores]
    yield {"measure": "multiply rate between the samples", "precision": "float32", "gflops": float(np.mean(beside))}
    for case in cases:
        row = {"case": case.name, "model": lm.name, "rows": case.rows * samples}
        work, exact = np.array([flop(lm, each) for each in asked[case]]), times[case, False]
        for measure, rate in (("best", (work / exact).max()), ("mean", work.sum() / exact.sum())):
            figures = {"precision": "float32", "gflops": rate / 1e9, "ratio": rate / 1e9 / limit}
            yield {"measure": f"{measure} share of the multiply rate"} | row | figures
        if (case, True) in times:
            ours, theirs = times[case, True].sum(), exact.sum()
            row |= {"precision": lm.screening, "seconds": ours, "peer": "our float32", "peer_seconds": theirs}
            row["ratio"] = theirs / ours
            yield {"measure": "fast path"} | row | agreement(case, found[case, True], found[case, False])


def against_peft(lm: Any, steps: int) -> Rows:
    """A step on 16 sentences: tokenising, the pass forward and back, clipping and the update."""
    task = cs.load_task("sst2", format="paper")
    form, rows = task.formats[0], sentences(task)
    chosen = [rows[at] for at in np.random.default_rng(0).permutation(len(rows))[: 16 * (steps + 1)]]
    peer = get_peft_model(
        copy.deepcopy(lm.model),
        PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=10),
    ).eval()
    trained = [parameter for parameter in peer.parameters() if parameter.requires_grad]
    optimiser, encode = torch.optim.AdamW(trained, lr=1e-2, weight_decay=0), lm.encoder.tokenizer.encode

    def step(batch: Sequence[Row]) -> None:
        parts = [[encode(part) for part in form.parts(row.text, row.label)] for row in batch]
        pad = partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)
        ids = pad([torch.tensor(context + target) for context, target in parts], padding_value=-1)
        labels = pad([torch.tensor([-100] * len(context) + target) for context, target in parts], padding_value=-100)
        ids, labels = ids.to(peer.device), labels.to(peer.device)
        peer(input_ids=ids.clamp_min(0), attention_mask=(ids >= 0).long(), labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimiser.step()
        optimiser.zero_grad()

    theirs = float(np.mean([seconds(partial(step, batch))[0] for batch in batched(chosen, 16, strict=True)][1:]))
    same_rows = replace(task, fit=tuple(chosen[16:]), held_back=())
    for fast in dict.fromkeys(list[Any]([lm.learning, "float32"])):
        learner = cs.load_model(lm.model, lm.encoder.tokenizer, fast=fast)
        cs.learn(same_rows, model=learner, steps=steps, seed=1)
        ours = seconds(partial(cs.learn, same_rows, model=learner, steps=steps, batch_size=16))[0] / steps
        row = {"measure": "learning step", "case": "channel", "model": lm.name, "precision": fast, "rows": 16}
        yield row | {"seconds": ours, "peer": "peft", "peer_seconds": theirs, "ratio": theirs / ours}


def scaling(lm: Any, rows: int) -> Rows:
    """The same rows in one call, and in ten: five before it and five after, so that a drift in speed cancels."""
    asked = pairs(Case("", 10 * rows), sample=2)
    tenths = list(map(list, batched(asked, len(asked) // 10, strict=True)))
    times = [seconds(partial(lm.loglikelihood, each))[0] for each in (*tenths[:5], asked, *tenths[5:])]
    many = times.pop(5)
    few = float(np.mean(times))
    row = {
        "measure": "ten times the rows",
        "model": lm.name,
        "precision": "float32",
        "rows": 10 * rows,
        "seconds": many,
    }
    yield row | {"peer": f"{rows} rows", "peer_seconds": few, "ratio": many / few}


def measure(*, quick: bool, random: bool) -> Rows:
    best = rates.best()
    for precision, rate in best.items():
        yield {"measure": "multiply rate", "precision": precision, "gflops": rate}
    limit = max(rate for name, rate in best.items() if name.startswith("float32"))
    cases = [case._replace(rows=2, k=1) for case in HEADLINE] if quick else enlarged(HEADLINE + VARIED)
    for name in dict.fromkeys(case.model for case in cases):
        lm = load(name, random=random)
        sizes = (1,) if quick else (16, 64, 256) if on_gpu() else (1, 4, 8) if name == "gpt2-large" else (1, 4, 8, 16)
        yield from against_harness(lm, [case for case in cases if case.model == name], sizes)
        if name == "gpt2":
            yield from against_peft(lm, 1 if quick else 60 if on_gpu() else 6)
            yield from scaling(lm, 1 if quick else 200 if on_gpu() else 60)
        if quick or name == "gpt2-large":
            yield from against_limit(lm, cases[:1] if quick else enlarged(LARGE), limit, 1 if quick else 4)
        del lm
        gc.collect()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(f"results/speed{'-gpu' * on_gpu()}.csv"))
    parser.add_argument("--random", action="store_true", help="random weights in each model's shape")
    parser.add_argument("--quick", action="store_true", help="a few rows, to check that the recipe runs")
    options = tables.parse(parser)
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    rows = []
    for row in measure(quick=options.quick, random=options.random):
        rows.append(row)
        print(
            ", ".join(f"{key} {value:.3g}" if isinstance(value, float) else str(value) for key, value in row.items()),
            flush=True,
        )
    headline = [row for row in rows if row.get("case") in [case.name for case in HEADLINE]]
    for precision in dict.fromkeys(row["precision"] for row in headline):
        ratio = geometric_mean(row["ratio"] for row in headline if row["precision"] == precision)
        rows.append(
            {"measure": "scoring", "case": "headline mean", "model": "gpt2", "precision": precision, "ratio": ratio}
        )
        print(f"Headline cases in {precision}: {ratio:.1f} times lm-eval")
    tables.write(options.out, [row | {"weights": "random" if options.random else "trained"} for row in rows])


if __name__ == "__main__":
    main()
