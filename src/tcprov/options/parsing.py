"""Parse option values as people type them. Each error names the value and what would be right."""

from __future__ import annotations

import os
import re

from tcprov.activation.startup import is_switched_on
from tcprov.report import OptionError
from tcprov.versions import dotted, parse_version

from .gpu_names import as_capabilities

FALLBACKS = ("aot_eager", "eager", "none")
MAX_OPTION_LENGTH = 4096
# Below sm_100 the list of GPUs is closed. From there on a new one may appear at any number.
_OLDER_GPUS = (30, 32, 35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 88, 89, 90)
_FAMILIES = {
    "maxwell": "50 52",
    "pascal": "60 61",
    "volta": "70",
    "turing": "75",
    "ampere": "80 86",
    "ada": "89",
    "hopper": "90",
    "blackwell": "100 103 120 121",
}


def _text(value: object) -> str:
    text = str(value).strip()
    if len(text) > MAX_OPTION_LENGTH:
        raise OptionError(f"the value is longer than {MAX_OPTION_LENGTH} characters")
    return without_quotes(text)


def without_quotes(text: str) -> str:
    """Remove the quotes that a Docker env file, for one, keeps around a value."""
    return text.strip().strip("\"'").strip()


def archs(value: object) -> tuple[int, ...]:
    """Return compute capabilities, such as 121 for sm_121, from one string or several."""
    several = isinstance(value, (list, tuple, set, frozenset))
    text = _text(" ".join(map(str, value)) if several else value)  # type: ignore[call-overload]
    numbers = (word.removeprefix("sm_").replace(".", "") for word in text.split())
    if not all(number.isdecimal() and len(number) < 4 for number in numbers):
        text = as_capabilities(text)
    for separator in ";,+\"'":
        text = text.replace(separator, " ")
    words = [word for word in text.split() if word.lower() not in ("ptx", "sm")]
    if text.strip() and not words:
        words = text.split()
    names = [name for word in words for name in _FAMILIES.get(word.lower(), word).split()]
    return tuple(sorted({_arch(name) for name in names}))


def _arch(word: str) -> int:
    digits = word.lower().removeprefix("compute").removeprefix("sm").lstrip("_-")
    numbers = parse_version(digits[:-1] if digits.endswith(("a", "f")) else digits) or ()
    if len(numbers) == 2 and numbers[1] < 10:
        numbers = (numbers[0] * 10 + numbers[1],)
    if len(numbers) == 1 and (numbers[0] in _OLDER_GPUS or 100 <= numbers[0] < 200):
        return numbers[0]
    raise OptionError(
        f"unknown arch {word!r}: give a compute capability, such as sm_90 or 12.1, "
        "or a common GPU's name, such as H100"
    )


def driver_cuda(value: object) -> tuple[int, ...]:
    text = _text(value).lower().removeprefix("cuda").strip().removeprefix("version").strip(" :v")
    numbers = parse_version(text.replace(",", "."))
    if numbers and 9 <= numbers[0] < 30 and len(numbers) <= 3:
        return (*numbers, 0)[:2]
    cause = "looks like the driver's own version" if numbers and numbers[0] > 300 else "is not one"
    raise OptionError(
        f"the driver's CUDA version is wanted, and {value!r} {cause}: "
        "give the 'CUDA Version' that nvidia-smi prints, such as 12.8"
    )


def ptxas(value: object) -> str:
    """Return "bundled", a dotted version, or an absolute path."""
    text = _text(value)
    word = text.lower().removeprefix("ptxas").lstrip("= v")
    if word == "bundled" or parse_version(word):
        return word
    path = absolute_path(text)
    if os.path.isfile(path):
        return path
    raise OptionError(
        f"ptxas {text!r} is not a version (such as 12.9), a path to a file, or 'bundled'"
    )


def fallback(value: object) -> str:
    word = _text(value).lower().replace("-", "_").replace(" ", "_")
    if word in FALLBACKS:
        return word
    raise OptionError(f"unknown fallback {value!r}: choose one of {', '.join(FALLBACKS)}")


def compat(value: object) -> str:
    word = _text(value).lower()
    if word in ("auto", "1", "true", "yes", "on"):
        return "auto"
    if word in ("off", "0", "false", "no", "none"):
        return "off"
    try:
        numbers = driver_cuda(word)
    except OptionError:
        raise OptionError(
            f"unknown compat {value!r}: give auto, off or a CUDA version, such as 13.2"
        ) from None
    return dotted(numbers if "." in word.replace(",", ".") else numbers[:1])


def switch(value: object) -> bool:
    word = _text(value).lower()
    if is_switched_on(word):
        return True
    if word in ("0", "false", "no", "off", "n", ""):
        return False
    raise OptionError(f"{value!r} is neither on nor off: give 1 or 0")


def seconds(value: object) -> float:
    try:
        number = float(_text(value).lower().removesuffix("s"))
    except ValueError:
        number = 0
    if 0 < number <= 86400:
        return number
    raise OptionError(f"{value!r} is not a time limit: give seconds, above 0 and up to 86400")


def absolute_path(value: object) -> str:
    return os.path.abspath(os.path.expanduser(_text(value)))


def folder(value: object) -> str:
    """Return an absolute path. It need not exist, but an empty one is refused as a likely slip."""
    if not _text(value) or "\0" in _text(value):
        raise OptionError(f"{value!r} is not a folder: give a path, such as /cache/kernels")
    return absolute_path(value)


def url_or_path(value: object) -> str:
    text = _text(value)
    return text if "://" in text else absolute_path(text)


def specs(words: tuple[str, ...]) -> list[tuple[str, tuple[int, ...]]]:
    """Return the tools and versions in words such as `ptxas==12.9`, `nvcc@13` or `cc`."""

    text = _text(" ".join(words)).lower().replace("_", "-")
    text = re.sub(r"\b(cxx|g\+\+)", "c++", text)
    pattern = (
        r"([a-z][a-z+]*?(?:-headers)?)(?:\s*(?:==?|@|-)?\s*v?(\d+(?:\.\d+)*)(?:\.\*)?)?(?:[\s,]+|$)"
    )
    if not re.fullmatch(f"(?:{pattern})+", text):
        raise OptionError(f"{text!r} names no tool: give one such as ptxas==12.9")
    return [
        (name, tuple(map(int, numbers.split("."))) if numbers else ())
        for name, numbers in re.findall(pattern, text)
    ]


def machine(value: object) -> str:
    """Return the manifest's name for a machine, given its usual name or a wheel's platform tag."""
    text = _text(value).lower().replace("-", "_")
    spellings = {
        "jetson": ("jetson", "tegra"),
        "x86_64": ("x86_64", "amd64", "x64", "linux_64"),
        "aarch64": ("aarch64", "arm64", "sbsa"),
    }
    if text in ("windows", "win", "win64", "win_64", "win_amd64"):
        return "windows"
    if not text.startswith(("win", "mac", "osx", "darwin", "musl")):
        for name, endings in spellings.items():
            if text.endswith(endings):
                return name
    raise OptionError(f"unknown platform {value!r}: choose x86_64, aarch64, jetson or windows")
