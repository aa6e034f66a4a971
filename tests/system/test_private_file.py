import os
import subprocess
import sys

import pytest

from gitsync.system.private_file import private_file


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files in memory")
def test_it_stays_off_the_disk_also_where_python_lacks_the_call(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with private_file(tmp_path / "secret", b"dummy") as path:
        assert path.is_symlink()
        assert not os.get_inheritable(int(path.readlink().name))
        assert subprocess.check_output(["cat", path]) == b"dummy"
    assert not list(tmp_path.iterdir())
