import pytest

from tests.support.provider import calls


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def use(provider):
    """`await use(session, name, **arguments)` has the model call a tool, and returns the result that it was sent."""

    async def use(session, name, /, **arguments):
        provider.script(calls((name, arguments)))
        await session.send("Go")
        assert provider.last.messages[-1]["role"] == "tool"
        return provider.last.messages[-1]["content"]

    return use
