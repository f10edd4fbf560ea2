import json
import tempfile

import pytest
from click.testing import CliRunner

from stillframe.cli import main


class Loadtest:
    """`stillframe loadtest`, in this process. Arguments are split at spaces unless they are paths."""

    def __call__(self, *arguments, code=0):
        words = [word for part in arguments for word in (part.split(" ") if isinstance(part, str) else [str(part)])]
        result = CliRunner().invoke(main, ["loadtest", *words], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def report(self, *arguments, code=0):
        return json.loads(self(*arguments, "--json", code=code).stdout)

    def run(self, *arguments, code=0):
        [run] = self.report(*arguments, code=code)["runs"]
        return run

    def refusal(self, *arguments):
        result = self(*arguments, code=1)
        assert not result.stdout
        return result.stderr.splitlines()[-1]


@pytest.fixture(scope="session")
def loadtest():
    return Loadtest()


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The temporary folder, here and in child processes."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder
