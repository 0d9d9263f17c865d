"""Say why a kernel or a graph was not checked, in the fields of its record."""

from __future__ import annotations

from typing import Any

# A check writes this first, and it stands unless a later record replaces it.
UNFINISHED = {"reason": "the program ended during its check", "failure": "unfinished"}
LACKS_MEMORY = {"reason": "the copies for its check do not fit in memory", "failure": "memory"}


class Skip(Exception):
    """A kernel or graph cannot be checked. The message is the reason, as a clause about it."""

    def __init__(self, reason: str, **details: Any) -> None:
        super().__init__(reason)
        self.details = details


def described(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def is_out_of_memory(error: Exception) -> bool:
    # torch's allocator for the CPU, cuBLAS and Inductor's wrappers raise plain errors.
    words = ("out of memory", "can't allocate memory", "ALLOC_FAILED", "std::bad_alloc")
    return isinstance(error, MemoryError) or any(word in str(error) for word in words)


def details_of(error: Exception) -> dict[str, Any]:
    """Return the fields for a check that raised. One with a `failure` makes the run incomplete."""
    if isinstance(error, Skip):
        return {"reason": str(error), **error.details}
    if is_out_of_memory(error):
        return LACKS_MEMORY
    return {"reason": f"its check failed ({described(error)})", "failure": "error"}
