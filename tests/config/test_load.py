import pytest
from hypothesis import given
from hypothesis import strategies as st

from gitsync.config.load import load_config
from gitsync.config.values import format_duration, parse_duration
from gitsync.model.errors import GitsyncError, UsageError

CLEAN = """\
repositories:
  infra:
    url: repo
    token: {file: token.txt}
targets:
  host: {type: files, root: out}
stacks:
  on:
    path: apps/*
    interval: 1h30m
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "gitsync.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(path)

    return load


def test_defaults_and_paths_beside_the_file(load, tmp_path):
    config = load(CLEAN).config
    stack = config.stacks["on"]
    assert (stack.repository, stack.target, stack.interval) == ("infra", ["host"], 5400)
    assert (config.state, config.listen) == (tmp_path / ".gitsync", ("127.0.0.1", 8420))
    assert config.repositories["infra"].url == str(tmp_path / "repo")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        f"---\n# settings\n{CLEAN}---\n",
        CLEAN.replace("apps/*", ".\\apps\\*\\"),
        CLEAN + "    depends_on:\n    vars:\n",
        CLEAN + "    prune: Yes\n    mode: Apply\n",
    ],
)
def test_a_file_as_people_save_it_reads_the_same(load, saved):
    assert (
        load(saved).config.stacks["on"].model_dump() == load(CLEAN).config.stacks["on"].model_dump()
    )


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            "interval",
            "intervall",
            ":10: stacks.on.intervall: unknown key. Did you mean 'interval'?",
        ),
        ("stacks:", "Stacks:", ":7: Stacks: unknown key. Did you mean 'stacks'?"),
        ("root:", "rot:", ":6: targets.host.rot: unknown key. Did you mean 'root'?"),
        ("files,", "file,", ":6: targets.host.type: unknown type 'file'. Did you mean 'files'?"),
        ("1h30m", "90", ":10: stacks.on.interval: not a duration"),
        ("interval: 1h30m", "target: hots", ":10: stacks.on.target: no target is called 'hots'"),
        ("interval: 1h30m", "depends_on: [db]", ":10: stacks.on.depends_on: no stack is called"),
        ("interval: 1h30m", "path: x", ":10: the key 'path' is given twice, here and on line 9"),
        ("interval: 1h30m", "mode: watch", ":10: stacks.on.mode: must be 'apply' or 'observe'"),
        ("interval: 1h30m", "each: {eu: {nope: 1}}", ":10: stacks.on.each.eu.nope: unknown key"),
        ("apps/*", "${gitsync: vars.x}", "in quotes, because of its colon"),
        ("apps/*", "../x", ":9: stacks.on.path: the path leaves the repository"),
        ("    path: apps/*\n", "", ":8: stacks.on.path: this key is required"),
        ("{file: token.txt}", "12345678", ":4: repositories.infra.token: a secret is quoted text"),
        ("url: repo", "url: https://me:hunter22@git.example.com/x", "Move it to `token`"),
        (
            "url: repo",
            "url: repo\n    tag: v1\n    branch: b",
            "only one of branch, tag and semver",
        ),
        ("interval: 1h30m", "targetRevision: main", "unknown key. Did you mean 'branch'?"),
        ("interval: 1h30m", "syncPolicy: {}", "vars, waves, windows."),
        ("interval: 1h30m", "values: {a: 1}", "It belongs further in, under `helm`."),
        ("stacks:", "namespace: web\nstacks:", "It belongs further in, under `stacks`."),
        ("  on:", "  - name: web", ":7: stacks: must be a mapping of keys to values. Write each"),
        (
            "    interval",
            "  interval",
            ":10: stacks.interval: must be a mapping of keys to values. Check",
        ),
        ("apps/*", "*", "Put a value that starts with * in quotes."),
        ("stacks:", "<<<<<<< HEAD\nstacks:", "Resolve the merge conflict."),
        ("repositories:", "{{- if .Values.x }}\nrepositories:", "This looks like a template."),
        ("{file: token.txt}", "${GIT_TOKEN}", ":4: repositories.infra.token: variables are not"),
        (CLEAN, "", "it is empty"),
        (CLEAN, "- a", ":1: must be a mapping"),
    ],
)
def test_a_fault_is_named_with_its_line(load, old, new, expected):
    with pytest.raises(UsageError) as raised:
        load(CLEAN.replace(old, new))
    assert expected in str(raised.value)
    assert "hunter22" not in str(raised.value) and "12345678" not in str(raised.value)


def test_a_secret_is_read_at_each_use(load, tmp_path):
    token = load(CLEAN).config.repositories["infra"].token
    with pytest.raises(GitsyncError, match="cannot read this secret"):
        token.reveal()
    for value in ("first-token", "second-token"):
        (tmp_path / "token.txt").write_text(value + "\r\n", encoding="utf-8-sig")
        assert token.reveal() == value


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("UNSET_TOKEN", "UNSET_TOKEN is empty or not set. Export it"),
        ("$UNSET_TOKEN", "without $"),
        ("dummy0123456789abcdef0123", "variable is empty or not set. Its name looks like a token"),
    ],
)
def test_a_missing_variable_is_named_unless_the_name_is_a_token(load, name, remedy):
    token = (
        load(CLEAN.replace("file: token.txt", f"env: {name}")).config.repositories["infra"].token
    )
    with pytest.raises(GitsyncError) as raised:
        token.reveal()
    assert remedy in str(raised.value) and "dummy" not in str(raised.value)


@given(st.integers(1, 10**7))
def test_durations_read_back(seconds):
    assert parse_duration(format_duration(seconds)) == seconds
