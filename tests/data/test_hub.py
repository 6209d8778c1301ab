"""`datasets` reads a local folder that is named like a Hub id, so these run its real loader on Parquet."""

import datasets
import numpy as np
import pandas as pd
import pytest
import yaml

import concept_select as cs
from concept_select.data.catalog import CATALOG


@pytest.fixture
def publish(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")

    def write(hub, config, splits):
        for split, rows in splits.items():
            (tmp_path / hub / config / split).mkdir(parents=True)
            rows.to_parquet(tmp_path / hub / config / split / "0000.parquet")
        listed = [{"split": split, "path": f"{config}/{split}/*"} for split in splits]
        (tmp_path / hub / "README.md").write_text(
            f"---\n{yaml.safe_dump({'configs': [{'config_name': config, 'data_files': listed}]})}---\n"
        )

    return write


@pytest.mark.parametrize("name", CATALOG)
def test_built_in_sets_load_from_parquet(name, publish, monkeypatch):
    monkeypatch.delenv("CONCEPT_SELECT_DATA", raising=False)
    entry = CATALOG[name]
    words = entry.labels.split()

    def rows(split):
        labels = [at % len(words) if words else f"so\n#### {at}" for at in range(160)]
        return pd.DataFrame(
            {column: [f"{split} {column} {at}" for at in range(160)] for column in entry.text} | {entry.label: labels}
        )

    publish(
        entry.hub,
        entry.folder or entry.config or "default",
        {split: rows(split) for split in filter(None, ["train", entry.test])},
    )
    task = cs.load_task(name, format="paper")
    assert (task.name, list(task.labels), task.formats[0].direction) == (name, words, entry.direction)
    if entry.test:
        assert len(task.test) == 160 and entry.test in task.test[0].text
    else:
        order = list(range(160))
        np.random.seed(42)
        np.random.shuffle(order)
        assert [row.text for row in task.test] == [f"train text {at}" for at in order[128:]]


def test_a_hub_id_with_its_config_skips_a_test_split_without_labels(publish):
    def rows(split, labels):
        made = datasets.Dataset.from_dict({"text": [f"{split} {at}" for at in range(6)], "label": labels})
        return made.cast_column("label", datasets.ClassLabel(names=["no", "yes"]))

    splits = {
        "train": rows("train", [0, 1] * 3),
        "validation": rows("validation", [1, 0] * 3),
        "test": rows("test", [-1] * 6),
    }
    publish("someone/set", "small", splits)
    from concept_select.data import hub, table

    train, test = hub.by_id("someone/set", table.Layout(config="small"))
    assert (train.names, test.cells[0]) == ({"label": ["no", "yes"]}, ("validation 0", 1))
    assert cs.load_task(datasets.DatasetDict(splits)).test[0][1:3] == ("validation 0", "yes")
    with pytest.raises(cs.InputError, match="no split 'dev'"):
        hub.by_id("someone/set", table.Layout(config="small", test_split="dev"))


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "counts", "overlap"),
    [
        ("sst2", {"negative": 8786, "positive": 11214}, 0),
        ("ethos-r", {"false": 284, "true": 62}, 0),
        ("rte", {"entailment": 1249, "not_entailment": 1241}, 0),
    ],
)
def test_real_sets_have_their_published_counts(name, counts, overlap):
    summary = cs.load_task(name).summary
    assert (summary["labels"], summary["overlap"]) == (counts, overlap)
