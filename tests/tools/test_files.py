import os
import stat

import pytest

from stillframe import UsageError, hooks
from tests.support.provider import calls

ALL = ["read_file", "write_file", "patch", "search_files", "terminal"]


@pytest.fixture
async def session(start, project):
    async with start(builtin_tools=ALL) as runtime:
        yield await runtime.session(cwd=project)


async def test_file_and_shell_tools_need_both_the_hosts_word_and_a_cwd(start, provider, project):
    for enabled, cwd, offered in [([], project, []), (ALL, None, []), (ALL, project, ALL), (ALL[:1], project, ALL[:1])]:
        async with start(builtin_tools=enabled) as runtime:
            await (await runtime.session(cwd=cwd)).send("Hi")
        assert set(provider.last.tools) & set(ALL) == set(offered)


async def test_an_unknown_built_in_tool_is_named(start):
    with pytest.raises(UsageError, match=r"read_file.*'shell'"):
        async with start(builtin_tools=["shell"]):
            pass


async def test_a_host_may_take_the_name_of_a_built_in_tool_only_while_that_is_off(start, use, project):
    def read_file(path: str) -> str:
        return f"my own {path}"

    async with start(tools=[read_file], builtin_tools=["patch"]) as runtime:
        assert await use(await runtime.session(cwd=project), "read_file", path="x") == "my own x"
    with pytest.raises(UsageError, match="'read_file' is used twice"):
        async with start(tools=[read_file], builtin_tools=ALL):
            pass


async def test_writes_and_commands_are_marked_for_approval_and_a_refusal_stops_them(start, use, project):
    asked = {}

    @hooks.approve_tool
    async def refuse(request):
        asked[request.name] = request.sensitive
        return hooks.Approval(False)

    async with start(builtin_tools=ALL, hooks=[refuse]) as runtime:
        session = await runtime.session(cwd=project)
        for name in ALL:
            assert "not approved" in await use(session, name, path="a", content="b")
    assert [name for name in ALL if asked[name]] == ["write_file", "patch", "terminal"]
    assert not list(project.iterdir())


async def test_a_file_is_written_patched_read_and_found(session, use, project):
    await use(session, "write_file", path="src/a.py", content="one\n二\u2028two\n")
    assert "1 occurrence" in await use(session, "patch", path="src/a.py", old_string="one", new_string=r"\1 uno")
    assert await use(session, "read_file", path=str(project / "src/a.py")) == "1|\\1 uno\n2|二\u2028two"
    assert await use(session, "search_files", pattern="^二") == "src/a.py:2:二\u2028two"
    for glob in ("*.py", "a.py", "**/*.py", "src/**/*.py", "./src/*", "{lib,src}/*.{py,pyi}", ""):
        assert await use(session, "search_files", pattern=glob, target="files") == "src/a.py"
    assert await use(session, "search_files", pattern="uno", file_glob="*.md") == "No matches."
    assert "at most 256" in await use(session, "search_files", pattern="uno", file_glob="{a,b}" * 300)
    assert os.listdir(project / "src") == ["a.py"]


async def test_a_long_file_comes_in_pages_that_fit_the_window_and_miss_no_line(start, use, project):
    (project / "long").write_text("".join(f"line {n} {'x' * 80}\n" for n in range(1, 201)))
    seen = []
    config = {"model": {"context_length": 8000}, "compression": {"enabled": False}}
    async with start(config, builtin_tools=ALL) as runtime:
        session = await runtime.session(cwd=project)
        while len(seen) < 200:
            page = await use(session, "read_file", path="long", offset=len(seen) + 1)
            seen += [int(line.split("|")[0]) for line in page.split("\n") if "|" in line]
            assert (f"offset={len(seen) + 1}" in page) == (len(seen) < 200)
    assert seen == list(range(1, 201))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\nb\nc", b"x\ny\nz\nc"),
        (b"\xef\xbb\xbfa\r\nb\r\nc\r\n", b"\xef\xbb\xbfx\r\ny\r\nz\r\nc\r\n"),
        (b"0\r\n1\r\n2\r\na\nb\n", b"0\r\n1\r\n2\r\nx\ny\nz\n"),
    ],
)
async def test_a_patch_keeps_line_endings_and_mode(session, use, project, before, after):
    (project / "run").write_bytes(before)
    (project / "run").chmod(0o750)
    await use(session, "patch", path="run", old_string="a\nb", new_string="x\ny\nz")
    assert (project / "run").read_bytes() == after
    assert stat.S_IMODE((project / "run").stat().st_mode) == 0o750


async def test_overwriting_keeps_line_endings_the_bom_and_a_link(session, use, project):
    (project / "real").write_bytes(b"\xef\xbb\xbfold\r\n")
    (project / "link").symlink_to("real")
    await use(session, "write_file", path="link", content="a\nb\n")
    assert (project / "link").is_symlink()
    assert (project / "real").read_bytes() == b"\xef\xbb\xbfa\r\nb\r\n"


async def test_a_patch_that_is_ambiguous_or_misses_changes_nothing(session, use, project):
    (project / "a").write_text("x x")
    for old, told in [("x", "occurs 2 times"), ("y", "is not in a"), ("", "is empty")]:
        assert told in await use(session, "patch", path="a", old_string=old, new_string="z")
    assert (project / "a").read_text() == "x x"
    await use(session, "patch", path="a", old_string="x", new_string="z", replace_all=True)
    assert (project / "a").read_text() == "z z"


async def test_parallel_patches_to_one_file_all_land(session, provider, project):
    (project / "a").write_text("".join(f"<{n}>" for n in range(20)))
    provider.script(calls(*(("patch", {"path": "a", "old_string": f"<{n}>", "new_string": "."}) for n in range(20))))
    await session.send("Go")
    assert (project / "a").read_text() == "." * 20


async def test_a_file_that_cannot_be_used_is_named_with_its_cause(session, use, project):
    os.mkfifo(project / "pipe")
    (project / "latin").write_bytes(b"caf\xe9")
    (project / "loop").symlink_to("loop")
    (project / "frozen").write_text("x" * 1000)
    (project / "frozen").chmod(0o444)
    (project / "huge").touch()
    os.truncate(project / "huge", 11 * 2**20)
    causes = {"pipe": "not a regular", "latin": "not UTF-8", "huge": "10 MiB", ".": "a folder", "loop": "links"}
    for path, cause in {**causes, "a\0b": "not a valid path", "n" * 300: "too long"}.items():
        assert cause in await use(session, "read_file", path=path)
        assert cause in await use(session, "write_file", path=path, content="x")
    assert "No such file" in await use(session, "read_file", path="missing")
    assert "No such file" in await use(session, "search_files", pattern="x", path="missing")
    assert "read-only" in await use(session, "write_file", path="frozen", content="y")
    grown = await use(session, "patch", path="frozen", old_string="x", new_string="y" * 20_000, replace_all=True)
    assert "10 MiB" in grown
    assert "1 too large" in await use(session, "search_files", pattern="caf")


async def test_a_search_is_bounded_and_says_what_it_left_out(session, use, project):
    (project / "many").write_text("hit\r\n" * 100)
    (project / "wide").write_text("a" * 100_000 + "needle" + "a" * 100_000 + "!")
    (project / "binary").write_bytes(b"hit\0")
    (project / ".git").mkdir()
    (project / ".git/config").write_text("hit")
    assert (await use(session, "search_files", pattern="hit$", limit=2)).split("\n") == [
        "many:1:hit",
        "many:2:hit",
        "[There are more than 2 matches. Narrow the search, or raise limit.]",
        "[Not searched: 1 binary.]",
    ]
    wide = await use(session, "search_files", pattern="needle", path="wide")
    assert "needle" in wide and len(wide) < 400
    assert await use(session, "search_files", pattern="^$", path="many") == "No matches."
    assert await use(session, "search_files", pattern="^(a+)+$", path="wide") == "No matches."
    for pattern in ("(", "((a{999}){999}){999}", r"(a)\1"):
        assert "not valid RE2" in await use(session, "search_files", pattern=pattern)


async def attempts(use, session, path):
    return [
        await use(session, "read_file", path=path),
        await use(session, "write_file", path=path, content="changed"),
        await use(session, "patch", path=path, old_string="marker", new_string="changed"),
        await use(session, "search_files", pattern="marker", path=path),
    ]


async def test_no_path_or_link_leads_out_of_the_working_folder(session, use, project, tmp_path):
    outside = tmp_path / "project-2"
    outside.mkdir()
    (outside / "a").write_text("marker")
    (project / "file").symlink_to(outside / "a")
    (project / "folder").symlink_to(outside)
    (project / "dangling").symlink_to(outside / "new")
    for path in ("../project-2/a", str(outside / "a"), "file", "folder/a", "folder/new", "dangling", "~/a"):
        assert all("outside the working folder" in result for result in await attempts(use, session, path))
    assert (await use(session, "search_files", pattern="marker")).startswith("No matches.")
    assert os.listdir(outside) == ["a"] and (outside / "a").read_text() == "marker"


async def test_a_home_inside_the_working_folder_is_off_limits(start, use, home, tmp_path):
    (home / ".env").write_text("KEY=marker")
    async with start(builtin_tools=ALL) as runtime:
        await runtime.memory("bob").add("user", "marker")
        for cwd, prefix in [(tmp_path, "home/"), (home, "")]:
            session = await runtime.session(cwd=cwd)
            for path in (".env", "config.yaml", "memories/USER.md", "profiles/bob/memories/USER.md", "stillframe.db"):
                assert all("off limits" in result for result in await attempts(use, session, prefix + path))
            assert "KEY" not in await use(session, "search_files", pattern="marker")
        inside = await runtime.session(cwd=home / "profiles/bob/memories", profile="bob")
        assert "off limits" in await use(inside, "read_file", path="USER.md")
        assert await runtime.memory("bob").entries("user") == ["marker"]
    assert not (home / "config.yaml").exists()


async def test_private_files_that_are_linked_into_the_working_folder_are_off_limits(start, use, home, project):
    for folder in (home / "memories", home / "profiles/bob", project / "bobs", project / "carol"):
        folder.mkdir(parents=True)
    for name in ("me.md", "keys", "bobs/USER.md", "carol/.env", "free"):
        (project / name).write_text("A=marker")
    (home / "memories/USER.md").symlink_to(project / "me.md")
    (home / "memories/MEMORY.md").symlink_to(project / "not-yet.md")
    (home / "profiles/bob/memories").symlink_to(project / "bobs")
    (home / "profiles/carol").symlink_to(project / "carol")
    (home / ".env").hardlink_to(project / "keys")
    async with start({"sessions": {"store": str(project / "s.db")}}, builtin_tools=ALL) as runtime:
        session = await runtime.session(cwd=project)
        for path in ("me.md", "not-yet.md", "keys", "bobs/USER.md", "carol/.env", "s.db", "s.db-wal"):
            assert all("off limits" in result for result in await attempts(use, session, path))
        assert (await use(session, "search_files", pattern="marker")).split("\n")[:-1] == ["free:1:A=marker"]


@pytest.mark.parametrize("folder", ["workspace", "profiles/bob/workspace"])
async def test_a_work_folder_inside_the_home_can_be_used(start, use, home, folder):
    (home / folder).mkdir(parents=True)
    async with start(builtin_tools=ALL) as runtime:
        await use(await runtime.session(cwd=home / folder, profile="bob"), "write_file", path="a", content="mine")
        other = await use(await runtime.session(cwd=home / folder, profile="eve"), "read_file", path="a")
    assert (home / folder / "a").read_text() == "mine"
    assert ("off limits" in other) == ("bob" in folder)


async def test_a_linked_profile_keeps_its_work_folder_to_itself(start, use, home, project):
    (project / "bob/workspace").mkdir(parents=True)
    (home / "profiles").symlink_to(project)
    async with start(builtin_tools=ALL) as runtime:
        for profile, told in [("bob", "Wrote"), ("eve", "off limits"), (None, "off limits")]:
            session = await runtime.session(cwd=project / "bob/workspace", profile=profile)
            assert told in await use(session, "write_file", path="a", content="mine")


async def test_a_call_reads_its_own_profiles_links_but_not_every_profiles(start, use, home, project, monkeypatch):
    monkeypatch.setattr("stillframe.tools.workspace.SECONDS_PER_PROFILE", 3600)
    (home / "profiles/other").mkdir(parents=True)
    (project / "keys").write_text("A=marker")
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))
    async with start(builtin_tools=ALL) as runtime:
        session = await runtime.session(cwd=project, profile="bob")
        assert "marker" in await use(session, "read_file", path="keys")
        (home / "profiles/bob/.env").symlink_to(project / "keys")
        assert "off limits" in await use(session, "read_file", path="keys")
    assert listed.count(home / "profiles/other") == 1
