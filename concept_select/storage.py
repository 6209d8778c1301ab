"""Versioned files that are whole or absent, and fingerprints of what produced them."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from concept_select.errors import InputError, first_line

FORMAT_VERSION = 1


def fingerprint(*parts: object) -> str:
    """A hash of values whose repr is their content: numbers, strings, tuples, frozen dataclasses."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def write_bytes(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def encode(kind: str, content: dict[str, Any]) -> str:
    return json.dumps(
        {"kind": kind, "format_version": FORMAT_VERSION, "checksum": _checksum(content), "content": content}
    )


def decode(kind: str, text: str | bytes, path: Path) -> dict[str, Any]:
    stored = json.loads(text)
    if (version := stored["format_version"]) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this version reads up to {FORMAT_VERSION}. Upgrade concept-select."
        )
    if (found := stored["kind"]) != kind:
        raise InputError(f"{path} holds {found}, not {kind}.")
    if stored["checksum"] != _checksum(stored["content"]):
        raise ValueError("its checksum does not match")
    return stored["content"]


def _checksum(content: dict[str, Any]) -> str:
    """Of ASCII JSON, which unlike a repr stays the same from one Python to the next."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def write_json(path: Path, kind: str, content: dict[str, Any]) -> None:
    write_bytes(path, encode(kind, content).encode())


def read_json(path: Path, kind: str) -> dict[str, Any]:
    with naming_damage(path):
        return decode(kind, path.read_bytes(), path)


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path, or run the command that makes it.") from None
    except Exception as error:
        raise InputError(
            f"{path} is damaged ({first_line(error)}). Restore it, or delete it and run the command that made it."
        ) from error
