"""Lists of name patterns that are shipped as data beside the code."""

from functools import cache
from importlib.resources import files

from wcmatch import fnmatch


@cache
def name_list(package: str, file: str) -> fnmatch.WcMatcher[str]:
    """Reads one pattern a line, with * and {a,b}. Lines that start with # are comments."""
    lines = (files(package) / file).read_text(encoding="utf-8").splitlines()
    patterns = [line for line in lines if line and not line.startswith("#")]
    return fnmatch.compile(patterns, flags=fnmatch.BRACE | fnmatch.CASE, limit=0)
