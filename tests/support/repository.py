"""A real git repository to declare things in."""

import subprocess


class Repository:
    def __init__(self, path):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)
        self.git("init", "-q", "-b", "main")

    def git(self, *argv):
        # Each commit would start `git maintenance`.
        git = ["git", "-c", "maintenance.auto=false", "-C", self.path]
        done = subprocess.run([*git, *argv], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, files):
        """Text or bytes by path; None removes a file or folder."""
        for name, content in files.items():
            path = self.path / name
            if content is None:
                self.git("rm", "-rqf", name)
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def commit(self, files=None, message="Change"):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")
