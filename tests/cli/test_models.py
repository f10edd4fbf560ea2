"""Choosing a model from flags, config.yaml and keys."""

import os

import pytest

from tests.support.files import write


@pytest.mark.parametrize(
    ("variable", "name", "api_mode"),
    [
        ("ANTHROPIC_API_KEY", "anthropic", "anthropic_messages"),
        ("OPENAI_API_KEY", "openai", "responses"),
        ("OPENROUTER_API_KEY", "openrouter", "chat_completions"),
    ],
)
def test_with_no_model_a_key_in_the_environment_chooses_one(cli, monkeypatch, variable, name, api_mode):
    monkeypatch.setenv(variable, "sk-secret")
    status = cli.json("status")
    assert (status["provider"], status["api_mode"], status["key_found_in"]) == (name, api_mode, variable)
    assert status["model"] and not status["problems"]
    assert "sk-secret" not in str(status)


def test_a_key_in_dot_env_counts_and_stays_out_of_the_environment(cli, home, provider):
    write(home / ".env", "GROQ_API_KEY=sk-secret\n")
    assert "chosen because GROQ_API_KEY is set" in cli("status").stdout
    assert "because GROQ_API_KEY is set" in cli("chat", "-q", "Hi").stderr
    assert provider.last.headers["authorization"] == "Bearer sk-secret"
    assert "GROQ_API_KEY" not in os.environ


def test_with_no_key_either_chat_says_what_to_set_and_creates_nothing(cli, home):
    line = cli.error("chat", "-q", "Hi")
    for advice in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", str(home / ".env"), "--provider simulator"):
        assert advice in line
    assert list(home.iterdir()) == []


def test_a_models_name_is_offered_only_to_its_own_provider(cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    [problem] = cli.json("status", "--model", "claude-haiku-4-5")["problems"]
    assert "set ANTHROPIC_API_KEY" in problem["message"]
    assert cli.json("status", "--model", "gpt-5")["provider"] == "openai"
    assert cli.json("status", "--model", "models/small.gguf")["provider"] == "local"


def test_a_configured_model_wins_over_a_key(cli, configure, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    assert cli.json("status")["model"] == "mock"


def test_a_key_goes_to_another_server_only_when_it_is_named(cli, provider, configure, monkeypatch):
    configure(model={"provider": "openrouter", "api_key": "configured", "extra_headers": {"x-team": "configured"}})
    monkeypatch.setenv("OPENROUTER_API_KEY", "ambient")
    monkeypatch.setenv("OTHER_KEY", "named")
    other = ("chat", "-q", "Hi", "--base-url", f"{provider.url}/other")
    cli(*other)
    assert not {"authorization", "x-team"} & set(provider.last.headers)
    cli(*other, "--api-key-env", "OTHER_KEY")
    assert provider.last.headers["authorization"] == "Bearer named"
    cli("chat", "-q", "Hi", "--model", "larger")
    assert provider.last.headers["authorization"] == "Bearer configured"
