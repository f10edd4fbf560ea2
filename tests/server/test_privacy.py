"""The routes for memory's history, saved settings, exports, forgetting and pruning, and who may use them."""

from .support import ALICE, BOB, bearer, ok, problem, said, turn

OFF = {"config": {"memory": {"memory_enabled": False}}}
OF_ALICE = {"params": {"profile": "alice"}}


async def test_memory_is_reverted_to_a_version_of_its_own_profile(serve):
    async with serve() as client:
        for fact in ("Likes tea", "Has a cat"):
            await ok(client.post("/v1/memory/user", json={"action": "add", "content": fact}, **OF_ALICE))
        first, second = (await ok(client.get("/v1/memory/user/history", headers=bearer(ALICE))))["versions"]
        assert second["by"] == "owner" and "+Has a cat" in second["diff"]

        def revert(key):
            return client.post("/v1/memory/user/revert", json={"version": first["version"]}, headers=bearer(key))

        assert problem(await revert(BOB)) == (422, "memory_refused")
        assert await ok(revert(ALICE)) == {"entries": ["Likes tea"]}
        await ok(client.patch("/v1/config", json={"config": {"memory": {"user_profile_enabled": False}}}, **OF_ALICE))
        assert problem(await revert(ALICE)) == (403, "forbidden")
        assert problem(await client.get("/v1/memory/user/history", headers=bearer(ALICE))) == (403, "forbidden")


async def test_a_profiles_key_can_switch_its_memory_off_and_nothing_more(serve):
    async with serve() as client:
        await ok(client.patch("/v1/config", json=OFF, headers=bearer(ALICE)))
        for method, path, body in (
            ("PATCH", "/v1/config", {"config": {"memory": {"memory_enabled": True}}}),
            ("PATCH", "/v1/config", {"config": {"memory": {"memory_enabled": 0.0}}}),
            ("GET", "/v1/config", None),
            ("DELETE", "/v1/config", None),
            ("GET", "/v1/export", None),
            ("POST", "/v1/forget", {"text": "quinsy"}),
            ("POST", "/v1/prune", {"days": 1}),
        ):
            assert problem(await client.request(method, path, json=body, headers=bearer(ALICE))) == (403, "forbidden")
        assert await ok(client.get("/v1/config", **OF_ALICE)) == OFF
        refused = await client.patch("/v1/config", json={"config": {"model": {"api_key": "sk-1"}}})
        assert problem(refused) == (400, "invalid_request")
        await ok(client.delete("/v1/config", **OF_ALICE))
        assert await ok(client.get("/v1/config", **OF_ALICE)) == {"config": {}}


async def test_the_owner_exports_forgets_and_prunes(serve):
    async with serve() as client:
        await ok(turn(client, "I have quinsy", key=ALICE))
        assert "quinsy" in (await client.get("/v1/export", **OF_ALICE)).text
        assert (await ok(client.post("/v1/forget", json={"text": "Quinsy"}, **OF_ALICE)))["sessions"] == ["s"]
        assert await said(client, profile="alice") == ["I have [forgotten]", "ok"]
        assert await ok(client.post("/v1/prune", json={"days": 1}, **OF_ALICE)) == {"sessions": []}
        assert problem(await client.post("/v1/prune")) == (400, "invalid_request")
