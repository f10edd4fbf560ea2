import re

import pytest


@pytest.fixture
def folders(project):
    for folder in ("api", "api/v2", "my docs"):
        (project / folder).mkdir()
        (project / folder / "AGENTS.md").write_text(f"<{folder}>")
        (project / folder / "a.txt").write_text("text")


async def test_each_built_in_tool_and_a_commands_paths_bring_a_folders_rules_once(
    start, provider, use, project, folders
):
    cases = [
        ("read_file", {"path": "api/v2/a.txt"}, ["api", "api/v2"]),
        ("write_file", {"path": "api/new/b.txt", "content": "x"}, ["api"]),
        ("patch", {"path": str(project / "api/a.txt"), "old_string": "text", "new_string": "text"}, ["api"]),
        ("search_files", {"pattern": "text", "path": "my docs"}, ["my docs"]),
        ("terminal", {"command": "true", "workdir": "api"}, ["api"]),
        ("terminal", {"command": "cat v2/a.txt", "workdir": "api"}, ["api", "api/v2"]),
        ("terminal", {"command": "cd api && wc -l <v2/a.txt|cat"}, ["api", "api/v2"]),
        ("terminal", {"command": "ls 'my docs'"}, ["my docs"]),
        ("terminal", {"command": r"cat my\ docs/*.txt"}, ["my docs"]),
        ("terminal", {"command": 'sh -c "echo --file=./api/a.txt"'}, ["api"]),
        ("terminal", {"command": "echo " + "word " * 200 + "api"}, ["api"]),
        ("terminal", {"command": "echo \"it's v2 " + "n" * 5000}, []),
    ]
    async with start(builtin_tools={name for name, _, _ in cases}) as runtime:
        for name, arguments, expected in cases:
            session = await runtime.session(cwd=project)
            first, second = [await use(session, name, **arguments) for _ in range(2)]
            assert re.findall(r"AGENTS.md\]\n<(.*)>", first) == expected, arguments
            assert "Rules for this folder" not in second
    assert len({request.system for request in provider.requests}) == 1
