"""Encrypts what an import writes, with SOPS."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import yaml

from gitsync.model.documents import parse
from gitsync.model.errors import GitsyncError, UsageError
from gitsync.model.fields import FieldPath, value_at
from gitsync.model.resource import Document
from gitsync.model.trees import leaves
from gitsync.model.writing import to_yaml
from gitsync.render.sops_format import CIPHERTEXT, without_comments
from gitsync.system.programs import run_program

_SOPS_SECONDS = 60.0
_MARK = "sops:encrypt"


def check_recipients(recipients: Iterable[str]) -> None:
    # Not quoted: it may be the private key, given by mistake.
    if not all(re.fullmatch(r"age1[a-z0-9]+", recipient) for recipient in recipients):
        raise UsageError("--age takes a public key, which starts with age1")


async def encrypted(
    document: Document, secret: Iterable[FieldPath], recipients: Sequence[str], subject: object
) -> str:
    """The document as YAML, with these fields encrypted and no others.

    What is encrypted cannot be reviewed, and is masked once it is decrypted.
    """
    secret = set(secret)
    fields = [path for path, leaf in leaves(document) if leaf not in (None, "")]
    wanted = {path for path in fields if any(path[: n + 1] in secret for n in range(len(path)))}
    # SOPS chooses by key, and then takes all that is below it. That also covers keys added later.
    keys = {
        path[0] if path[0] == "data" else [step for step in path if isinstance(step, str)][-1]
        for path in secret
    }
    text = to_yaml([document])
    if wanted != {path for path in fields if keys.intersection(path)}:
        choice = ["--encrypted-comment-regex", _MARK]
        marked = await _run_sops(_with_marks(text, wanted), choice, recipients, subject)
        # Which value a comment belongs to is for SOPS's parser to say.
        sealed = without_comments(parse(marked.encode(), "file.yaml")[0].value)
        if all(CIPHERTEXT.fullmatch(str(value_at(sealed, path))) for path in wanted):
            return marked
    pattern = "|".join(sorted(re.escape(str(key)) for key in keys))
    return await _run_sops(text, ["--encrypted-regex", f"^({pattern})$"], recipients, subject)


def _with_marks(text: str, paths: set[FieldPath]) -> str:
    """The YAML with a comment after each of these values, or after the `|` that opens it."""

    def lines_to_mark(node: yaml.Node | None, path: FieldPath) -> Iterator[int]:
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                yield from lines_to_mark(value, (*path, key.value))
        elif isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                yield from lines_to_mark(item, (*path, index))
        elif path in paths and isinstance(node, yaml.ScalarNode):
            mark = node.start_mark if node.style == "|" else node.end_mark
            yield text.index("\n", mark.index)

    ends = list(lines_to_mark(yaml.compose(text, yaml.SafeLoader), ()))
    return f" # {_MARK}".join(text[start:end] for start, end in pairwise([0, *ends, len(text)]))


async def _run_sops(
    text: str, choice: list[str], recipients: Sequence[str], subject: object
) -> str:
    done = await run_program(
        [
            # The subcommand `encrypt` has no option to choose by comment.
            *("sops", "--config", os.devnull, "--encrypt", "--age", ",".join(recipients)),
            *("--input-type", "yaml", "--output-type", "yaml"),
            *(*choice, "/dev/stdin"),
        ],
        timeout=_SOPS_SECONDS,
        # SOPS would add the key services that the environment names.
        env={"PATH": os.environ.get("PATH", "")},
        stdin=text.encode(),
        how_to_get="Install SOPS (https://getsops.io), and put it on PATH.",
    )
    if done.status:  # Its own words may quote the input.
        raise GitsyncError(f"SOPS could not encrypt {subject}", remedy="Check the key after --age.")
    return done.output.decode()
