"""The run folder: everything that later commands need, and nothing that ties it to a place."""

import re
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

lazy from filelock import FileLock

from concept_select import storage
from concept_select.concepts import Concept
from concept_select.errors import InputError
from concept_select.lm.loading import Named
from concept_select.picks import Picks
from concept_select.results import Evaluation
from concept_select.task import Task
from concept_select.work import Work, is_main_process

HOME = Path("runs")
_LATEST = HOME / "latest"


@dataclass(frozen=True)
class Run:
    folder: Path

    @classmethod
    def open(cls, folder: str | Path | None = None) -> Self:
        """The named run, or the one that `learn` last used from this directory."""
        if folder is None and not _LATEST.is_file():
            raise InputError(
                "There is no run here yet. Run `concept-select learn --dataset NAME` first, or name one with --run."
            )
        run = cls(Path(_LATEST.read_text(encoding="utf-8") if folder is None else folder))
        if not (run.folder / "run.json").exists():
            raise InputError(f"{run.folder} is not a run folder. Name one with --run, or run `concept-select learn`.")
        return run

    @classmethod
    def require_free(cls, folder: Path | None, request: str, weights: str | None = None) -> None:
        """A folder belongs to one `learn`: the same rows, settings and model weights."""
        if folder is None or not folder.exists():
            return
        if (folder / "run.json").exists():
            about = cls(folder).about
            if about["request"] != request or weights not in (None, about["weights"]):
                raise InputError(
                    f"{folder} holds a run with other rows, settings or weights ({about['command']}). "
                    "Name another folder with --run."
                )
        elif not folder.is_dir() or any(not entry.name.startswith(".") for entry in folder.iterdir()):
            raise InputError(f"{folder} already holds other files. Name a new or empty folder with --run.")

    @classmethod
    def start(
        cls, folder: Path | None, tasks: list[Task], model: Named, request: str, weights: str, command: str
    ) -> Self:
        """The folder for this `learn`. By default it is named after its inputs, so the same command finds it again."""
        title = re.sub(r"[^\w.-]+", "-", f"{'+'.join(task.name for task in tasks)[:40]}-{Path(model.name).name}")
        run = cls(folder or HOME / f"{title}-{storage.fingerprint(request, weights)[:8]}")
        if is_main_process():
            with run._lock():
                cls.require_free(run.folder, request, weights)
                if not (run.folder / "run.json").exists():
                    about = {
                        "request": request,
                        "weights": weights,
                        "model": asdict(model),
                        "tasks": [task.name for task in tasks],
                        "command": command,
                    }
                    storage.write_json(run.folder / "run.json", "run", about)
                for index, task in enumerate(tasks):
                    storage.write_json(run.folder / "tasks" / f"{index}.json", "task", task.to_json())
            with suppress(PermissionError):
                storage.write_bytes(_LATEST, str(run.folder).encode())
        return run

    @cached_property
    def about(self) -> dict[str, Any]:
        return storage.read_json(self.folder / "run.json", "run")

    @property
    def model(self) -> Named:
        """A folder may come from someone else, so it never grants the right to run a model's code."""
        return replace(Named(**self.about["model"]), trust_remote_code=False)

    @property
    def concept_path(self) -> Path:
        return self.folder / "concept.safetensors"

    def work(self, *, progress: bool = False) -> Work:
        return Work(self.folder / "journal.sqlite", progress=progress)

    def concept(self) -> Concept:
        if not self.concept_path.exists():
            raise InputError(f"Learning has not finished in {self.folder}. Continue it with: {self.about['command']}")
        return Concept.load(self.concept_path)

    def task(self, name: str | None = None) -> Task:
        names = self.about["tasks"]
        if name not in names and (name is not None or len(names) > 1):
            raise InputError(f"This run has the task{'s' * (len(names) > 1)} {', '.join(names)}. Choose with --task.")
        return Task.from_json(
            storage.read_json(self.folder / "tasks" / f"{names.index(name) if name else 0}.json", "task")
        )

    def picks(self, task: str) -> Picks | None:
        path = self._latest("picks", task)
        return None if path is None else replace(Picks.load(path), concept=self.concept())

    def require_picks(self, task: str) -> Picks:
        if (picks := self.picks(task)) is None:
            raise InputError(f"Nothing is picked yet in {self.folder}. Run `concept-select pick` first.")
        return picks

    def evaluation(self, task: str) -> Evaluation | None:
        path = self._latest("evaluations", task)
        return None if path is None else Evaluation.load(path)

    def add(self, result: Picks | Evaluation) -> None:
        """Store a result under a name made from its content, and make it its task's latest."""
        if not is_main_process():
            return
        kind = "picks" if isinstance(result, Picks) else "evaluations"
        name = storage.fingerprint(result.to_json())
        result.save(self.folder / kind / f"{name}.json")
        with self._lock():
            latest = self._index()
            latest.setdefault(kind, {})[result.task] = name
            storage.write_json(self.folder / "latest.json", "latest", latest)

    def _index(self) -> dict[str, Any]:
        path = self.folder / "latest.json"
        return storage.read_json(path, "latest") if path.exists() else {}

    def _latest(self, kind: str, task: str) -> Path | None:
        name = self._index().get(kind, {}).get(task)
        return name and self.folder / kind / f"{name}.json"

    def _lock(self) -> FileLock:
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / ".lock")
