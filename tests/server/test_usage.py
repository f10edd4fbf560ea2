"""The ledger and budgets over HTTP."""

from tests.support.provider import Say

from .support import ALICE, BOB, bearer, figure, ok, problem, turn

USAGE = {"prompt_tokens": 1000, "completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": 0}}
CONFIG = {"model": {"price": {"input": 1000, "output": 0, "cache_read": 250}}, "budget": {"daily_usd": 2}}


async def test_a_key_sees_its_own_spend_and_gets_429_past_its_budget(serve, provider):
    provider.defaults["turn"] = Say(usage=USAGE)
    async with serve(CONFIG) as client:
        for key in (ALICE, ALICE, BOB):
            await ok(turn(client, key=key))
        for stream in (False, True):
            chat = {"model": "stillframe", "messages": [{"role": "user", "content": "Hi"}], "stream": stream}
            for response in (
                await turn(client, key=ALICE, stream=stream),
                await client.post("/v1/chat/completions", json=chat, headers=bearer(ALICE)),
            ):
                assert problem(response) == (429, "budget_exceeded")
                assert 0 < int(response.headers["retry-after"]) <= 86_400
                assert response.headers["x-should-retry"] == "false"

        async def spend(query="", **options):
            rows = (await ok(client.get(f"/v1/usage?by=profile&since=1h{query}", **options)))["usage"]
            return {row["profile"]: row["cost"] for row in rows}

        assert await spend() == {"alice": 2, "bob": 1}
        assert await spend(headers=bearer(BOB)) == await spend("&profile=bob") == {"bob": 1}
        assert (await client.get("/v1/usage?profile=alice", headers=bearer(BOB))).status_code == 403
        assert (await client.get("/v1/usage?since=soon")).status_code == 400
        assert await figure(client, 'cost_dollars_total{purpose="turn"}') == 3
        assert await figure(client, 'lost_cost_dollars_total{cause="evicted"}') == 0.75
