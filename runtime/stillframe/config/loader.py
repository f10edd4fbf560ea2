"""Reading a profile's configuration files, and falling back on the last good ones."""

import io
import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from stillframe_actors.errors import ConfigError, SourceError
from stillframe_actors.events import Notice
from stillframe_actors.files import parse_yaml, read_text
from stillframe_actors.settings import Settings

from .layers import Layer, build

FILES = (".env", "config.yaml")


class Overlay:
    """Configuration given in code. It is compared by identity, so it can key a cache."""

    def __init__(self, origin: str, values: Mapping[str, Any] | None) -> None:
        self.layer = Layer(origin, values)


class ConfigLoader:
    def __init__(self, overlays: tuple[Overlay, ...], in_process: bool) -> None:
        self._overlays, self._in_process = overlays, in_process
        self._last_good: dict[Path, str] = {}
        self._build = lru_cache(maxsize=1024)(self._parse)  # most profiles have no files of their own

    def load(self, folders: tuple[Path, ...], override: Overlay | None) -> Settings:
        """Blocks. A file that breaks after it was loaded once gives its last good text and a notice, never defaults."""
        paths = [folder / name for folder in folders for name in FILES]
        try:
            texts = {path: text for path in paths if (text := read_text(path)) is not None}
            for path, text in texts.items():
                if not text and self._last_good.get(path):  # as an editor leaves it halfway through saving
                    raise ConfigError(f"{path} has become empty (delete it to go back to the defaults)")
            settings = self._build(tuple(texts.items()), override)
        except (SourceError, ConfigError) as error:
            return self._fall_back(paths, override, error)
        for path in paths:
            if path in texts:
                self._last_good[path] = texts[path]
            else:
                self._last_good.pop(path, None)
        return settings

    def _fall_back(self, paths: list[Path], override: Overlay | None, error: Exception) -> Settings:
        texts = {}
        try:
            for path in paths:  # a file that is not to blame keeps its current text
                blamed = str(error).startswith(str(path))
                if blamed and path not in self._last_good:
                    raise ConfigError(str(error))
                if (text := self._last_good[path] if blamed else read_text(path)) is not None:
                    texts[path] = text
            settings = self._build(tuple(texts.items()), override)
        except SourceError as second:
            raise ConfigError(str(second)) from None
        notice = Notice("config.yaml", f"{error}. The last good configuration stays in use")
        return replace(settings, loaded=replace(settings.loaded, notices=(notice, *settings.loaded.notices)))

    def _parse(self, texts: tuple[tuple[Path, str], ...], override: Overlay | None) -> Settings:
        variables: dict[str, str] = {}
        layers = []
        for path, text in texts:
            if path.name == ".env":
                variables |= _parse_env(text, path)
            else:
                layers.append(Layer(str(path), parse_yaml(text, path)))
        layers += [overlay.layer for overlay in (*self._overlays, override) if overlay]
        return build(layers, {**os.environ, **variables}, set(variables), self._in_process)

    def check(self, override: Overlay) -> None:
        """Raise ConfigError now for an overlay that every later load would fail on."""
        self._parse((), override)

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
