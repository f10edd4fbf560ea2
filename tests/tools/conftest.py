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
        *_, before, last = provider.last.messages
        result = before if isinstance(last["content"], list) else last  # a result's images follow it
        assert result["role"] == "tool"
        return result["content"]

    return use
