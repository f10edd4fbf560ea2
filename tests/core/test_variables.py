"""A variable that the configuration names, and that is unset or empty."""

import pytest

from stillframe import ConfigError, Runtime
from tests.support.files import write


@pytest.fixture(params=["is set neither", "is empty"])
def state(request, monkeypatch):
    monkeypatch.delenv("WANTED", raising=False)
    if request.param == "is empty":
        monkeypatch.setenv("WANTED", "")
    return request.param


async def test_a_store_or_a_switch_for_memory_stops_the_start(start, home, state):
    for text in (
        "sessions: {store: '${WANTED}'}",
        "sessions: {store: '${WANTED}/s.db'}",
        "memory: {provider: '${WANTED}'}",
    ):
        write(home / "config.yaml", text)
        with pytest.raises(ConfigError, match=rf"config\.yaml: \S+ needs WANTED, which {state}"):
            async with start():
                pass
    assert [path.name for path in home.iterdir()] == ["config.yaml"]


async def test_a_store_that_a_later_layer_replaces_needs_no_variable(start, home, state):
    write(home / "config.yaml", "sessions: {store: '${WANTED}'}")
    async with start({"sessions": {"store": "other.db"}}) as runtime:
        await (await runtime.session()).send("hello")
    assert (home / "other.db").exists()


async def test_a_model_fails_alone_and_no_request_goes_elsewhere(home, provider, state, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    model = {"provider": "openai", "default": "m", "api_key": "k", "base_url": "${WANTED}"}
    async with Runtime(home, config={"model": model}) as runtime:
        await runtime.memory().add("user", "Likes tea")
        with pytest.raises(ConfigError, match=f"model.base_url needs WANTED, which {state}"):
            await (await runtime.session()).send("hello")
    assert not provider.requests


async def test_a_folder_of_skills_is_left_out_and_the_others_load(start, provider, home, state):
    write(home / "more/tea/SKILL.md", "Brews tea")
    write(home / "private/SKILL.md", "Not meant as a skill")
    async with start({"skills": {"external_dirs": ["${WANTED}", "more"]}}) as runtime:
        [notice] = (await (await runtime.session()).send("hello")).notices
    assert f"skills.external_dirs needs WANTED, which {state}" in notice.message
    assert "Brews tea" in provider.last.system and "Not meant" not in provider.last.system


async def test_a_number_falls_back_with_a_notice_and_a_body_field_is_never_sent_as_written(start, provider):
    async with start({"agent": {"max_turns": "${NOT_SET}"}}) as runtime:
        [notice] = (await (await runtime.session()).send("hello")).notices
        runtime.configure(None, {"model": {"extra_body": {"user": "${NOT_SET}"}}})
        with pytest.raises(ConfigError, match=r"model\.extra_body needs NOT_SET"):
            await (await runtime.session()).send("hello")
    assert "agent.max_turns needs NOT_SET" in notice.message and len(provider.requests) == 1
