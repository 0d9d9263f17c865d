"""Turn the names by which people know their GPUs into compute capabilities."""

from __future__ import annotations

import re

# The first that matches wins, so a longer name stands before one that it begins with.
_MODELS = (
    (r"gb10|dgx spark", 121),
    (r"rtx ?pro ?\d{4}|(?:rtx ?)?50[5-9]0", 120),
    (r"(?:jetson )?(?:agx )?thor", 110),
    (r"g?b300", 103),
    (r"g?b[12]00", 100),
    (r"g?h(?:100|200|800)|h20", 90),
    (r"rtx ?\d{4} ada|(?:rtx ?)?40[5-9]0|l(?:4|20|40s?)", 89),
    (r"(?:jetson )?(?:agx )?orin", 87),
    (r"(?:rtx ?)?(?:a[2456][05]00|30[5-9]0)|a(?:2|10g?|16|40)", 86),
    (r"a(?:100|800|30)", 80),
    (r"t4|titan rtx|quadro rtx ?\d{4}|(?:rtx ?)?20[6-8]0|(?:gtx ?)?16[56]0", 75),
    (r"v100s?|titan v", 70),
    (r"p4|p40|(?:gtx ?)?10[5-8]0", 61),
    (r"p100", 60),
)
_BRANDS = r"(?:(?:nvidia|geforce|tesla) )*"
_TRIMS = (
    r"(?: ?(?:ti|super|d)| (?:\d+ ?gb|hbm\d\w?|sxm\d?|pcie|nvl\d*|nano|nx|laptop|gpu|generation"
    r"|blackwell|server|workstation|edition|max q))*"
)


def consumer_brand(text: str) -> str | None:
    """Return "geforce" or "titan" if the text names such a GPU, and otherwise None."""
    if re.search(r"geforce|gtx|(?<![a\d])([1-5]0[5-9]0|16[56]0)(?!\d)", text, re.I):
        return "geforce"
    return "titan" if "titan" in text.lower() else None


def brand_in(text: str) -> str | None:
    """Return a consumer brand, "other" for another model's name, or None for a bare number."""
    words = re.sub(r"[-_]", " ", text)
    names_model = any(re.search(rf"\b(?:{model})\b", words, re.I) for model, _ in _MODELS)
    return consumer_brand(text) or ("other" if names_model else None)


def as_capabilities(text: str) -> str:
    """Replace each name in the text, such as "NVIDIA H100 80GB HBM3", with its number."""
    text = " ".join(re.sub(r"(?i)(?<!\bsm)(?<!\bcompute)[-_]", " ", text).split())
    for model, capability in _MODELS:
        name = rf"(?<![\w.]){_BRANDS}(?:{model}){_TRIMS}(?![\w.])"
        text = re.sub(name, str(capability), text, flags=re.I)
    return text
