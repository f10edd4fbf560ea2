"""examples/fastapi_app.py, on a real socket."""

import json

import pytest

from examples import fastapi_app
from tests.support.provider import Fail, Say

from .support import bearer, listening, ok


@pytest.fixture(autouse=True)
def orders(monkeypatch):
    monkeypatch.setitem(fastapi_app.ORDERS, "acme", orders := {"A1": "paid"})
    return orders


def post(client, token, path="", **body):
    return client.post(f"/tickets{path}", json=body, headers=bearer(token))


async def test_with_no_key_a_ticket_is_sorted_researched_and_refunded_once_staff_approve(anyio_backend, orders):
    async with listening(fastapi_app.app, anyio_backend) as client:
        opened = await ok(post(client, "acme-customer", text="I was charged twice"))
        assert opened["ticket"]["topic"] == "billing"
        messages, approvals = f"/{opened['id']}/messages", f"/{opened['id']}/approvals"
        await ok(post(client, "acme-customer", messages, text='call research {"task": "How long is a refund?"}'))
        [call_id] = (await ok(post(client, "acme-customer", messages, text='call refund {"order": "A1"}')))["waiting"]
        for token, status in (("nobody", 401), ("acme-customer", 403), ("globex-staff", 404)):
            assert (await post(client, token, approvals, call_id=call_id, allow=True)).status_code == status
        assert orders == {"A1": "paid"}
        assert (await ok(post(client, "acme-staff", approvals, call_id=call_id, allow=True)))["text"]
        assert orders == {"A1": "refunded"}
        spent = await ok(client.get("/spend", headers=bearer("acme-staff")))
        assert set(spent) == {"triage", "billing", "research"} and all(spent.values())
        assert await ok(client.get("/spend", headers=bearer("globex-staff"))) == {}


async def test_a_tenant_over_its_budget_is_stopped_and_the_others_are_not(provider, anyio_backend):
    ticket = json.dumps({"topic": "other", "urgent": False})
    provider.script(Say(ticket, usage={"prompt_tokens": 2000, "completion_tokens": 0}), ticket, Fail(401))
    config = provider.config(model={"price": {"input": 1000, "output": 0}}, budget={"daily_usd": 1})
    async with listening(fastapi_app.build(config), anyio_backend) as client:
        tokens = ("acme-customer", "acme-customer", "globex-customer", "globex-customer")
        assert [(await post(client, token, text="Hello")).status_code for token in tokens] == [200, 429, 200, 503]
        assert (await post(client, "globex-customer", text="")).status_code == 400
