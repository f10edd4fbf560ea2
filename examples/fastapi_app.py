"""A support desk for several tenants, on one `Runtime`. It needs no key: `uvicorn examples.fastapi_app:app`.

    desk() { curl "localhost:8000/$2" -H "Authorization: Bearer $1" --json "$3"; }
    desk acme-customer tickets '{"text": "I was charged twice"}'
    desk acme-customer tickets/ID/messages '{"text": "call refund {\\"order\\": \\"A1\\"}"}'
    desk acme-staff tickets/ID/approvals '{"call_id": "CALL_ID", "allow": true}'

The simulator stands in for a model, and makes the call that a line such as `call research {"task": "..."}` asks for.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

import stillframe
from stillframe import Agent, Runtime, ToolContext, hooks

ORDERS = {"acme": {"A1": "paid"}, "globex": {"B7": "paid"}}  # by tenant
TOKENS = {f"{tenant}-{role}": (tenant, role) for tenant in ORDERS for role in ("customer", "staff")}
STATUSES = {stillframe.UsageError: 400, stillframe.SessionNotFoundError: 404, stillframe.BudgetError: 429}


@dataclass
class Ticket:
    topic: Literal["billing", "other"]
    urgent: bool


def refund(ctx: ToolContext[dict[str, str]], order: str) -> str:
    """Refund one of this tenant's orders."""
    if ctx.deps.get(order) != "paid":
        raise stillframe.ToolError("There is no such paid order.")
    ctx.deps[order] = "refunded"
    return f"{order} is refunded."


@hooks.approve_tool
async def staff_approve_refunds(request: hooks.ToolRequest) -> hooks.Defer | None:
    return hooks.Defer() if request.name == "refund" else None


AGENTS = {
    "triage": Agent(instructions="You sort a shop's tickets, and answer simple questions.", memory=False),
    "billing": Agent(instructions="You settle questions about bills.", tools=[refund], delegates=["research"]),
    "research": Agent(description="Knows the shop's policies", instructions="Refunds take five days.", memory=False),
}


def signed_in(*roles: str) -> Any:
    def tenant(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
        found = TOKENS.get(bearer.credentials)  # your own sign-in goes here
        if not found or found[1] not in roles:
            raise HTTPException(403 if found else 401)
        return found[0]

    return Depends(tenant)


Anyone = Annotated[str, signed_in("customer", "staff")]
Staff = Annotated[str, signed_in("staff")]
Text = Annotated[str, Body(embed=True)]


def build(config: dict[str, Any]) -> FastAPI:
    runtime = Runtime(config=config, agents=AGENTS, hooks=[staff_approve_refunds])  # give it a home to keep tickets

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with runtime:
            yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/tickets")
    async def open_ticket(tenant: Anyone, text: Text) -> dict[str, Any]:
        session = await runtime.session(profile=tenant, agent="triage")
        ticket = (await session.send(text, output=Ticket)).output
        if ticket.topic == "billing":
            await runtime.session(session.id, profile=tenant, agent="billing")
        return {"id": session.id, "ticket": ticket}

    @app.post("/tickets/{id}/messages")
    async def write(tenant: Anyone, id: str, text: Text) -> dict[str, Any]:
        session = await runtime.session(id, profile=tenant, create=False)
        reply = await session.send(text, deps=ORDERS[tenant])
        return {"text": reply.text, "waiting": {call.call_id: call.arguments for call in reply.pending}}

    @app.post("/tickets/{id}/approvals")
    async def approve(tenant: Staff, id: str, call_id: Text, allow: Annotated[bool, Body()]) -> dict[str, Any]:
        session = await runtime.session(id, profile=tenant, create=False)
        return {"text": (await session.resolve(call_id, allow=allow, deps=ORDERS[tenant])).text}

    @app.get("/spend")
    async def spend(tenant: Staff) -> dict[str | None, float]:
        return {row.agent: row.cost for row in await runtime.usage(profiles=[tenant], by=["agent"])}

    @app.exception_handler(stillframe.StillframeError)
    async def failed(request: Request, error: Exception) -> JSONResponse:
        status = next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 503)
        return JSONResponse({"detail": "the assistant is unavailable" if status == 503 else str(error)}, status)

    return app


app = build({"model": {"provider": "simulator", "price": {"input": 3, "output": 15}}, "budget": {"daily_usd": 5}})
