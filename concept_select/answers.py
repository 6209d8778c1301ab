"""Whether a generated reply is a valid answer, and the right one."""

import re
from collections.abc import Sequence
from decimal import Decimal

from concept_select.task import Row, Task, text_key

NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:\d[\d,]*(?:\.\d+)?|\.\d+)")


def match(reply: str, choices: Sequence[str]) -> str | None:
    """The choice that the reply's first line is, apart from case and the punctuation around it."""
    line = reply.partition("\n")[0]
    for marks in ("", ".", " .,!?:;*`'\""):
        found = [choice for choice in choices if text_key(choice).strip(marks) == text_key(line).strip(marks)]
        if len(found) == 1:
            return found[0]
    return None


def final_number(answer: str) -> str | None:
    """For an answer that is a number, or ends in `#### number`."""
    final = answer.rpartition("####")[2].strip()
    return final if NUMBER.fullmatch(final) else None


def is_right(task: Task, row: Row, prediction: str | None) -> bool:
    """Free text is right by exact match, or by its last number where the answer has a final one."""
    if prediction is None or task.kind != "text":
        return prediction == row.label
    if final := final_number(row.label):
        marked = prediction.partition("####")[2].partition("\n")[0]
        numbers = NUMBER.findall(marked or prediction)
        return bool(numbers) and Decimal(numbers[-1].replace(",", "")) == Decimal(final.replace(",", ""))
    return text_key(prediction).rstrip(".") == text_key(row.label).rstrip(".")
