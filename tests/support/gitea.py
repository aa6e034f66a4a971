"""A real Gitea on loopback, and the things that people do on it."""

import base64
import contextlib
import itertools
import os
import pwd
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from tests.support.processes import GO_SERVER, Processes, free_port, need, until

PASSWORD = "dummy-password"
SETTINGS = """\
WORK_PATH = {home}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
PATH = {home}/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[api]
MAX_RESPONSE_ITEMS = {page}
[queue]
TYPE = channel
[indexer]
ISSUE_INDEXER_TYPE = db
[actions]
ENABLED = false
[git.config]
core.hooksPath = {home}/hooks
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""
# Starting Gitea's program is most of the cost of a push. These hooks leave out the starts that do
# nothing for a test: the update hook, and Gitea's own pushes of pull request refs.
HOOK = """\
#!/bin/sh
[ "$GITEA_INTERNAL_PUSH" = true ] && exec cat >/dev/null
exec "{program}" hook --config="{home}/app.ini" {name}
"""
PAGE = 3  # So small that a few of anything need paging.


@dataclass(frozen=True)
class Account:
    name: str
    token: str


class Gitea:
    def __init__(self, processes, page=PAGE):
        home, port = processes.folder, free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.api_url = f"{self.url}/api/v1"
        self.http = httpx.Client(base_url=self.api_url, timeout=60, trust_env=False)
        self._numbers = itertools.count(1)
        self._processes = processes
        (home / "app.ini").write_text(SETTINGS.format(home=home, port=port, page=page))
        program, options = shutil.which("gitea"), {"cwd": home}
        env = {"HOME": str(home), "GITEA_WORK_DIR": str(home)} | GO_SERVER
        if os.geteuid() == 0:
            # Gitea refuses root, and nobody may be unable to enter the folder that it lies in.
            nobody = pwd.getpwnam("nobody")
            program = shutil.copy(program, home)
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
            shutil.chown(home / "app.ini", nobody.pw_uid)
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            env["USER"] = "nobody"
        (home / "hooks").mkdir()
        for name in ("pre-receive", "post-receive", "proc-receive"):
            (home / "hooks" / name).write_text(HOOK.format(program=program, home=home, name=name))
            (home / "hooks" / name).chmod(0o755)
        # The tests' git settings would hide Gitea's own, and override its commits' authors.
        inherited = [name for name in os.environ if name.startswith("GIT_")]
        command = ["env", *(f"-u{name}" for name in inherited), program, "-c", home / "app.ini"]
        first_user = f"--username root-user --password {PASSWORD} --email root@example.com"
        for step in ("migrate", f"admin user create --admin {first_user}"):
            done = subprocess.run(
                [*command, *step.split()], env=os.environ | env, capture_output=True, **options
            )
            assert done.returncode == 0, done.stdout + done.stderr
        server = processes.start("gitea", *command, "web", env=env, **options)
        until(lambda: server.poll() is not None or self._is_up(), "Gitea starts")
        assert server.poll() is None, processes.log("gitea")
        self.admin = self._account("root-user")

    def log(self):
        return self._processes.log("gitea")

    def _is_up(self):
        try:
            return self.http.get(f"{self.url}/api/healthz").is_success
        except httpx.TransportError:
            return False

    def _account(self, name, scopes=("all",)):
        wanted = {"name": "tests", "scopes": scopes}
        reply = self.http.post(f"/users/{name}/tokens", json=wanted, auth=(name, PASSWORD))
        return Account(name, reply.raise_for_status().json()["sha1"])

    def request(self, method, path, body=None, by=None):
        headers = {"Authorization": f"token {(by or self.admin).token}"}
        return self.http.request(method, path, json=body, headers=headers)

    def api(self, method, path, body=None, by=None):
        reply = self.request(method, path, body, by)
        assert reply.is_success, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def unique(self, name):
        return f"{name}-{next(self._numbers)}"

    def user(self, name="user", scopes=("all",)):
        name = self.unique(name)
        details = {"username": name, "email": f"{name}@example.com", "password": PASSWORD}
        self.api("POST", "/admin/users", details | {"must_change_password": False})
        return self._account(name, scopes)

    def organization(self, owner):
        return self.api("POST", "/orgs", {"username": self.unique("org")}, owner)["username"]

    def repository(self, owner=None, *, organization=None, private=True, empty=False):
        """Unless `empty`, its branch main starts with a README."""
        owner = owner or self.admin
        wanted = {"name": self.unique("repo"), "private": private, "default_branch": "main"}
        path = f"/orgs/{organization}/repos" if organization else "/user/repos"
        made = self.api("POST", path, wanted | {"auto_init": not empty}, owner)
        return GiteaRepository(self, made["full_name"], owner)


class GiteaRepository:
    def __init__(self, gitea, name, owner):
        self.gitea = gitea
        self.name = name
        self.owner = owner
        self.url = f"{gitea.url}/{name}.git"

    def api(self, method, path, body=None, by=None):
        return self.gitea.api(method, f"/repos/{self.name}{path}", body, by or self.owner)

    def settings(self, account):
        """Its entry under `repositories` in gitsync.yaml."""
        return {"url": self.url, "token": account.token, "forge": {"type": "gitea"}}

    def push_url(self, account):
        return self.url.replace("://", f"://{account.name}:{account.token}@")

    def add_collaborator(self, account, permission="write"):
        self.api("PUT", f"/collaborators/{account.name}", {"permission": permission})

    def add_team(self, members, **units):
        """For an organization's repository, such as `add_team([user], code="read")`."""
        rights = {f"repo.{unit}": access for unit, access in units.items()}
        wanted = {"name": self.gitea.unique("team"), "units_map": rights, "permission": "read"}
        team = self.gitea.api("POST", f"/orgs/{self.name.split('/')[0]}/teams", wanted)
        self.gitea.api("PUT", f"/teams/{team['id']}/repos/{self.name}")
        for member in members:
            self.gitea.api("PUT", f"/teams/{team['id']}/members/{member.name}")

    def fork(self, account):
        made = self.api("POST", "/forks", {}, account)
        return GiteaRepository(self.gitea, made["full_name"], account)

    def add_webhook(self, url, secret, content_type="json"):
        config = {"url": url, "secret": secret, "content_type": content_type}
        events = ["push", "pull_request", "issue_comment"]
        hook = {"type": "gitea", "active": True, "events": events, "config": config}
        return self.api("POST", "/hooks", hook)["id"]

    def protect(self, branch="main", required=()):
        rule = {"enable_status_check": bool(required), "status_check_contexts": list(required)}
        self.api("POST", "/branch_protections", rule | {"rule_name": branch})

    def tip(self, branch="main"):
        return self.api("GET", f"/branches/{branch}")["commit"]["id"]

    def commit(self, files, branch="main", *, start=None, by=None):
        """Text by path; None removes a file. With `start`, the branch is made from that one."""
        changes = []
        for path, text in files.items():
            address = f"/repos/{self.name}/contents/{path}?ref={start or branch}"
            old = self.gitea.request("GET", address).json().get("sha")
            operation = "delete" if text is None else "update" if old else "create"
            content = base64.b64encode((text or "").encode()).decode()
            changes.append({"operation": operation, "path": path, "content": content, "sha": old})
        where = {"branch": start, "new_branch": branch} if start else {"branch": branch}
        return self.api("POST", "/contents", where | {"files": changes}, by)["commit"]["sha"]

    def open_pull_request(self, head, base="main", *, title="A change", by=None):
        """`head` is a branch, or OWNER:BRANCH of a fork."""
        wanted = {"head": head, "base": base, "title": title}
        return self.api("POST", "/pulls", wanted, by)["number"]

    def comment(self, number, body, by=None):
        return self.api("POST", f"/issues/{number}/comments", {"body": body}, by)["id"]

    def try_merge(self, number, style="merge", by=None):
        path = f"/repos/{self.name}/pulls/{number}/merge"
        return self.gitea.request("POST", path, {"Do": style}, by or self.owner)

    def merge(self, number, style="merge", by=None):
        """Waits until Gitea allows it, and returns the base branch's new tip."""
        refusals = set()

        def merged():
            if not (reply := self.try_merge(number, style, by)).is_success:
                refusals.add(f"{reply.status_code} {reply.text}")
            # Reading it restarts a check for conflicts that Gitea has dropped, and shows a merge
            # that went through although its request failed.
            found = self.api("GET", f"/pulls/{number}")
            return found if found["merged"] else None

        try:
            found = until(merged, f"pull request {number} is merged", every=0.1)
        except AssertionError as error:
            raise AssertionError(f"{error}: {refusals}\n{self.gitea.log()[-3000:]}") from None
        return self.tip(found["base"]["ref"])


@pytest.fixture(scope="session")
def gitea():
    need("gitea")
    # Not below pytest's own folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="gitea-") as home, Processes(Path(home)) as processes:
        server = Gitea(processes)
        with contextlib.closing(server.http):
            yield server
