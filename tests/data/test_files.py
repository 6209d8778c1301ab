import csv
import io
import json
import random
from pathlib import Path

import datasets
import openpyxl
import pandas as pd
import pytest

import concept_select as cs
from concept_select.data import files, table

INPUTS = Path(__file__).parents[1] / "fixtures" / "inputs"
CLEAN = [tuple(row) for row in csv.reader(io.StringIO((INPUTS / "clean.csv").read_text(encoding="utf-8")))][1:]


def read(source, **options):
    task = cs.load_task(source, **options)
    return [(row.text, row.label) for row in sorted({*task.fit, *task.pool, *task.held_back, *task.audit})]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="rows.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def test_f1_values_stay_as_typed():
    texts = [
        "null",
        "no answer given",
        "region unknown",
        "first line\nsecond line",
        "agent code",
        '{"id": 1} and {label}',
        "floor seven",
        "2024-01-05",
    ]
    assert read(INPUTS / "f1-literal-values.csv") == list(
        zip(texts, ["None", "None", "NA", "NA", "007", "007", "7", "7"], strict=True)
    )


def test_f2_a_quote_swallows_no_row(saved):
    path = INPUTS / "f2-unclosed-quotes"
    assert read(path, header=False, label_column=1, text_column=2) == [
        tuple(line.split("\t")[::-1]) for line in path.read_text().splitlines()
    ]
    closed_by_luck = saved('label\ttext\na\t"Win now\nb\tSee you\nb\tIt is 30"\na\tFree stuff\n', "rows.tsv")
    assert [text for text, _ in read(closed_by_luck)] == ['"Win now', "See you", 'It is 30"', "Free stuff"]


def test_f3_a_spreadsheets_csv_equals_the_clean_one(saved):
    content = (INPUTS / "f3-spreadsheet.csv").read_bytes()
    assert read(INPUTS / "f3-spreadsheet.csv") == CLEAN
    noted = saved(content.replace(b"parcel?;delivery;;", b"parcel?;delivery;check this;"))
    assert read(noted) == CLEAN and cs.load_task(noted).summary["kept_with_doubt"][0]["places"] == [6]


def test_f4_case_and_outer_spaces_make_no_new_label():
    assert cs.load_task(INPUTS / "f4-label-spelling.csv").summary["labels"] == {"negative": 3, "positive": 3}


def test_lookalike_labels_are_pointed_out_and_can_be_merged(saved):
    path = saved("text,label\na b,billing\nc d\0,billing.\ne f,other\ng h,other\n")
    assert cs.load_task(path).summary["lookalike_labels"] == [["billing", "billing."]]
    assert read(path, labels="billing.=billing")[1:3] == [("c d\0", "billing"), ("e f", "other")]


def test_f5_rows_that_are_left_out_are_named(saved):
    assert read(INPUTS / "f5-empty-cells.csv") == CLEAN
    path = saved((INPUTS / "f5-empty-cells.csv").read_text(encoding="utf-8") + "one, too many,billing\n")
    found = [(each["reason"][:11], each["places"]) for each in cs.load_task(path).summary["left_out"]]
    assert found == [("no text", [4]), ("no label", [7]), ("more fields", [10])]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("text,label\na b,x\nc d,X\n", "one label only"),
        ("text,label\na b,0.25\nc d,0.5\ne f,0.5\n", "fractions"),
        ("text,label\n" + "".join(f"row {n},id{n}\n" for n in range(30)), "like ids"),
        ("text,label\n", "no rows"),
        ("", "no rows"),
        ("text,label\na b,\nc d,\n", "label column of .* is empty"),
        ("just text\nmore text\n", "one column"),
        ('text,label\n"never closed,x\nb,y\n', "line 2: a quote"),
        ("subject,body,label\nhi there,a b,x\nhello you,c d,y\n", "--text-column: 1 'subject', 2 'body'"),
        ("text,topic,sentiment\na b,p,x\nc d,q,y\n", "--label-column: 2 'topic', 3 'sentiment'"),
        ("".join(f"{text.replace(',', '')},{label}\n" for text, label in CLEAN), "--no-header"),
        (b"\x89PNG\r\n\x1a\n\0\0\0", "is not text"),
        (b"PK\x03\x04 cut short", "damaged"),
        ("text,label\n" + "a" * 1_000_001 + ",x\nb,y\n", "line 2: over 1,000,000 characters"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_f5_the_cause_is_named(saved, content, cause):
    with pytest.raises(cs.InputError, match=cause):
        cs.load_task(saved(content))


def test_limits_on_size_and_rows(saved, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 3)
    with pytest.raises(cs.InputError, match="rows, the limit"):
        cs.load_task(INPUTS / "clean.csv")
    path = saved("")
    with path.open("wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(cs.InputError, match="1 GB"):
        cs.load_task(path)


@pytest.mark.parametrize("seed", range(25))
def test_any_text_survives_every_container(saved, tmp_path, seed):
    generator = random.Random(seed)
    parts = [
        '"',
        ",",
        ";",
        "\t",
        "\n",
        " ",
        "é",
        "€",
        "日本",
        "NA",
        "null",
        "007",
        "{x}",
        "'",
        "\\",
        "|",
        "1e5",
        "word",
        "\u2028",
    ]
    rows = [
        (
            f"{''.join(generator.choices(parts, k=generator.randint(0, 6)))} n{at}",
            generator.choice(["NA", "007"]) if at > 1 else ["NA", "007"][at],
        )
        for at in range(12)
    ]
    records = [{"text": text, "label": label} for text, label in rows]
    text = io.StringIO()
    csv.writer(text, delimiter=generator.choice(",;\t|"), lineterminator=generator.choice(["\n", "\r\n"])).writerows(
        [("text", "label"), *rows]
    )
    book = openpyxl.Workbook()
    for row in [("Tickets",), (), ("Text", "Label"), *rows]:
        book.active.append(row)
    book.create_sheet("empty")
    book.save(tmp_path / "rows.xlsx")
    frame = pd.DataFrame(records)
    frame.to_parquet(tmp_path / "rows.parquet")
    sources = [
        saved(text.getvalue().encode(generator.choice(["utf-8", "utf-8-sig", "utf-16"]))),
        saved("\n".join(json.dumps(each, ensure_ascii=False) for each in records), "rows.jsonl"),
        saved(json.dumps(records, indent=2), "rows.json"),
        saved(frame.to_json(), "columns.json"),
        tmp_path / "rows.xlsx",
        tmp_path / "rows.parquet",
        frame,
        datasets.Dataset.from_list(records),
        records,
        rows,
    ]
    for source in sources:
        assert read(source) == rows, source


def test_ids_get_words(tmp_path):
    rows = [{"text": f"row {at}", "label": at % 2} for at in range(8)]
    named = datasets.Dataset.from_list(rows).cast_column("label", datasets.ClassLabel(names=["no", "yes"]))
    named.to_parquet(tmp_path / "rows.parquet")
    expected = [(f"row {at}", ["no", "yes"][at % 2]) for at in range(8)]
    assert read(named) == read(tmp_path / "rows.parquet") == expected
    assert (
        read(rows, labels="no,yes")
        == read(rows, labels="1=yes,0=no")
        == read(rows, labels={0: "no", 1: "yes"})
        == expected
    )
    assert cs.load_task(rows).summary["labels_are_codes"] and not cs.load_task(named).summary["labels_are_codes"]
    with pytest.raises(cs.InputError, match="no word for 1"):
        cs.load_task(rows, labels="0=no")


def test_several_text_columns_and_a_folder(saved, tmp_path):
    saved("id,subject,body,label\n1,Late,Where is it,delivery\n2,Fee,Why this,billing\n", "train.csv")
    saved('{"subject": "Lost", "body": "No box", "label": "Delivery"}\n', "test.jsonl")
    task = cs.load_task(tmp_path, text_column=["subject", "body"])
    assert [(row.text, row.label) for row in task.test] == [("subject: Lost\nbody: No box", "delivery")]


@pytest.mark.parametrize(
    "answer", [lambda at: at % 3, lambda at: at % 3 + 1, lambda at: "ABC"[at % 3], lambda at: f"{'xyz'[at % 3]}{at}"]
)
def test_options_per_row(answer, tmp_path):
    rows = [
        {"question": f"which {at}?", "choices": [f"{letter}{at}" for letter in "xyz"], "answer": answer(at)}
        for at in range(9)
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "rows.csv")
    for source in (rows, tmp_path / "rows.csv"):
        assert cs.load_task(source).kind == "choice"
        assert read(source) == [(f"which {at}?", f"{'xyz'[at % 3]}{at}") for at in range(9)]
