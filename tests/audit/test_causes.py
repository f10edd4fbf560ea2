"""Each cause, its place and its loss, on logs that are written by hand."""

import pytest

from tests.support.simulator import RESPONSES, assistant, result, use, user

from .support import MARKER, START, block, causes, chat, claude, handbook, history

FIRST, HIT = ("first_request", None), (None, None)


def tool(name, **properties):
    return {"name": name, "input_schema": {"type": "object", "properties": properties}}


def problems(report):
    return [finding["problem"] for finding in report["findings"]]


def conversations(report):
    return [request["conversation"] for request in report["requests"]]


def test_the_loss_is_the_providers_count_at_the_difference_between_a_write_and_a_read(audit):
    def written(tokens):
        return {"input_tokens": 0, "cache_read_input_tokens": 0, "cache_creation_input_tokens": tokens}

    report = audit([claude(history(0), usage=written(3000)), claude(history(1), at=5, usage=written(3300))])
    second = report["requests"][1]
    assert (second["cause"], second["lost_tokens"], second["input_tokens"]) == ("evicted", 3000, 3300)
    assert second["lost_cost"] == pytest.approx(3000 * (3.75 - 0.30) / 1e6)  # Sonnet 4.5's list prices
    assert second["cost"] == pytest.approx(3300 * 3.75 / 1e6)


@pytest.mark.parametrize("tokens_per_byte", [0.19, 0.25, 0.41])
def test_reads_in_whole_blocks_of_the_providers_own_tokens_are_hits(audit, tokens_per_byte):
    entries, previous = [chat(history(turn)) for turn in range(12)], 4
    for entry in entries:
        size = round(len(str(entry["body"])) * tokens_per_byte)
        entry["usage"] = {
            "prompt_tokens": size,
            "prompt_tokens_details": {"cached_tokens": (previous - 4) // 128 * 128},
        }
        previous = size
    assert causes(audit(entries)) == [FIRST, *[HIT] * 11]


@pytest.mark.parametrize(
    ("change", "cause", "where", "problem"),
    [
        ({"model": "claude-opus-4-1"}, "settings_changed", "model", "model changes"),
        ({"tool_choice": {"type": "any"}}, "settings_changed", "tool_choice", "tool_choice changes"),
        ({"tools": [tool("a", x={}, y={})]}, "tools_changed", "tools[1]", "the set of tools changes"),
        ({"tools": [tool("b"), tool("a", x={}, y={})]}, "tools_changed", "tools[0]", "the tools change order"),
        ({"tools": [tool("a", y={}, x={}), tool("b")]}, "tools_changed", "tools[0].input_schema.properties", "keys"),
        ({"system": [block(handbook()), block("Be brief.")]}, "system_changed", "system[1]", "system[1] changes"),
    ],
)
def test_a_change_is_named_with_its_place(audit, change, cause, where, problem):
    tools = {"tools": [tool("a", x={}, y={}), tool("b")]}
    report = audit([claude(history(0), **tools), claude(history(1), **tools | change)])
    assert causes(report) == [FIRST, (cause, where)]
    assert problem in problems(report)[0]


def test_an_id_in_the_middle_of_the_system_prompt_loses_only_what_follows_it(audit):
    ids = ["0b9e1c52-7f1a-4c55-9d55-3a1e6f0c2b11", "7d2f6a10-55c3-4e0b-8a77-c90d41e2f3aa"]
    systems = [f"{handbook()}\nTrace {trace}.\n{handbook('postage')}" for trace in ids]
    report = audit([chat(history(turn), system) for turn, system in enumerate(systems)])
    second = report["requests"][1]
    assert problems(report) == ["messages[0] holds an ID"]
    assert ids[0] in second["before"] and ids[1] in second["after"] and len(second["after"]) < 80
    assert second["read_tokens"] == pytest.approx(len(handbook()) / 4, abs=128)
    assert second["lost_tokens"] == pytest.approx(len(handbook("postage")) / 4 + 110, abs=128)


def test_a_marker_that_moves_and_a_string_that_becomes_a_block_are_no_change(audit):
    def marking_the_last(messages):
        return [*messages[:-1], user(block(messages[-1]["content"], cache_control=MARKER))]

    report = audit([claude(marking_the_last(history(turn)), cache_control=None) for turn in range(3)])
    assert causes(report) == [FIRST, HIT, HIT]


def test_a_marker_on_the_system_prompt_alone_leaves_the_history_unread(audit):
    report = audit([claude(history(turn), cache_control=None) for turn in range(3)])
    assert causes(report)[1:] == [("no_markers", "messages[0]")] * 2
    assert problems(report) == ["no cache marker covers the history"]


def test_the_saving_from_markers_allows_for_the_writes_that_they_add(audit):
    bare = audit([claude(history(turn), [block(handbook())], cache_control=None) for turn in range(4)])
    marked = audit([claude(history(turn)) for turn in range(4)])
    for without, with_markers in list(zip(bare["requests"], marked["requests"], strict=True))[1:]:
        assert without["lost_cost"] == pytest.approx(without["cost"] - with_markers["cost"])


def test_a_marker_too_far_from_the_last_one_is_named(audit):
    many = user(*(block(f"Page {n}.") for n in range(25)))
    report = audit([claude(history(3)), claude([*history(3), assistant("Go on."), many])])
    assert "within 20 blocks" in problems(report)[0]


def test_a_rewritten_tool_result_is_found_inside_its_message(audit):
    def messages(content, turns):
        found = user(result("c1") | {"content": content})
        return [user("Look it up."), assistant(use("c1")), found, assistant("Done."), *history(turns)]

    report = audit([claude(messages(handbook("stock"), 1)), claude(messages("[cleared]", 2))])
    assert causes(report)[1] == ("history_changed", "messages[2].content[0].content")
    assert problems(report) == ["an earlier message is rewritten in the next request"]


def test_a_time_that_only_the_latest_message_carries_loses_claudes_history(audit):
    def messages(turn):
        *earlier, last = history(turn)
        return [*earlier, user(f"{last['content']} It is 10:0{turn}.")]

    entries = [claude(messages(turn)) for turn in range(4)]
    assert causes(report := audit(entries))[1:] == [("history_changed", f"messages[{n}].content") for n in (0, 2, 4)]
    assert problems(report) == ["the last message is rewritten in the next request"]
    assert audit([chat(messages(turn)) for turn in range(4)])["findings"] == []  # OpenAI reads up to the difference


def test_a_longer_lifetime_is_advised_only_where_it_pays_and_saves_what_was_said(audit):
    def paused(times, ttl="5m"):
        marker = MARKER | {"ttl": ttl}
        system = [block(handbook(), cache_control=marker)]
        return audit([claude(history(turn), system, at, cache_control=marker) for turn, at in enumerate(times)])

    short, long = paused([0, 600, 1200, 1800]), paused([0, 600, 1200, 1800], "1h")
    assert causes(short)[1:] == [("ttl_expired", None)] * 3 and causes(long)[1:] == [HIT] * 3
    assert '"ttl": "1h"' in short["answer"]
    assert short["findings"][0]["saving"] == pytest.approx(short["totals"]["cost"] - long["totals"]["cost"])
    seldom = paused([0, *range(600, 630)])
    assert seldom["answer"].startswith("Nothing to change") and "more than it saves" in seldom["answer"]
    assert "longer than the cache can last" in problems(paused([0, 4000]))[0]


def test_a_short_prompt_is_below_the_minimum_and_no_waste(audit):
    report = audit([claude(history(turn), "Be brief.") for turn in range(2)])
    assert causes(report) == [("below_minimum", None)] * 2 and report["findings"] == []
    assert "1,024 tokens" in report["answer"]


def test_conversations_with_the_same_messages_are_told_apart_by_their_system_prompts(audit):
    names = ("Ada", "Grace")
    report = audit([chat(history(turn), f"You help {name}.\n{handbook()}") for turn in range(3) for name in names])
    assert conversations(report) == [1, 2] * 3
    assert causes(report) == [FIRST, ("first_request", "messages[0].content"), *[HIT] * 4]
    assert problems(report) == ["messages[0] differs between conversations that could share a prefix"]


def test_conversations_that_open_alike_and_then_part_are_no_finding(audit):
    opening = [user("Hello"), assistant("How can I help?")]
    later = [claude([*opening, *history(turn, who)]) for turn in range(3) for who in ("Ada", "Grace")]
    report = audit([claude(opening[:1]), claude(opening[:1]), *later])
    assert conversations(report)[2:] == [1, 2] * 3 and report["findings"] == []


def test_copies_that_are_sent_at_once_are_told_from_an_eviction(audit):
    unread = {"prompt_tokens": 2000, "prompt_tokens_details": {"cached_tokens": 0}}
    for at, problem in [(0.01, "several times at once"), (30, "the provider did not read it")]:
        assert problem in audit([chat(history(0), usage=unread), chat(history(0), at=at, usage=unread)])["answer"]


def test_a_conversation_goes_on_after_a_side_branch(audit):
    aside = [*history(2)[:-1], user("Give this conversation a title.")]
    report = audit([claude(history(0)), claude(history(1)), claude(aside), claude(history(2), at=900)])
    assert conversations(report) == [1] * 4
    assert causes(report) == [FIRST, HIT, HIT, ("ttl_expired", None)]
    assert report["requests"][3]["lost_tokens"] == report["requests"][1]["input_tokens"]


def test_forks_that_both_go_on_become_two_conversations(audit):
    trunk = [*history(1), assistant("Yes.")]
    forks = [claude([*trunk, *history(turn, who)]) for turn in range(4) for who in ("Grace", "Edsger")]
    report = audit([claude(history(1)), *forks])
    assert conversations(report)[3:] == [2, 1] * 3 and causes(report)[1:] == [HIT] * 8


def test_a_shared_prefix_needs_a_marker_and_a_recent_request(audit):
    def pair(at):
        return audit([claude(history(0), [block(handbook())]), claude(history(0, "Grace"), [block(handbook())], at)])

    assert "share a prefix that ends in system[0]" in problems(pair(10))[0]
    assert pair(10)["requests"][1]["lost_tokens"] == pytest.approx(len(handbook()) / 4, rel=0.01)
    assert pair(1000)["findings"] == []


def test_shared_instructions_cannot_hold_a_breakpoint_so_they_are_to_move(audit):
    bodies = [{"model": "gpt-5.6", "instructions": handbook(), "input": text} for text in ("Who?", "When?")]
    report = audit([{"time": START, "path": RESPONSES, "body": body} for body in bodies])
    assert causes(report)[1] == ("first_request", "instructions") and "developer message" in report["answer"]


def test_a_question_before_a_shared_document_is_found_and_one_after_it_is_not(audit):
    def asked(form):
        return audit([chat([user(form.format(q, handbook()))], "Be brief.") for q in ("Who?", "When is it due?")])

    assert causes(asked("{0}\n{1}"))[1] == ("first_request", "messages[1].content")
    assert asked("{1}\n{0}")["findings"] == []


def test_unrelated_programs_in_one_log_are_no_finding(audit):
    report = audit([claude(history(t, topic), handbook(topic)) for t in range(2) for topic in ("returns", "visas")])
    assert causes(report) == [FIRST, FIRST, HIT, HIT] and report["findings"] == []


def test_findings_are_ranked_by_cost_and_not_by_count(audit):
    small = [chat(history(turn), f"At 10:0{turn}. {handbook()}") for turn in range(4)]
    large = [claude(history(turn, "Grace"), handbook("visas", 2000), at=turn * 4000) for turn in range(2)]
    ranked = [(finding["cause"], finding["requests"]) for finding in audit(small + large)["findings"]]
    assert ranked == [("ttl_expired", 1), ("system_changed", 3)]


def test_a_real_providers_signatures_and_encrypted_reasoning_are_taken_as_they_are(audit):
    thought = assistant({"type": "thinking", "thinking": "Hmm.", "signature": "EqQBCkYIBxgC"}, block("Yes."))
    items = [*history(0), {"type": "reasoning", "summary": [], "encrypted_content": "gAAAAAB"}, user("And?")]
    body = {"model": "gpt-5.6", "instructions": handbook()}
    report = audit(
        [
            claude(history(0)),
            claude([*history(0), thought, user("And?")]),
            *({"time": START, "path": RESPONSES, "body": body | {"input": items[:end]}} for end in (1, 3)),
        ]
    )
    assert [cause for cause, _ in causes(report)] == ["first_request", None] * 2
    assert conversations(report) == [1, 1, 2, 2]


def test_a_server_of_your_own_needs_no_markers_never_expires_and_has_no_price(audit):
    entries = [claude(history(turn), [block(handbook())], turn * 9000, cache_control=None) for turn in range(2)]
    report = audit(entries, "--cache", "blocks")
    assert causes(report) == [FIRST, HIT] and report["requests"][1]["cost"] is None
