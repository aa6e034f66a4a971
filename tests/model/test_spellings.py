"""A planted secret is masked however it is quoted, escaped or encoded."""

import base64
import html
import json
import shlex
import subprocess
from urllib.parse import quote, quote_plus

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from gitsync.model import secrets
from gitsync.model.secrets import MASK, mask, mask_message, mask_output, of_stack, remember
from gitsync.model.spellings import Finder
from tests.support.planted import AWKWARD, planted, traces_of
from tests.support.processes import need


def go_json(text):
    dumped = json.dumps(text, ensure_ascii=False)
    return "".join(f"\\u{ord(c):04x}" if c in "&<>\u2028" else c for c in dumped)


def as_yaml(style):
    return lambda text: yaml.safe_dump({"k": text}, default_style=style, width=12)


ESCAPES = [
    *(json.dumps, go_json, repr, ascii, lambda text: repr(text.encode())),
    *(quote, quote_plus, lambda text: quote(text, safe="/:@&=+$")),
    *(as_yaml(style) for style in ("'", '"', ">", "|")),
    *(shlex.quote, lambda text: "'" + text.replace("'", "'\\''") + "'", html.escape),
]
ENCODINGS = [
    *(lambda raw, n=n: base64.b64encode(b"x" * n + raw + b"yz").decode() for n in range(3)),
    lambda raw: base64.urlsafe_b64encode(b"user:" + raw).decode(),
    lambda raw: base64.encodebytes(b"x" * 50 + raw).decode(),
    lambda raw: quote(base64.b64encode(raw).decode(), safe=""),
    lambda raw: f"[]byte{{{', '.join(map(hex, raw))}}}",
    lambda raw: f"[{' '.join(map(str, raw))}]",
    bytes.hex,
]


@pytest.fixture
def register(monkeypatch):
    """Starts afresh with one secret, so that no earlier example masks for this one."""

    def register(secret):
        monkeypatch.setattr(secrets, "_register", secrets._Register())
        remember(secret)

    return register


@settings(max_examples=300)
@given(planted, st.lists(st.sampled_from(ESCAPES), min_size=1, max_size=2))
def test_no_escaping_hides_a_secret_from_the_mask(register, secret, escapes):
    register(secret)
    text = f"before {secret} after"
    for escape in escapes:
        text = escape(text)
    shown = mask(text)
    assert not traces_of(shown) and "before" in shown and "after" in shown


@given(planted, st.sampled_from(ENCODINGS))
def test_nor_does_an_encoding(register, secret, encode):
    register(secret)
    text = encode(secret.encode())
    shown = mask(text)
    left = len(shown) - len(MASK) * shown.count(MASK)
    assert MASK in shown and left <= len(encode(b"")) + 6


@settings(max_examples=10)
@given(st.lists(planted, min_size=8, max_size=8))
def test_nor_does_what_helm_and_bash_make_of_it(tmp_path, values):
    need("helm", "bash")
    pipes = ["toJson", "quote", "squote", "toYaml", "urlquery", "html", "js", "toJson | toJson"]
    pipes += ['printf "%q"', 'printf "%+q"', 'printf "%#v"', "toJson | urlquery", "toYaml | quote"]
    calls = " ".join(f"(. | {pipe})" for pipe in pipes)
    (tmp_path / "templates").mkdir(exist_ok=True)
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: a, version: 1.0.0}")
    (tmp_path / "values.yaml").write_text(json.dumps({"all": values}, ensure_ascii=False))
    (tmp_path / "templates/a.yaml").write_text(
        f'{{{{ $said := "" }}}}{{{{ range .Values.all }}}}'
        f'{{{{ $said = print $said " / " (list {calls} | join " / ") }}}}'
        "{{ end }}{{ fail $said }}"
    )
    said = subprocess.run(["helm", "template", tmp_path], capture_output=True, text=True).stderr
    script = 'for v; do printf "%q / %s / " "$v" "${v@Q}"; done'
    said += subprocess.run(
        ["bash", "-c", script, "-", *values], capture_output=True
    ).stdout.decode()
    assert len(traces_of(said)) >= len(values) * (len(pipes) + 2)
    secrets._register = secrets._Register()
    for value in values:
        remember(value)
    assert not traces_of(mask(said))


def test_a_long_secret_is_masked_though_only_a_part_is_quoted():
    key = base64.b64encode(bytes(range(256)) * 4).decode()
    remember(key)
    assert mask(f"<{key[:256]}...") == f"<{MASK}..."


def test_the_password_in_a_secret_is_masked_alone_too():
    remember("postgres://app:hunter2-9f27@db/app")
    assert mask("login failed: hunter2-9f27, db") == f"login failed: {MASK}, db"


def test_a_mask_is_not_masked_again():
    remember("secret")
    assert mask(mask("a secret")) == f"a {MASK}"


@given(st.text(f"7Zq{AWKWARD}", max_size=3).map("Q{}9".format), st.sampled_from(ESCAPES))
def test_a_short_secret_is_masked_in_what_programs_say(register, secret, escape):
    with of_stack("shop"):
        register(secret)
        shown = mask_output(escape(f"bad word {secret} here"))
    assert "Q" not in shown and "bad" in shown


def test_short_secrets_are_whole_words_of_one_stack_and_not_of_gitsyncs_own_words():
    with of_stack("shop"):
        for value in ("1", "true", "7Zq4x"):
            remember(value)
        assert mask_output("1 true 10 untrue 7Zq4x.") == f"{MASK} {MASK} 10 untrue {MASK}."
        assert mask_message("1 created; true; 7Zq4x") == f"1 created; true; {MASK}"
        assert secrets.mask_reason("1 of 2 ready: 7Zq4x") == f"1 of 2 ready: {MASK}"
    with of_stack("blog"):
        assert mask_output("1 true 7Zq4x") == "1 true 7Zq4x"


def test_a_programs_prose_keeps_its_words_and_loses_its_credentials():
    said = "invalid token: expired; secret not found; tried password=sunshine at db://a:b0b@db"
    assert mask_output(said) == said.replace("sunshine", MASK).replace("b0b", MASK)


def test_thousands_of_values_with_one_prefix_cost_one_look_up_for_each_length():
    class Counted(set):
        look_ups = 0

        def __contains__(self, text):
            Counted.look_ups += 1
            return super().__contains__(text)

    finder, values = Finder(6), [f"password-{n}" for n in range(4000)]
    finder._texts = Counted()
    finder.add(values)
    assert len(list(finder.spans(" ".join(values)))) == len(values)
    assert Counted.look_ups <= 4 * len(values)
