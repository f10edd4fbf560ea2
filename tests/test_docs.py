"""The manual stays true: its links lead somewhere, its programs run, and it names every setting."""

import ast
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import anyio
import msgspec
import pytest

from stillframe import Memory, Runtime, Session
from stillframe.server import create_app
from stillframe.simulator import Simulator, serve
from stillframe.testing import ScriptedModel
from stillframe_actors.values.settings import Settings
from tests.server.support import listening
from tests.test_surface import EXPORTS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(language):
    return [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in PAGES
        for number, (kind, code) in enumerate(FENCE.findall(page.read_text()))
        if kind == language
    ]


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings_that_exist(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", FENCE.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_configuration_page_names_every_key():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/config.md").read_text(), re.MULTILINE)
    named = set()
    for first, *others in (re.findall(r"`(.*?)`", row) for row in rows):
        named |= {first, *(f"{first.partition('.')[0]}.{key}" for key in others)}
    keys = set()
    for name, section in msgspec.structs.asdict(Settings()).items():
        keys |= (
            {f"{name}.{key}" for key in section.__struct_fields__} if isinstance(section, msgspec.Struct) else {name}
        )
    assert named == {key for key in keys if not key.startswith("loaded.")}


def test_the_embedding_page_names_the_whole_public_surface():
    code = " ".join(re.findall(r"`(.*?)`", FENCE.sub("", (ROOT / "docs/embedding.md").read_text())))
    exported = " ".join(EXPORTS.values()).split()
    methods = [name for kind in (Runtime, Session, Memory) for name in vars(kind) if not name.startswith("_")]
    assert {*exported, *methods} - set(re.findall(r"\w+", code)) == set()


@pytest.mark.parametrize("code", blocks("python"))
async def test_python_in_the_manual_runs(code, tmp_path, monkeypatch, anyio_backend):
    """A fragment may use `runtime` and `session` without making them. Default ports lead to this test's servers."""
    monkeypatch.chdir(tmp_path)
    async with (
        Runtime(model=ScriptedModel("ok")) as runtime,
        serve(Simulator()) as simulator,
        listening(create_app(runtime, api_key="demo-key"), anyio_backend) as client,
    ):
        names = {"__name__": "manual", "runtime": runtime, "session": await runtime.session()}
        servers = {"8089": simulator, "8642": str(client.base_url).rstrip("/")}
        code = re.sub(r"http://(?:127\.0\.0\.1|localhost):(\d+)", lambda address: servers[address[1]], code)
        program = compile(code, "<manual>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if program.co_flags & inspect.CO_COROUTINE:
            await eval(program, names)
        else:
            await anyio.to_thread.run_sync(exec, program, names)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_tutorial_prints_what_it_says(tmp_path):
    """Save each block that starts with a file's name, and run each `$` line. Only dates and times may differ."""

    def timeless(text):
        return re.sub(r"\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d", "TIME", text)

    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    said, printed = [], []
    async with serve(Simulator()) as simulator:
        for kind, code in FENCE.findall((ROOT / "docs/tutorial.md").read_text()):
            if name := re.match(r"# (\S+)\n", code):
                (tmp_path / name[1]).parent.mkdir(exist_ok=True)
                (tmp_path / name[1]).write_text(code.replace("http://127.0.0.1:8089", simulator))
            for step in re.split(r"^\$ ", code, flags=re.MULTILINE)[1:] if kind == "console" else ():
                command, _, output = step.partition("\n")
                run = await anyio.run_process(command, cwd=tmp_path, env=environment, stderr=subprocess.STDOUT)
                said.append((command, timeless(output)))
                printed.append((command, timeless(run.stdout.decode())))
    assert said and printed == said


def test_the_embedding_example_shows_the_gap():
    run = subprocess.run([sys.executable, ROOT / "examples/embed.py"], check=True, capture_output=True, text=True)
    assert [line.partition("miss: ")[2] for line in run.stdout.splitlines()] == [
        "first_request, stale: []",
        "None, stale: ['USER.md']",
        "rebuild, stale: []",
    ]


def test_the_refund_example_pays_once_and_only_after_the_restart(home):
    def run(command):
        line = [sys.executable, ROOT / "examples/refund.py", home, command]
        return subprocess.run(line, check=True, capture_output=True, text=True).stdout.splitlines()

    assert run("ask") == ["The turn is paused.", """Waiting: ['refund {"order":"A1"}']"""]
    assert run("approve") == ["Paying back order A1.", "The agent says: Your refund is on its way.", "Waiting: []"]
    assert run("approve") == ["Waiting: []"]
