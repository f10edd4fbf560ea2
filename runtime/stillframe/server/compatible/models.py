"""The names that a client can give as `model`."""

from typing import Any

from ..call import Call
from ..operations import Operation
from ..problems import Problem

AGENT = "stillframe"
BARE = "stillframe-bare"  # for titles and tags: no session, skills, memory or tools of the server

_HERMES = "hermes-agent"


async def find_agent(call: Call, model: str) -> str | None:
    """The named agent that `model` means, if any. One that this key may not name is as unknown as any other name."""
    if model in (AGENT, BARE, _HERMES):
        return None
    if model in await call.agents():
        return model
    if model == (await call.profile.settings()).model.default:
        return None
    message = f"there is no model {model[:100]!r} here; use {AGENT!r}, or another that /v1/models lists"
    raise Problem(404, "model_not_found", message, param="model")


async def list_models(call: Call) -> dict[str, Any]:
    """List the unnamed agent, the bare model for titles and tags, and the agents that this key may name."""
    return {"object": "list", "data": [_model(name) for name in (AGENT, BARE, *await call.agents())]}


async def get_model(call: Call) -> dict[str, Any]:
    """Describe one of the models that this key may name."""
    await find_agent(call, name := call.segment("model"))
    return _model(name)


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": AGENT}


OPERATIONS = (Operation("GET", "/v1/models", list_models), Operation("GET", "/v1/models/{model}", get_model))
