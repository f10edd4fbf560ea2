"""Project rules and skills as public repositories write them."""

import re

import pytest

from tests.support.files import write
from tests.support.provider import calls


@pytest.fixture
def project(tmp_path):
    (tmp_path / ".git").mkdir()
    return tmp_path


def look(path: str) -> str:
    return "looked"


async def test_rules_load_from_the_git_root_down_to_the_working_folder(start, provider, project):
    for folder, text in {".": "root-rules", "apps": "apps-rules", "apps/web": "web-rules"}.items():
        write(project / folder / "AGENTS.md", text)
    async with start() as runtime:
        session = await runtime.session(cwd=project / "apps/web")
        await session.send("hello")
        write(project / "AGENTS.md", "changed")
        assert [drift.source for drift in await session.drift()] == ["../../AGENTS.md"]
    assert re.findall(r"\w+-rules", provider.last.system) == ["root-rules", "apps-rules", "web-rules"]


async def test_claude_md_imports_files_but_not_from_code_or_mentions(start, provider, project):
    text = (
        "@./docs/rules.md\nSee @README, or ask @ada.\n`@docs/no.md` a@docs/no.md\n```\n@docs/no.md\n```\n@docs/a\\ b.md"
    )
    write(project / "CLAUDE.md", text)
    write(project / "docs/rules.md", "one-import @more.md @../CLAUDE.md")
    write(project / "docs/more.md", "two-import @rules.md")
    write(project / "README", "three-import")
    write(project / "docs/a b.md", "four-import")
    write(project / "docs/no.md", "no-import")
    write(project / "api/CLAUDE.md", "@style.md")
    write(project / "api/style.md", "nested-import")
    provider.script(calls(("look", {"path": "api"})))
    async with start(tools=[look]) as runtime:
        session = await runtime.session(cwd=project)
        assert (await session.send("hello")).notices == []
        write(project / "docs/more.md", "changed")
        assert [drift.source for drift in await session.drift()] == ["@docs/more.md"]
    assert re.findall(r"(\w+)-import", provider.last.system) == ["one", "two", "three", "four"]
    assert "nested-import" in provider.last.messages[-1]["content"]


async def test_an_import_never_leaves_the_project_or_reads_what_is_private(start, provider, project, tmp_path_factory):
    outside = write(tmp_path_factory.mktemp("outside") / "notes.md", "hidden")
    (project / "link.md").symlink_to(outside)
    private = [".env", ".git/config", "home/profiles/bob/memories/USER.md"]
    for name in private:
        write(project / name, "hidden")
    names = [outside, "link.md", "./absent.md", *private]
    write(project / "CLAUDE.md", "\n".join(f"@{name}" for name in names))
    async with start() as runtime:
        reply = await (await runtime.session(cwd=project)).send("hello")
    assert {notice.source for notice in reply.notices} == {f"@{name}" for name in names} - {"@link.md"}
    assert "hidden" not in provider.last.system


async def test_descriptions_are_whole_until_the_index_outgrows_its_share_of_the_window(start, provider, home):
    description = "Handles documents. " * 50 + "Use when asked."
    for number in range(20):
        write(home / f"skills/s{number}/SKILL.md", f"---\ndescription: {description}\n---\nBody")
    write(home / "skills/short/SKILL.md", "Brews tea")
    async with start() as runtime:
        assert (await (await runtime.session()).send("hello")).notices == []
        assert provider.last.system.count(description) == 20
        runtime.configure(None, {"model": {"context_length": 32_000}})
        [notice] = (await (await runtime.session()).send("hello")).notices
    lines = re.findall(r"^- s\d+: .*", provider.last.system, re.MULTILINE)
    assert len(lines) == 20 and 7000 < len("\n".join(lines)) <= 32_000 * 0.24
    assert all(line.endswith(("Handles…", "documents.…")) for line in lines)
    assert "- short: Brews tea" in provider.last.system and "were cut" in notice.message


async def test_what_a_skill_says_of_its_folder_is_enough_to_run_its_script(start, provider, home, project):
    write(home / "skills/count/SKILL.md", "Run `sh scripts/count.sh FILE`.")
    write(home / "skills/count/scripts/count.sh", 'wc -l < "$1"')
    write(project / "work/notes.txt", "a\nb\nc\n")
    provider.script(calls(("skill_view", {"name": "count"})))
    async with start(builtin_tools=["terminal"]) as runtime:
        session = await runtime.session(cwd=project / "work")
        await session.send("Count my notes")
        [folder] = re.findall(r"folder is (\S+),", provider.last.messages[-1]["content"])
        provider.script(calls(("terminal", {"command": f"sh {folder}/scripts/count.sh notes.txt"})))
        await session.send("Go on")
    assert provider.last.messages[-1]["content"].split() == ["3", "[Exit", "code", "0]"]


async def test_a_snapshot_of_an_older_revision_is_not_stale_until_its_sources_change(
    start, provider, home, project, monkeypatch
):
    write(home / "skills/pdf/SKILL.md", f"---\ndescription: {'word ' * 60}the-end\n---\nBody")
    write(project / "CLAUDE.md", "root-rules")
    write(project / "api/CLAUDE.md", "@more.md")
    write(project / "api/more.md", "more-rules")
    with monkeypatch.context() as older:
        for module in ("values.settings", "assembler.actor"):
            older.setattr(f"stillframe_actors.{module}.REVISION", 0)
        async with start() as runtime:
            await (await runtime.session("s", cwd=project / "api")).send("hello")
    async with start({"context": {"on_drift": "rebuild"}}) as runtime:
        session = await runtime.session("s")
        assert (await session.send("again")).stale == [] and provider.last.extends(provider.requests[0])
        assert set((await session.refresh()).changed) == {"skills", "../CLAUDE.md", "@more.md"}
