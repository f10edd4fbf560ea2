"""Other people's clients, told only the address and the key. They need `--long`, the group `frameworks`, and npm."""

import json
import shutil
import subprocess
from pathlib import Path

import httpx
import pydantic
import pytest

from tests.session.support import calling, contents, each_extends_the_last
from tests.support.files import write

from .support import OWNER, bearer, command

NEEDS = "it needs `uv pip install -c constraints.txt --group frameworks`"
NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "1",
}
ANSWERS = ["A1 is sent.", "B2 is too.", {"urgent": True}]


class Ticket(pydantic.BaseModel):
    urgent: bool


def track(order: str) -> str:
    """Find an order."""
    return f"{order} is sent"


@pytest.fixture
def sessions(long, home, provider, monkeypatch):
    """Serve two turns with a call each, and then a typed one. The fixture's value counts the stored sessions."""
    if not long:
        pytest.skip("it runs with --long")
    write(home / "config.yaml", json.dumps(provider.config()))
    provider.script(calling(("a", "track", "A1")), ANSWERS[0], calling(("b", "track", "B2")), ANSWERS[1])
    provider.script(json.dumps(ANSWERS[2]))
    with command(home, STILLFRAME_API_KEY=OWNER) as server:
        for name, value in {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": OWNER, **NO_TELEMETRY}.items():
            monkeypatch.setenv(name, value)
        yield lambda: httpx.get(f"{server.url}/v1/sessions", headers=bearer(OWNER)).json()["total"]


def check(answers, provider):
    conversation = provider.sent()[:4]
    assert answers == ANSWERS and each_extends_the_last(conversation)
    assert contents(conversation[-1]) == ["Where is A1?", "", "A1 is sent", ANSWERS[0], "And B2?", "", "B2 is sent"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_openai_agents_sdk(sessions, provider):
    agents = pytest.importorskip("agents", reason=NEEDS)
    agent = agents.Agent("Clerk", instructions="Be brief.", model="stillframe", tools=[agents.function_tool(track)])
    first = await agents.Runner.run(agent, "Where is A1?")
    second = agents.Runner.run_streamed(agent, [*first.to_input_list(), {"role": "user", "content": "And B2?"}])
    async for _ in second.stream_events():
        pass
    third = await agents.Runner.run(agent.clone(output_type=Ticket), "Is it urgent?")
    check([first.final_output, second.final_output, third.final_output.model_dump()], provider)
    assert sessions() == 2


@pytest.mark.parametrize("options", [{}, {"use_responses_api": True}])
def test_langchain_openai(sessions, provider, options):
    model = pytest.importorskip("langchain_openai", reason=NEEDS).ChatOpenAI(model="stillframe", **options)
    with_tool, messages, answers = model.bind_tools([track]), [], []

    def streamed(messages):
        first, *rest = with_tool.stream(messages)
        return sum(rest, first)

    for question, ask in (("Where is A1?", with_tool.invoke), ("And B2?", streamed)):
        messages.append(("user", question))
        while messages.append(reply := ask(messages)) or reply.tool_calls:
            messages += [
                {"role": "tool", "tool_call_id": c["id"], "content": track(**c["args"])} for c in reply.tool_calls
            ]
        answers.append(reply.text)
    check([*answers, model.with_structured_output(Ticket).invoke("Is it urgent?").model_dump()], provider)
    assert sessions() == (2 if options else 0)


def test_the_vercel_ai_sdk(sessions, provider, tmp_path):
    if not shutil.which("npm"):
        pytest.skip("it needs npm")
    folder = shutil.copytree(Path(__file__).with_name("vercel"), tmp_path / "vercel")
    install = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
    subprocess.run(install, cwd=folder, check=True, capture_output=True)
    run = subprocess.run(["node", "client.mjs"], cwd=folder, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    check(json.loads(run.stdout), provider)
    assert sessions() == 2
