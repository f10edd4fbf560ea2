"""Rendering a reply's Markdown for a terminal. No I/O."""

from collections.abc import Iterator
from typing import ClassVar

from rich.console import Console, ConsoleOptions
from rich.markdown import CodeBlock, Markdown
from rich.syntax import Syntax
from rich.text import Text

from ..common import printable

# Rich would leave out what looks like HTML, such as `List<String>`, and join lines that the model broke on purpose.
_SHOWN_AS = {"html_inline": "text", "html_block": "code_block", "softbreak": "hardbreak"}


class _Code(CodeBlock):
    """A code block without margin or background, so that it can be copied as it is."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        code = str(self.text).rstrip()
        highlighted = Syntax(code, self.lexer_name, theme="ansi_dark").highlight(code)
        highlighted.rstrip()
        yield highlighted


class _Reply(Markdown):
    elements: ClassVar = {**Markdown.elements, "fence": _Code, "code_block": _Code}

    def __init__(self, text: str) -> None:
        super().__init__(printable(text), hyperlinks=False)  # a link shows where it leads
        for block in self.parsed:
            for token in (block, *(block.children or ())):
                token.type = _SHOWN_AS.get(token.type, token.type)


def render(text: str, console: Console) -> list[Text]:
    """Render Markdown as lines that fit the console, without padding at their ends or blank lines around them."""
    rows = console.render_lines(_Reply(text), pad=False)
    lines = [Text.assemble(*((part.text, part.style or "") for part in row)) for row in rows]
    for line in lines:
        line.rstrip()
    filled = [number for number, line in enumerate(lines) if line]
    return lines[filled[0] : filled[-1] + 1] if filled else []


def split_finished(text: str) -> tuple[str, str]:
    """Split a reply that is still arriving into the blocks that more text cannot change, and the rest."""
    lines = text.split("\n")
    blocks = [token.map[0] for token in _Reply("\n".join(lines[:-1])).parsed if token.level == 0 and token.map]
    at = blocks[-1] if len(blocks) > 1 else 0
    return "\n".join(lines[:at]), "\n".join(lines[at:])
