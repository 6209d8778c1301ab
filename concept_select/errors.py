"""The one exception that stands for bad input."""


class InputError(ValueError):
    """Something that the caller can put right. The message is one line: the cause, then the way out."""


def require_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not value > 0:
            raise InputError(f"{name.replace('_', ' ')} must be above 0, not {value}.")


def first_line(error: BaseException) -> str:
    """Another library's message, cut to fit in one of ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200].rstrip(".")
