"""What stands between a command and an agent, going wrong."""

import pytest

from tests.support.processes import free_port
from tests.support.project import file_manifest


@pytest.mark.parametrize(
    ("server", "env", "code", "words"),
    [
        ("http://127.0.0.1:{port}", {}, 1, "cannot reach the agent at 127.0.0.1"),
        ("127.0.0.1:{port}", {}, 2, "not a URL"),
        ("http://127.0.0.1:99999", {}, 2, "not a URL"),
        ("https://127.0.0.1:{port}", {"SSL_CERT_FILE": "absent.pem"}, 2, "SSL_CERT_FILE"),
        ("http://127.0.0.1:{port}", {"ALL_PROXY": "gopher://me:hunter22@127.0.0.1:1"}, 2, "proxy"),
    ],
)
def test_a_server_that_cannot_be_used_is_an_error(project, monkeypatch, server, env, code, words):
    for name, value in {"GITSYNC_TOKEN": "dummy-token", **env}.items():
        monkeypatch.setenv(name, value)
    for command in (["status"], ["events", "--follow"]):
        said = project.run(*command, "--server", server.format(port=free_port()), code=code).err
        assert words in said and "hunter22" not in said


@pytest.mark.parametrize("command", ["status", "sync"])
def test_an_argument_that_is_not_text_is_wrong_usage(project, command):
    assert "UTF-8" in project.run(command, "caf\udce9", code=2).err


def test_an_error_that_quotes_git_cannot_drive_the_terminal(project, repo):
    repo.commit({"apps/web/a.yaml": file_manifest("a"), "apps/web/\x1b[2J.yaml": "a:\n\tb"})
    said = project.run("render", "apps/web", code=1).err
    assert "\x1b" not in said and "\\x1b[2J.yaml" in said


def test_a_stack_answers_to_its_own_name_though_it_looks_like_a_glob(project, repo):
    repo.commit({"apps/a[1]/a.yaml": file_manifest("a")})
    project.run("sync", "apps/a[1]")
    assert "It matches git" in project.run("status").out
