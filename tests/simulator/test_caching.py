import anyio
import pytest

from stillframe.simulator.lru import BlockLRU
from tests.support.simulator import RESPONSES, Client, assistant, marker, message, result, text, use, user, words

LONG = words(2000)
MARKED = user(text(LONG, "5m"))
EXPLICIT = {"prompt_cache_breakpoint": {"mode": "explicit"}}
GPT = "gpt-6.2-sol"
TOOL = {"name": "lookup", "description": "d" * 3956, "cache_control": marker()}
IMAGE = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_claude_caches_only_at_a_marker_and_the_marker_is_not_part_of_the_prefix():
    client = Client()
    assert [await client.billed(user(LONG)) for _ in range(2)] == [(0, 0), (0, 0)]
    assert await client.billed(MARKED) == (0, 2000)
    assert await client.billed(user(LONG), assistant(words(10, "assistant")), user(text(words(5), "5m"))) == (2000, 15)
    assert await client.billed(user(text(LONG[:-1] + "b", "5m"))) == (0, 2000)
    assert await client.billed(MARKED, model="claude-sonnet-5-5") == (0, 2000)


@pytest.mark.parametrize(
    ("model", "minimum"),
    [
        ("claude-fable-5-2", 512),
        ("claude-haiku-5-5", 512),
        ("claude-opus-5", 512),
        ("claude-sonnet-5", 1024),
        ("claude-opus-4-8", 1024),
        ("claude-sonnet-4-20250514", 1024),
        ("anthropic/claude-opus-4.7", 2048),
        ("claude-haiku-4-5-20251001", 4096),
    ],
)
async def test_each_claude_model_has_its_minimum(model, minimum):
    assert await Client().billed(user(text(words(minimum - 1), "5m")), model=model) == (0, 0)
    assert await Client().billed(user(text(words(minimum), "5m")), model=model) == (0, minimum)


@pytest.mark.parametrize(("added", "read"), [(19, 2000), (20, 0)])
async def test_a_marker_looks_back_twenty_positions_counting_itself(added, read):
    client = Client()
    await client.billed(MARKED)
    assert (await client.billed(user(text(LONG), *[text("x")] * (added - 1), text("x", "5m"))))[0] == read


async def test_parallel_calls_are_one_position_and_so_are_their_results():
    client, ids = Client(), [f"c{n}" for n in range(30)]
    await client.billed(MARKED)
    history = user(LONG), assistant(*map(use, ids)), user(*map(result, ids))
    assert (await client.billed(*history, cache_control=marker()))[0] == 2000


@pytest.mark.parametrize(("ttl", "seconds"), [("5m", 300), ("1h", 3600)])
async def test_a_read_renews_an_entry_and_idleness_ends_it(ttl, seconds):
    client, reads = Client(), []
    for wait in (0, seconds - 1, seconds - 1, seconds + 1):
        client.clock.advance(wait)
        reads.append((await client.billed(user(text(LONG, ttl))))[0])
    assert reads == [0, 2000, 2000, 0]


async def test_a_read_through_look_back_renews_the_entry_too():
    client = Client()
    await client.billed(MARKED)
    for tail in "xy":
        client.clock.advance(200)
        assert (await client.billed(user(text(LONG), text(tail, "5m"))))[0] == 2000


async def test_writes_are_billed_by_ttl():
    system = [text(words(1000, "system"), "1h")]
    usage = (await Client().claude(user(text(LONG, "5m"), text(words(7))), system=system))["usage"]
    assert usage["cache_creation"] == {"ephemeral_1h_input_tokens": 1000, "ephemeral_5m_input_tokens": 2000}
    assert usage["input_tokens"] == 7


@pytest.mark.parametrize(
    ("change", "read"),
    [
        ({"temperature": 0.5}, 3),
        ({"tool_choice": {"type": "none"}}, 2),
        ({"thinking": {"type": "adaptive"}}, 2),
        ({"output_config": {"effort": "low"}}, 2),
        ({"speed": "fast"}, 1),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}, TOOL]}, 1),
        ({"system": [text(words(1000, "system", "b"), "5m")]}, 1),
        ({"tools": [{"name": "other"}]}, 0),
    ],
)
async def test_a_change_invalidates_its_own_tier_and_those_after_it(change, read):
    client, body = Client(), {"tools": [TOOL], "system": [text(words(1000, "system"), "5m")]}
    assert await client.billed(user(text(words(1000), "5m")), **body) == (0, 3000)
    assert (await client.billed(user(text(words(1000), "5m")), **body | change))[0] == read * 1000


@pytest.mark.parametrize(
    ("block", "read"),
    [({"type": "document"}, 3000), (IMAGE, 2000), ({"type": "document", "citations": {"enabled": True}}, 1000)],
)
async def test_the_first_image_or_citation_invalidates_tiers_that_come_before_it(block, read):
    client, body = Client(), {"tools": [TOOL], "system": [text(words(1000, "system"), "5m")], "cache_control": marker()}
    await client.billed(user(words(1000)), **body)
    history = user(words(1000)), assistant(use("c")), user(result("c") | {"content": [block]})
    first = await client.billed(*history, **body)
    assert first[0] == read
    assert (await client.billed(*history, assistant("Yes."), user(block), **body))[0] == sum(first)


async def test_a_later_system_message_leaves_the_cache_intact():
    client = Client()
    await client.billed(MARKED)
    history = user(LONG), message("system", "Be brief."), assistant("Yes."), user("More"), message("system", "Be long.")
    assert (await client.billed(*history, cache_control=marker()))[0] == 2000


@pytest.mark.parametrize(("added", "read"), [(20, 2000), (21, 0)])
async def test_new_gpt_models_look_back_twenty_messages(added, read):
    client = Client()
    await client.cached(user(LONG), model=GPT)
    assert await client.cached(user(LONG), *[user("x")] * added, model=GPT) == read


async def test_new_gpt_models_write_only_the_latest_four_breakpoints():
    client, parts = Client(), [text(words(1100, letter=letter), **EXPLICIT) for letter in "abcd"]
    await client.cached(user(*parts, text("The implicit one")), model=GPT)
    assert [await client.cached(user(*parts[:count], text("Other")), model=GPT) for count in (1, 2)] == [0, 2200]


async def test_the_order_of_keys_in_a_tool_input_matters():
    client = Client()
    for arguments, read in [({"a": 1, "b": 2}, False), ({"a": 1, "b": 2}, True), ({"b": 2, "a": 1}, False)]:
        history = user(LONG), assistant(use("c", **arguments)), user(result("c"))
        assert bool((await client.billed(*history, cache_control=marker()))[0]) is read


async def test_an_entry_is_visible_from_the_first_token_and_ages_from_the_start():
    client, bills = Client(first_token_seconds=100), {}

    async def send(name):
        bills[name] = await client.billed(user(text(LONG + name[0], "5m")))

    async with anyio.create_task_group() as tasks:
        for name, wait in [("a first", 0), ("b first", 99), ("a sibling", 1), ("a later", 201), ("b expired", 100)]:
            tasks.start_soon(send, name)
            await anyio.wait_all_tasks_blocked()
            client.clock.advance(wait)
            await anyio.wait_all_tasks_blocked()
    assert [name for name, (read, _) in bills.items() if read] == ["a later"]


async def test_claude_behind_a_gateway_needs_markers_in_chat_completions():
    client, model = Client(), "anthropic/claude-sonnet-5.5"
    assert [await client.cached(user(LONG), model=model) for _ in range(2)] == [0, 0]
    assert [await client.cached(MARKED, model=model) for _ in range(2)] == [0, 2000]


async def test_a_pre_warm_writes_and_says_nothing():
    client = Client()
    assert (await client.claude(MARKED, max_tokens=0))["content"] == []
    assert await client.billed(MARKED) == (2000, 0)
    warmed = await client.post(RESPONSES, model=GPT, input=LONG, prompt_cache_options={"prewarm": True})
    assert (warmed["output"], warmed["usage"]["input_tokens_details"]["cache_write_tokens"]) == ([], 2000)


async def test_new_gpt_models_match_whole_messages_for_thirty_minutes():
    client, longer = Client(), (user(LONG), assistant("Yes."), user("More"))
    assert await client.cached(user(LONG), model=GPT) == 0
    assert await client.cached(user(LONG + " more"), model=GPT) == 0
    assert await client.cached(*longer, model=GPT, prompt_cache_key="other") == 0
    assert await client.cached(*longer, model=GPT, reasoning_effort="high") == 0
    client.clock.advance(1799)
    assert await client.cached(*longer, model=GPT) == 2000
    client.clock.advance(1801)
    assert await client.cached(*longer, model=GPT) == 0
    assert [await client.cached(user(words(1023)), model=GPT) for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(("fields", "read"), [({}, 0), (EXPLICIT, 1500)])
async def test_a_system_prompt_is_shared_on_new_gpt_models_only_with_its_own_breakpoint(fields, read):
    client, system = Client(), message("developer", text(words(1500, "system"), **fields))
    await client.cached(system, user("One"), model=GPT)
    assert await client.cached(system, user("Two"), model=GPT) == read


async def test_explicit_mode_without_a_breakpoint_caches_nothing():
    client, body = Client(), {"model": GPT, "prompt_cache_options": {"mode": "explicit"}}
    assert [await client.cached(user(LONG), **body) for _ in range(2)] == [0, 0]
    assert [await client.cached(user(text(LONG, **EXPLICIT)), **body) for _ in range(2)] == [0, 2000]


async def test_responses_can_keep_a_prefix_for_twelve_hours():
    client, body = Client(), {"model": GPT, "input": LONG, "prompt_cache_options": {"ttl": "12h"}}
    await client.post(RESPONSES, prompt_cache_retention="24h", **body)  # the two settings do not interact
    client.clock.advance(43_000)
    assert (await client.post(RESPONSES, **body))["usage"]["input_tokens_details"]["cached_tokens"] == 2000


@pytest.mark.parametrize(
    ("body", "shared", "read", "seconds"),
    [
        ({"model": "gpt-4o"}, 1300, 1280, 300),
        ({"model": "gpt-4o"}, 1000, 0, 300),
        ({"model": "gpt-5", "prompt_cache_retention": "24h"}, 1300, 1280, 86_400),
        ({"model": "gpt-5.5"}, 3000, 2048, 86_400),
        ({"model": "simulator"}, 40, 32, 300),
    ],
)
async def test_other_models_match_at_fixed_intervals_until_they_have_been_idle(body, shared, read, seconds):
    client, reads = Client(), []
    for tail, wait in [("x", 0), ("y", seconds - 1), ("z", seconds + 1)]:
        client.clock.advance(wait)
        reads.append(await client.cached(user(words(shared) + tail * 4000), **body))
    assert reads == [0, read, 0]


async def test_a_full_block_cache_drops_the_tail_of_the_oldest_prompt_and_nothing_expires():
    client, first = Client(cache="blocks", capacity_blocks=15), user(words(161))
    await client.cached(first, max_tokens=1)
    await client.cached(user(words(161, letter="b")), max_tokens=1)
    client.clock.advance(1e6)
    assert await client.cached(first) == 5 * 16


async def test_a_block_cache_holds_the_reply_as_well():
    client = Client(cache="blocks", block_tokens=1, output_tokens=100)
    reply = (await client.chat(user(words(50))))["choices"][0]["message"]["content"]
    assert await client.cached(user(words(50)), assistant(reply), user("More")) >= 150


async def test_the_cache_can_be_switched_off():
    client = Client(cache="off")
    assert [await client.billed(MARKED) for _ in range(2)] == [(0, 0), (0, 0)]


async def test_a_history_counts_the_same_whether_it_grew_turn_by_turn_or_arrived_whole():
    grown, history = Client(), []
    for turn in range(40):
        reply = await grown.claude(*history, user(text(f"Turn {turn}", "5m")), model="simulator")
        history += [user(f"Turn {turn}"), assistant(*reply["content"])]
    whole = await Client().claude(*history[:-2], user(text("Turn 39", "5m")), model="simulator")
    assert whole["id"] == reply["id"]
    read, written = (reply["usage"][f"cache_{kind}_input_tokens"] for kind in ("read", "creation"))
    assert whole["usage"]["cache_creation_input_tokens"] == read + written > 20 * written


def test_the_block_lru_matches_leading_keys_and_stays_within_its_limits():
    lru = BlockLRU(capacity=3, ttl=10)
    lru.store("abc", now=0)
    assert (lru.match("abxc"), lru.match("xa")) == (2, 0)
    lru.store("ad", now=5)
    assert (lru.match("ab", 5), lru.match("c", 10), lru.match("c", 11), len(lru)) == (1, 1, 0, 3)
    lru.store("e", now=100)
    assert len(lru) == 1
