import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tiny

from concept_select.run import Run

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def learn(command, model_folder):
    return lambda line="", *more: command(
        f"learn --dataset rows.csv --model {model_folder} --steps 3 --json {line}", *more
    )


def test_the_main_job(command, learn):
    assert learn().json["held_back"]["rows"]["commonest"] == 0.5
    picked = command("pick --k 3 --budget 4000 --json")
    assert all(tiny.rows()[each["row"]] == (each["text"], each["label"]) for each in picked.json["demonstrations"])
    assert picked.json["method"] == "verified" and "Next: concept-select evaluate" in picked.err
    Path("mine.csv").write_text("text,label\nmy own,good\n")
    results = command(
        "evaluate --methods picked,uniform --seeds 2 --test-size 9 --examples mine.csv --predictions p.jsonl --json"
    ).json["results"]
    assert [(each["method"], each["seed"], each["n"]) for each in results] == [
        (method, seed, 9) for seed in (0, 1) for method in ("picked", "uniform", "yours")
    ]
    assert json.loads(Path("p.jsonl").read_text().splitlines()[0])["demonstrations"] == [
        each["row"] for each in picked.json["demonstrations"]
    ]
    shown = command("evaluate --show-prompt").out
    assert "majority" in shown and "vs uniform" in shown and picked.json["demonstrations"][0]["text"] in shown


def test_a_stored_concept_gives_the_same_picks_without_learning(command, learn, monkeypatch):
    shutil.copy("rows.csv", "other.csv")
    stored = Run(Path(learn("--dataset other.csv --format paper --direction channel").json["run"])).concept_path
    expected = command("pick --task rows --method paper --json").json["demonstrations"]
    monkeypatch.setattr("concept_select.learn", None)
    assert command("learn --dataset rows.csv --run again --concept", stored).status == 0
    assert command("pick --method paper --json").json["demonstrations"] == expected
    assert command("report").status == 0 and Run.open().folder == Path("again")
    command("learn --dataset demo --concept", stored).refused("rows, other", "not demo")
    command("learn --dataset rows.csv --model distilgpt2 --concept", stored).refused("other weights")


def test_light_commands_import_no_torch(command):
    code = "import sys, concept_select.cli as c\ntry: c.main()\n"
    code += "finally: assert not {'torch', 'transformers', 'numpy'} & set(sys.modules)"
    for arguments in (["--help"], ["learn", "--help"], ["describe", "--dataset", "rows.csv"]):
        subprocess.run([sys.executable, "-c", code, *arguments], check=True, capture_output=True)
    assert command("describe --dataset rows.csv --json").json["labels"] == {"bad": 60, "good": 60}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("learn --dataset nosuch", "sst2"),
        ("learn --dataset rows.csv --label-column nosuch", "no column 'nosuch'"),
        ("learn --dataset rows.csv --model ./no/such/model", "Cannot load the model"),
        ("learn --dataset rows.csv --steps 0", "steps must be above 0"),
        ("learn --dataset rows.csv --steps many", "--steps"),
        ("learn --dataset rows.csv --format {text}", "{label}"),
        ("learn --dataset rows.csv --model openai:x", "reader"),
        ("learn --dataset rows.csv --run .", "other files"),
        ("learn --dataset rows.csv --concept nosuch", "does not exist"),
        ("learn --dataset rows.csv --concept rows.csv", "damaged"),
        ("learn --dataset rows.csv --concept stored --tokens 5", "drop --concept"),
        ("learn --dataset rows.csv --concept stored --no-chat", "drop --concept"),
        ("pipeline --dataset rows.csv --concept stored --direction channel", "drop --concept"),
        ("pipeline --dataset rows.csv --k 999", "k must be"),
        ("pipeline --dataset rows.csv --methods nosuch", "Unknown method"),
        ("pick", "no run here yet"),
        ("evaluate --run nosuch", "not a run folder"),
        ("nosuch", "No such command"),
    ],
)
def test_bad_input_gets_one_line_before_a_model_loads(command, line, cause, monkeypatch):
    monkeypatch.setattr("concept_select.lm.memory.keep_freed", None)
    command(line).refused(cause)
    assert not Path("runs").exists()


def test_s10_direction_and_format_come_from_the_run(command, learn):
    learn("--format paper --direction channel")
    command("evaluate --methods picked").refused("Nothing is picked")
    command("pick --method concept")
    assert {(each["format"], each["direction"]) for each in command("evaluate --json").json["results"]} == {
        ("paper", "channel")
    }
    command("evaluate --direction direct").refused("conflicts", "channel")
    changed = command("evaluate --format plain --json").json
    assert {each["format"] for each in changed["results"]} == {"plain"} and "not the run's paper" in changed["notes"][0]
    for target in ("text", "messages"):
        command(f"export --to {target}").refused("--direction direct")


def test_several_tasks(command, learn):
    shutil.copy("rows.csv", "other.csv")
    learn("--dataset other.csv")
    command("pick").refused("--task", "rows, other")
    assert command("pick --task other --method paper --json").json["task"] == "other"
    assert command("report --task other --plots png").status == 0 and (Run.open().folder / "report-1-map.png").exists()


@pytest.mark.parametrize("change", ["label", "format", "seed", "weights"])
def test_r4_a_changed_input_equals_a_run_with_nothing_cached(command, model_folder, change):
    shutil.copytree(model_folder, "model")

    def job(flags):
        run = command(f"learn --dataset rows.csv --model model --steps 3 --json {flags}").json["run"]
        command("pick --method concept")
        return run, command("evaluate --json").json["results"], Run.open().evaluation("rows").predictions

    before = job("--format plain")
    flags = {"format": "--format bare", "seed": "--format plain --seed 1"}.get(change, "--format plain")
    if change == "label":
        Path("rows.csv").write_text(Path("rows.csv").read_text().replace(",good", ",bad", 1))
    if change == "weights":
        tiny.model(seed=1).save_pretrained("model")
        command("pick").refused("other weights")
    after = job(flags)
    assert after[0] != before[0] and after[2] != before[2]
    command(f"learn --dataset rows.csv --model model --steps 3 --run {before[0]} {flags}").refused("holds a run")
    shutil.rmtree("runs")
    assert job(flags) == after


def test_a_run_works_after_it_moves_and_its_source_is_gone(command, learn):
    learn("--run first")
    picked = command("pick --method concept --json").json["demonstrations"]
    command("pick --k 2 --method concept")
    assert len(list(Path("first/picks").iterdir())) == 2
    Path("first").rename("second")
    Path("rows.csv").unlink()
    Path("second/journal.sqlite").unlink()
    assert command("pick --method concept --run second --json").json["demonstrations"] == picked


@pytest.mark.parametrize(
    "name", ["run.json", "tasks/0.json", "concept.safetensors", "latest.json", "journal.sqlite", "picks/*"]
)
def test_a_damaged_or_newer_file_is_named(command, learn, name):
    learn("--run run")
    command("pick --method concept")
    (path,) = Path("run").glob(name)
    content = path.read_bytes()
    for damaged in (content[: len(content) // 3], content[:-40] + bytes([content[-40] ^ 1]) + content[-39:]):
        path.write_bytes(damaged if name != "journal.sqlite" else b"not a database" * 99)
        command("evaluate --methods picked").refused(path.name, "damaged")
    if name != "journal.sqlite":
        path.write_bytes(content.replace(b'version": 1', b'version": 9').replace(b'version\\": 1', b'version\\": 9'))
        command("evaluate --methods picked").refused(path.name, "Upgrade")


def test_a_run_of_format_1_opens_whole(command):
    shutil.copytree(FIXTURES / "run-format-1", "run")
    run = Run.open("run")
    task, concept, picks, evaluation = run.task(), run.concept(), run.picks("demo"), run.evaluation("demo")
    assert (task.labels, len(task.held_back), concept.embeddings.shape) == (
        ("account", "billing", "delivery"),
        27,
        (1, 2, 768),
    )
    assert set(picks.rows) <= set(task.pool) and len(picks) == 2 and len(evaluation.predictions) == 8
    again = command("evaluate --run run --methods picked,uniform --test-size 4 --json").json["results"]
    assert [each["accuracy"] for each in again] == [each["accuracy"] for each in evaluation]
    assert command("report --run run").status == 0
