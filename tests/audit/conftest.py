import pytest

from tests.cli.conftest import Cli

from .support import write_log


@pytest.fixture
def cli():
    return Cli()


@pytest.fixture
def audit(cli, tmp_path):
    """The JSON report for a log of these entries."""
    return lambda entries, *options: cli.json("audit", write_log(tmp_path / "log.jsonl", entries), *options)
