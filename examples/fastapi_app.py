"""A FastAPI app that embeds `Runtime`. It needs no key: `uvicorn examples.fastapi_app:app`, then

curl -N localhost:8000/chats/first -H 'Authorization: Bearer alice-token' --json '{"text": "Where is A1?"}'
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel

from stillframe import Runtime, StillframeError, ToolContext, UsageError
from stillframe.events import Event, TextDelta


@dataclass
class Customer:
    name: str
    orders: dict[str, str]


class Message(BaseModel):
    text: str


CUSTOMERS = {"alice-token": Customer("alice", {"A1": "shipped"}), "bob-token": Customer("bob", {"B7": "packed"})}


async def signed_in(credentials: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> Customer:
    """Your own sign-in goes here."""
    if credentials.credentials not in CUSTOMERS:
        raise HTTPException(401, "unknown token")
    return CUSTOMERS[credentials.credentials]


async def lookup(ctx: ToolContext[Customer], order_id: str) -> str:
    """Find the status of one of this customer's orders."""
    return ctx.deps.orders.get(order_id, "no such order")


def build(runtime: Runtime) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with runtime:
            yield

    app = FastAPI(lifespan=lifespan)

    async def turn(
        chat_id: str, message: Message, customer: Annotated[Customer, Depends(signed_in)]
    ) -> AsyncIterator[AsyncIterator[Event]]:
        """FastAPI leaves this block when the response ends, so a browser that goes away cancels its turn."""
        session = await runtime.session(chat_id, profile=customer.name, instructions="You work in a shop.")
        async with session.stream(message.text, deps=customer) as events:
            yield events

    @app.post("/chats/{chat_id}")
    async def chat(events: Annotated[AsyncIterator[Event], Depends(turn)]) -> StreamingResponse:
        texts = (event.text async for event in events if isinstance(event, TextDelta))
        first = await anext(texts, "")  # before the status line, so that an early failure gets a real status

        async def body() -> AsyncIterator[str]:
            yield first
            async for text in texts:
                yield text

        return StreamingResponse(body(), media_type="text/plain")

    @app.exception_handler(StillframeError)
    async def failed(request: Request, error: StillframeError) -> JSONResponse:
        if isinstance(error, UsageError):
            return JSONResponse({"detail": str(error)}, 400)
        return JSONResponse({"detail": "the assistant is unavailable"}, 503)

    return app


app = build(Runtime(config={"model": {"provider": "simulator"}}, tools=[lookup]))
