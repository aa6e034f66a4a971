"""Secrets full of awkward characters, between marks that no escaping changes."""

import re

from hypothesis import strategies as st

AWKWARD = " \t\n'\"\\/&<>%+=$#:;@!*`{}[]é€😀nux41"

planted = st.lists(st.text(AWKWARD, min_size=1, max_size=5), min_size=1, max_size=2).map(
    lambda parts: "Zq7" + "Zq7".join(parts) + "Zq7"
)


def traces_of(text):
    return re.findall("Zq7", text)
