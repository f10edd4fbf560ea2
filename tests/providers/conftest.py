import logging

import anyio
import pytest
from click.testing import CliRunner

from stillframe.cli import main


@pytest.fixture
def command(caplog):
    async def run(*words):
        with caplog.at_level(logging.ERROR, "stillframe"):  # or the level that the command sets would outlast it
            result = await anyio.to_thread.run_sync(CliRunner().invoke, main, list(map(str, words)))
        assert result.exit_code == 0, result.output
        return result.stdout_bytes

    return run
