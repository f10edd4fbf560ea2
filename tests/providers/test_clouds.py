"""Addresses from the environment, and the clouds' presets, beside what each official SDK sends to the same server."""

import json

import anthropic
import httpx2
import openai
import pytest

from stillframe import ConfigError, Runtime
from tests.providers.wire import CLAUDE, GPT, MESSAGES, RESPONSES, Canned, hosted, one_backend, saying
from tests.support.provider import Fail, MockProvider

KEY = "sk-cloud-4217"
KEY_HEADERS = ("authorization", "x-api-key", "api-key")

# Each provider's variables, the SDK's client that reads them, and the model. `{}` stands for the server's address.
CLOUDS = {
    "azure": (
        {"AZURE_OPENAI_API_KEY": KEY, "AZURE_OPENAI_ENDPOINT": "{}/"},
        lambda url, **options: openai.OpenAI(api_key=KEY, base_url=f"{url}/openai/v1/", **options),
        "my-deployment",
    ),
    "bedrock": (
        {"AWS_BEARER_TOKEN_BEDROCK": KEY, "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": "{}/anthropic"},
        lambda url, **options: anthropic.AnthropicBedrockMantle(**options),
        f"anthropic.{CLAUDE}",
    ),
    "foundry": (
        {"ANTHROPIC_FOUNDRY_API_KEY": KEY, "ANTHROPIC_FOUNDRY_BASE_URL": "{}/anthropic/"},
        lambda url, **options: anthropic.AnthropicFoundry(**options),
        CLAUDE,
    ),
    "openai": (
        {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": "{}/gateway/v1"},
        lambda url, **options: openai.OpenAI(**options),
        GPT,
    ),
}


class AnyDialect(MockProvider):
    def answer(self, request):
        self.requests.append(request)
        stream = saying(RESPONSES if request.path.endswith("/responses") else MESSAGES, "Hi")
        return Fail(200, stream, {"content-type": "text/event-stream"})


@pytest.fixture
def server():
    mock = AnyDialect()
    mock.url = mock.url.removesuffix("/v1")
    yield mock
    mock.close()


def send_with_sdk(client, body):
    with client:
        (client.messages if "messages" in body else client.responses).create(**body).close()


@one_backend
@pytest.mark.parametrize("name", CLOUDS)
async def test_a_request_has_the_path_key_and_body_that_the_official_sdk_sends(server, monkeypatch, name):
    variables, client, model = CLOUDS[name]
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value.format(server.url))
    async with Runtime(config={"model": {"provider": name, "default": model}}) as runtime:
        assert (await (await runtime.session()).send("Hello")).text == "Hi"
    send_with_sdk(client(server.url), server.requests[0].json)
    ours, theirs = [(r.path, [r.headers.get(header) for header in KEY_HEADERS], r.json) for r in server.requests]
    assert ours == theirs


@one_backend
@pytest.mark.parametrize(
    ("name", "variable", "value"),
    [
        ("bedrock", "AWS_REGION", "eu-west-1"),
        ("bedrock", "AWS_DEFAULT_REGION", "us-east-1"),
        ("foundry", "ANTHROPIC_FOUNDRY_RESOURCE", "team"),
    ],
)
async def test_a_region_or_resource_gives_the_url_that_the_official_sdk_makes(monkeypatch, name, variable, value):
    variables, client, model = CLOUDS[name]
    monkeypatch.setenv(next(iter(variables)), KEY)
    monkeypatch.setenv(variable, value)
    canned, urls = Canned(saying(MESSAGES, "Hi")), []
    async with hosted(canned, {"provider": name, "default": model}) as runtime:
        reply = await (await runtime.session()).send("Hello")
    transport = httpx2.MockTransport(lambda request: urls.append(str(request.url)) or httpx2.Response(200))
    request = canned.requests[0]
    send_with_sdk(client("", http_client=httpx2.Client(transport=transport)), json.loads(request.body))
    assert urls == [request.settings.base_url + request.path]
    assert request.settings.context_length == 1_000_000 and reply.receipts[0].cost > 0 and not reply.notices


async def test_a_gateway_in_the_environment_gets_the_key_with_a_notice_unless_base_url_is_set(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{server.url}/gateway")
    replies = []
    for model in ({}, {"base_url": f"{server.url}/own"}):
        async with Runtime(config={"model": {"provider": "anthropic", "default": CLAUDE, **model}}) as runtime:
            replies.append(await (await runtime.session()).send("Hello"))
    assert [request.path for request in server.requests] == ["/gateway/v1/messages", "/own/v1/messages"]
    assert [["ANTHROPIC_BASE_URL" in notice.message for notice in reply.notices] for reply in replies] == [[True], []]


@one_backend
@pytest.mark.parametrize(
    ("name", "variables", "named"),
    [
        ("azure", {}, "azure needs model.base_url, or AZURE_OPENAI_ENDPOINT"),
        ("bedrock", {"ANTHROPIC_BEDROCK_MANTLE_BASE_URL": "{}"}, "needs a key: set AWS_BEARER_TOKEN_BEDROCK"),
        ("openai", {"OPENAI_BASE_URL": "gateway:4000"}, "OPENAI_BASE_URL must be a URL"),
    ],
)
async def test_a_missing_or_wrong_variable_is_named(server, monkeypatch, name, variables, named):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value.format(server.url))
    async with Runtime(config={"model": {"provider": name, "default": "m"}}) as runtime:
        with pytest.raises(ConfigError, match=named):
            await (await runtime.session()).send("Hello")
