"""What goes into the snapshot, and what arrives through history instead: nested rules and skills."""

import re

import anyio
import pytest

from stillframe import hooks
from stillframe.testing import ManualClock
from tests.support.files import write
from tests.support.provider import calls

SKILL = "---\nname: {name}\ndescription: {description}\n---\nBody of {name}.\n"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project/.git").mkdir(parents=True)
    return tmp_path / "project"


def skill(home, path, description="Does things"):
    return write(
        home / "skills" / path / "SKILL.md", SKILL.format(name=path.rpartition("/")[2], description=description)
    )


def look(path: str) -> str:
    return "looked"


def shell(command: str) -> str:
    return "ran"


async def test_the_tiers_come_in_order_and_hold_nothing_unique_to_a_session(start, provider, home, project):
    @hooks.memory_provider
    async def crm(query):
        return hooks.Inject("6-external")

    write(home / "SOUL.md", "0-soul")
    skill(home, "one", "1-skill")
    write(project / "AGENTS.md", "3-project")
    write(home / "memories/MEMORY.md", "4-memory")
    write(home / "memories/USER.md", "5-user")
    async with start(hooks=[crm]) as runtime:
        for _ in range(2):
            await (await runtime.session(cwd=project, instructions="2-instructions")).send("hello")
    parts = [
        "0-soul",
        "1-skill",
        "2-instructions",
        "3-project",
        "4-memory",
        "5-user",
        "6-external",
        "Date: ",
        "Model: ",
    ]
    assert sorted(parts, key=provider.last.system.index) == parts
    assert provider.requests[0].body == provider.requests[1].body


async def test_the_first_kind_of_context_file_wins_from_cwd_up_to_the_git_root(start, provider, project):
    cwd = project / "src/deep"
    write(project.parent / ".hermes.md", "above the root")
    files = [
        write(project / ".hermes.md", "---\nmodel: x\n---\nrules-0"),
        write(project / "src/AGENTS.md", "rules-1"),
        write(project / "AGENTS.md", "rules-2"),
        write(cwd / "CLAUDE.md", "rules-3"),
        write(cwd / ".cursor/rules/a.mdc", "rules-4"),
    ]
    async with start() as runtime:
        for number, file in enumerate(files):
            await (await runtime.session(cwd=cwd)).send("hello")
            assert f"\nrules-{number}" in provider.last.system and provider.last.system.count("rules-") == 1
            assert "model: x" not in provider.last.system
            file.write_text("\n")
        await (await runtime.session(cwd=cwd)).send("hello")
    assert "Project rules" not in provider.last.system


async def test_a_session_without_a_cwd_loads_no_project_file(start, provider, project, monkeypatch):
    write(project / "AGENTS.md", "project rules")
    monkeypatch.chdir(project)
    async with start() as runtime:
        await (await runtime.session()).send("hello")
    assert "project rules" not in provider.last.system


async def test_an_oversized_file_is_cut_with_a_marker_and_a_notice(start, provider, project):
    write(project / "AGENTS.md", "HEAD" + "x" * 5000 + "TAIL")
    async with start({"context_file_max_chars": 1000}) as runtime:
        [notice] = (await (await runtime.session(cwd=project)).send("hello")).notices
    assert notice.source == "AGENTS.md" and "cut" in notice.message
    assert all(part in provider.last.system for part in ("HEAD", "TAIL", "were cut here"))


async def test_unusable_files_are_named_and_the_rest_loads(start, provider, home, project):
    write(home / "SOUL.md", b"\xff")
    (project / "AGENTS.md").symlink_to(write(home / ".env", "SECRET=hidden"))
    write(project / "CLAUDE.md", "fallback rules")
    write(home / "skills/bad/SKILL.md", "---\nname: [unclosed\n---\nBody")
    skill(home, "good")
    async with start() as runtime:
        reply = await (await runtime.session(cwd=project)).send("hello")
    assert {notice.source for notice in reply.notices} == {"SOUL.md", "AGENTS.md", "skills"}
    assert any("bad/SKILL.md, line" in notice.message for notice in reply.notices)
    assert "fallback rules" in provider.last.system and "- good:" in provider.last.system
    assert "hidden" not in provider.last.system


@pytest.mark.parametrize("changed", ["SOUL.md", "AGENTS.md", "skills/new/SKILL.md"])
async def test_compress_picks_up_a_change_to_any_one_source(start, provider, home, changed):
    async with start() as runtime:
        session = await runtime.session(cwd=home)
        await session.send("hello")
        write(home / changed, "the change")
        assert (await session.compress()).changed
        await session.send("again")
    assert "the change" in provider.last.system


async def test_resuming_keeps_what_is_omitted_and_treats_a_difference_as_drift(start, provider, project):
    write(project / "AGENTS.md", "rules")
    async with start() as runtime:
        await runtime.session("s", cwd=project, instructions="first")
    async with start() as runtime:
        assert await (await runtime.session("s")).drift() == []
        session = await runtime.session("s", instructions="second")
        assert (await session.send("hello")).stale == ["instructions"]
        assert "first" in provider.last.system
    async with start() as runtime:
        session = await runtime.session("s")
        await session.refresh()
        await session.send("again")
    assert "second" in provider.last.system and "rules" in provider.last.system


async def test_nested_rules_arrive_once_in_the_first_result_that_touches_their_folder(start, provider, project):
    write(project / "api/AGENTS.md", "api-rules")
    write(project / "api/v1/CLAUDE.md", "v1-rules")
    write(project / "web ui/AGENTS.md", "web-rules")
    provider.script(
        calls(("look", {"path": "api/v1/new.py"}), ("look", {"path": str(project / "api")})),
        "done",
        calls(("look", {"path": "api/x.py"}), ("shell", {"command": 'cat "web ui/app.js" | wc -l'})),
    )
    for text in ("one", "two"):
        async with start(tools=[look, shell]) as runtime:
            session = await runtime.session("s", cwd=project)
            assert (await session.send(text)).stale == []
            assert "rules" not in "".join(message.text for message in await session.history())
    first, second, third, fourth = [m["content"] for m in provider.last.messages if m["role"] == "tool"]
    assert first.index("api-rules") < first.index("v1-rules")
    assert (second, third) == ("looked", "looked") and "web-rules" in fourth
    assert provider.last.extends(provider.requests[0])


async def test_no_rules_come_from_outside_the_project_or_from_dependencies(start, provider, project, tmp_path):
    write(tmp_path / "outside/AGENTS.md", "foreign")
    write(project / "node_modules/dep/AGENTS.md", "foreign")
    (project / "link").symlink_to(tmp_path / "outside")
    paths = ["../outside/x", str(tmp_path / "outside"), "node_modules/dep/index.js", "link/x", "a\0b", "x" * 9000]
    provider.script(calls(*(("look", {"path": path}) for path in paths)))
    async with start(tools=[look]) as runtime:
        assert (await (await runtime.session(cwd=project)).send("hello")).text == "ok"
    assert b"foreign" not in provider.last.body


async def test_the_skills_index_is_sorted_and_takes_front_matter_as_people_write_it(start, provider, home, tmp_path):
    skill(home, "work/review", "Use for: reviews")
    skill(home, "work/deploy", '"Quoted: yes"')
    skill(home, "alpha")
    skill(home, "off")
    skill(home, ".archive/old")
    skill(tmp_path, "alpha", "Loses to the local one")
    skill(tmp_path, "beta", "External")
    write(home / "skills/win/SKILL.md", "---\nplatforms: [windows]\n---\nElsewhere")
    write(home / "skills/crlf/SKILL.md", "\ufeff---\r\nname: crlf\r\ndescription: Café\r\n---\r\nBody")
    async with start({"skills": {"disabled": ["off"], "external_dirs": [tmp_path / "skills"]}}) as runtime:
        assert (await (await runtime.session()).send("hello")).notices == []
    index = "- alpha: Does things\n- beta: External\n- crlf: Café\n"
    index += "work:\n- deploy: Quoted: yes\n- review: Use for: reviews\n\n"
    assert f"first.\n{index}" in provider.last.system
    assert "Body of" not in provider.last.system


async def test_a_skill_added_by_hand_is_in_the_next_new_session(start, provider, home):
    async with start(clock=ManualClock()) as runtime:
        await (await runtime.session()).send("hello")
        skill(home, "fresh")
        await (await runtime.session()).send("hello")
    assert "- fresh:" in provider.last.system and "skill_view" in provider.last.tools


async def test_a_refresh_finds_each_change_to_skills_that_have_long_been_still(start, provider, home):
    first = skill(home, "work/first")
    (home / "skills/work/empty").mkdir()
    changes = [
        (lambda: skill(home, "work/second"), {"first", "second"}),
        (lambda: skill(home, "work/empty"), {"first", "second", "empty"}),
        (lambda: first.write_text("---\nname: renamed\n---\nBody"), {"renamed", "second", "empty"}),
        (first.unlink, {"second", "empty"}),
        (lambda: skill(home, "work/first/inner"), {"second", "empty", "inner"}),
    ]
    async with start() as runtime:
        session = await runtime.session()
        for change, names in changes:
            await anyio.sleep(0.05)  # file times younger than this are not trusted
            await session.refresh()
            change()
            await session.refresh()
            await session.send("hello")
            assert set(re.findall(r"^- (\w+):", provider.last.system, re.MULTILINE)) == names


async def test_a_skill_is_loaded_into_history_by_the_tool_or_a_slash(start, provider, home):
    write(home / "skills/Code Review/SKILL.md", "Review in ${HERMES_SKILL_DIR}")
    write(home / "skills/Code Review/references/list.md", "The checklist")
    write(home / "config.yaml", "# a secret")
    view = [{"file_path": "references/list.md"}, {"file_path": "../../config.yaml"}, {"name": "absent"}]
    provider.script(calls(*(("skill_view", {"name": "Code Review", **arguments}) for arguments in view)))
    async with start() as runtime:
        session = await runtime.session()
        await session.send("/code-review this patch")
        await session.send("/not-a-skill")
        assert (await session.history())[0].text == "/code-review this patch"
    asked, _, listed, escaped, absent, _, plain = [message["content"] for message in provider.last.messages]
    assert f"Review in {home}/skills/Code Review" in asked and "references/list.md" in asked
    assert "The checklist" in listed and "outside" in escaped and "no skill" in absent
    assert plain == "/not-a-skill"


async def test_skills_and_rules_survive_compression_or_are_delivered_again(start, provider, home, project):
    skill(home, "deploy")
    write(project / "api/AGENTS.md", "api-rules")
    write(project / "big/AGENTS.md", "big-rules " * 800)
    visit = calls(("look", {"path": "api"}), ("look", {"path": "big"}), ("skill_view", {"name": "deploy"}))
    config = {"model": {"context_length": 12_000}, "compression": {"protect_last_n": 0}}
    async with start(config, tools=[look]) as runtime:
        session = await runtime.session(cwd=project)
        provider.script(visit)
        await session.send("one")
        assert [notice.source for notice in (await session.compress()).notices] == ["big/AGENTS.md"]
        await session.send("two")
        await session.compress()
        provider.script(calls(("look", {"path": "api"}), ("look", {"path": "big"})))
        await session.send("three")
    lead, *_, api, big = [message["content"] for message in provider.last.messages]
    assert "api-rules" in lead and "Body of deploy." in lead and "big-rules" not in lead
    assert api == "looked" and "big-rules" in big


async def test_front_matter_that_is_not_quite_yaml_means_what_it_says(start, provider, home):
    texts = ["Use when:", "[WIP] Deploy", '"Quoted" and more', "Fix #12 first", "`git` helper", "yes", "A\n  b: c"]
    for number, text in enumerate(texts):
        skill(home, f"s{number}", f"{text}\nargument-hint: [name] or --list\nplatforms: [Linux, macOS]")
    skill(home, "yaml1", ">-  # folded\n  One\n  two")
    skill(home, "yaml2", "'It''s\n  fine'  # a comment")
    async with start() as runtime:
        assert (await (await runtime.session()).send("hello")).notices == []
    index = "".join(f"- s{number}: {' '.join(text.split())}\n" for number, text in enumerate(texts))
    assert f"{index}- yaml1: One two\n- yaml2: It's fine\n" in provider.last.system


async def test_a_skill_lists_the_files_beside_it_but_not_its_dependencies(start, provider, home):
    skill(home, "pdf")
    for name in ("forms.md", "scripts/fill.py", "node_modules/x/index.js", ".env"):
        write(home / "skills/pdf" / name, "text")
    async with start() as runtime:
        await (await runtime.session()).send("/pdf")
    assert provider.last.messages[-1]["content"].endswith("file_path: forms.md, scripts/fill.py]")


async def test_broken_links_and_misspelt_paths_are_named_and_the_rest_loads(start, provider, home, project, tmp_path):
    skill(home, "good")
    write(home / "skills/lower/skill.md", "Body")
    write(home / "memories/MEMORY.md", "A note")
    write(tmp_path / "elsewhere/rules/private.mdc", "Not this project's")
    (project / ".cursor").symlink_to(tmp_path / "elsewhere")
    (home / "skills/loop").symlink_to("loop")
    for name in ("skills/gone", "SOUL.md", "memories/USER.md"):
        (home / name).symlink_to("unmounted")
    async with start({"skills": {"external_dirs": ["typo"]}}) as runtime:
        reply = await (await runtime.session(cwd=project)).send("hello")
    for name in ("lower", "private.mdc", "loop", "gone", "SOUL.md", "USER.md", "typo"):
        assert sum(f"/{name}" in notice.message for notice in reply.notices) == 1, name
    assert "- good:" in provider.last.system
    assert "Not this project's" not in provider.last.system


@pytest.mark.parametrize("folder", ["empty", "absent"])
@pytest.mark.parametrize(("path", "source"), [("SOUL.md", "SOUL.md"), ("skills/new/SKILL.md", "skills")])
async def test_a_profiles_first_file_of_its_own_is_noticed(start, home, folder, path, source):
    if folder == "empty":
        (home / "profiles/ada").mkdir(parents=True)
        await anyio.sleep(0.05)  # a folder that has just changed is looked into again anyway
    clock = ManualClock()
    async with start(clock=clock) as runtime:
        session = await runtime.session(profile="ada")
        for _ in range(2):
            assert not (await session.send("Hello")).stale
            clock.advance(2)
        write(home / "profiles/ada" / path, SKILL.format(name="new", description="Does things"))
        assert source in (await session.send("Hello")).stale
