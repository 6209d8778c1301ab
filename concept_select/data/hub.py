"""Data sets from the Hugging Face Hub."""

from typing import Any

lazy import datasets
lazy import numpy as np

from concept_select.data.catalog import Entry
from concept_select.data.files import TEST_SPLITS
from concept_select.data.table import Layout, Table, from_dataset
from concept_select.errors import InputError, first_line


def built_in(name: str, entry: Entry) -> tuple[Table, Table]:
    splits = ["train", entry.test] if entry.test else ["train"]
    files = entry.folder and {split: f"{entry.folder}/{split}/*.parquet" for split in splits}
    way_out = f"Go online, or point CONCEPT_SELECT_DATA at a folder with {name}/train.jsonl and {name}/test.jsonl."
    found = _load(entry.hub, way_out, name=entry.config, revision=entry.revision, data_files=files)
    train = found["train"]
    if entry.test:
        return from_dataset(name, train), from_dataset(name, found[entry.test])
    order = np.random.RandomState(42).permutation(len(train))
    cut = int(0.8 * len(train))
    return from_dataset(name, train.select(order[:cut])), from_dataset(name, train.select(order[cut:]))


def by_id(hub_id: str, layout: Layout) -> tuple[Table, Table | None]:
    return from_splits(hub_id, _load(hub_id, "Check the path or the id, and --config.", name=layout.config), layout)


def from_splits(source: str, splits: Any, layout: Layout) -> tuple[Table, Table | None]:
    for name in filter(None, (layout.train_split, layout.test_split)):
        if name not in splits:
            raise InputError(
                f"{source} has no split {name!r}. Choose with --train-split and --test-split: {', '.join(splits)}."
            )
    labelled = (
        name for name in TEST_SPLITS if name in splits and name != layout.train_split and not _unlabelled(splits[name])
    )
    test = layout.test_split or next(labelled, None)
    return from_dataset(source, splits[layout.train_split]), from_dataset(source, splits[test]) if test else None


def _unlabelled(dataset: Any) -> bool:
    """Benchmarks such as GLUE hide their test labels behind -1."""
    return any(
        hasattr(feature, "names") and dataset.unique(column) == [-1] for column, feature in dataset.features.items()
    )


def _load(hub_id: str, way_out: str, **options: Any) -> Any:
    try:
        return datasets.load_dataset(hub_id, **options)
    except Exception as error:
        raise InputError(f"Cannot load {hub_id} from the Hub ({first_line(error)}). {way_out}") from error
