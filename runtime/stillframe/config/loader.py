"""Reading a profile's configuration files, and falling back on the last good ones."""

import io
import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from stillframe_actors.ports.files import parse_yaml, read_text
from stillframe_actors.values.errors import ConfigError, SourceError
from stillframe_actors.values.events import Notice
from stillframe_actors.values.settings import Settings

from .agents import with_agents
from .hermes.keys import look_up
from .layers import Layer, build

FILES = (".env", "config.yaml")


class Overlay:
    """Configuration given in code. It is compared by identity, so it can key a cache."""

    def __init__(self, origin: str, values: Mapping[str, Any] | None) -> None:
        self.layer = Layer(origin, _copy(values))  # the caller may go on to change theirs


def _copy(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list | tuple) else value


class ConfigLoader:
    def __init__(self, overlays: tuple[Overlay, ...], in_process: bool, fixed: tuple[Layer, ...] = ()) -> None:
        """`fixed` has the last word, even over an agent's `config`."""
        self._overlays, self._in_process, self._fixed = overlays, in_process, fixed
        self._last_good: dict[Path, str] = {}
        self._build = lru_cache(maxsize=1024)(self._parse)  # most profiles have no files of their own

    def load(self, folders: tuple[Path, ...], *overrides: Overlay | None) -> Settings:
        """Read a profile's settings. A file that has broken gives its last good text and a notice. It blocks."""
        paths = [folder / name for folder in folders for name in FILES]
        broken: dict[Path, Notice] = {}
        while True:
            try:
                texts = {path: self._last_good[path] if path in broken else self._read(path) for path in paths}
                found = tuple((path, text) for path, text in texts.items() if text is not None)
                own_file = paths[-1] if len(folders) > 1 and texts[paths[-1]] is not None else None
                settings = self._build(found, overrides, own_file)
                break
            except (SourceError, ConfigError) as error:  # a file that is not to blame keeps its current text
                blamed = next((path for path in paths if str(error).startswith(str(path))), None)
                if blamed is None or blamed in broken or blamed not in self._last_good:
                    raise ConfigError(str(error)) from None
                broken[blamed] = Notice("config.yaml", f"{error}. The last good configuration stays in use")
        if broken:
            notices = (*broken.values(), *settings.loaded.notices)
            return replace(settings, loaded=replace(settings.loaded, notices=notices, fell_back=True))
        for path, text in texts.items():
            if text is None:
                self._last_good.pop(path, None)
            else:
                self._last_good[path] = text
        return settings

    def _read(self, path: Path) -> str | None:
        text = read_text(path)
        if text == "" and self._last_good.get(path):  # as an editor leaves it halfway through saving
            raise ConfigError(f"{path} has become empty (delete it to go back to the defaults)")
        return text

    def _parse(
        self, texts: tuple[tuple[Path, str], ...], overrides: tuple[Overlay | None, ...], own_file: Path | None = None
    ) -> Settings:
        """Make settings from the files' texts. `own_file` is the profile's config.yaml, if it has its own."""
        variables: dict[str, str] = {}
        layers = []
        for path, text in texts:
            if path.name == ".env":
                variables |= _parse_env(text, path)
            else:
                layers.append(Layer(str(path), parse_yaml(text, path)))
        layers += [overlay.layer for overlay in (*self._overlays, *overrides) if overlay]
        environment = {**os.environ, **variables}

        own = [layer for layer in layers if own_file and layer.origin == str(own_file)]
        own += [overlay.layer for overlay in overrides if overlay]

        def overlaid(more: list[Layer]) -> Settings:
            settings = build([*layers, *more, *self._fixed], environment, set(variables), self._in_process)
            if any(isinstance(values, Mapping) and look_up(values, "model.max_concurrency") for _, values in own):
                return replace(settings, loaded=replace(settings.loaded, own_concurrency=True))
            return settings

        return with_agents(overlaid([]), layers, overlaid)

    def check(self, override: Overlay) -> None:
        """Raise ConfigError now for an overlay that every later load would fail on."""
        self._parse((), (override,))

    def check_in(self, folders: tuple[Path, ...], override: Overlay) -> Settings:
        """Check an overlay above these folders' files, so that their variables count. It blocks."""
        self.load(folders)
        paths = [folder / name for folder in folders for name in FILES]
        texts = tuple((path, self._last_good[path]) for path in paths if path in self._last_good)
        return self._parse(texts, (override,))

    def forget(self, folder: Path) -> None:
        for name in FILES:
            self._last_good.pop(folder / name, None)
        self._build.cache_clear()


def _parse_env(text: str, path: Path) -> dict[str, str]:
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    for binding in parse_stream(io.StringIO(text)):
        if binding.error:
            raise ConfigError(f"{path}, line {binding.original.line}: expected NAME=value")
    return {name: value for name, value in dotenv_values(stream=io.StringIO(text)).items() if value is not None}
