"""The child process of `provider: local`: find a GGUF file, and serve it until the parent has gone.

It reads one line of JSON, answers with one, and imports nothing of Stillframe.
"""

import json
import os
import re
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

DEFAULT_QUANT = "Q4_K_M"
CACHE_MIB = 4096

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:/(.+\.gguf)|:([\w.-]+))?", re.IGNORECASE)
_SHARD = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)")


class ModelError(Exception):
    pass


def locate(model: str) -> Path:
    """Find a model's file, downloading it if need be. A file that exists wins over a name on the hub."""
    path, name = Path(os.path.expanduser(model)).absolute(), _HUB_NAME.fullmatch(model)
    if path.exists():
        return path
    if not name or name[1].lower().endswith(".gguf"):
        raise ModelError(f"there is no file {str(path)!r}; give a GGUF file, owner/repo:QUANT or owner/repo/file.gguf")
    try:
        return _from_hub(name[1], name[2], name[3] or DEFAULT_QUANT)
    except ModelError:
        raise
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's and the system's
        status = getattr(getattr(error, "response", None), "status_code", None)
        hint = "check the name, and set HF_TOKEN if it is private" if status in (401, 403, 404) else str(error)
        cause = f"the hub answered {status}; {hint}" if status else hint
        raise ModelError(f"{model!r} is not a file, and cannot be fetched from Hugging Face: {cause}") from None


def _from_hub(repo: str, file: str | None, quant: str) -> Path:
    """Fetch a model from Hugging Face. An earlier download is used as it is, so a second start needs no network."""
    import huggingface_hub as hub

    if not file and not (file := _with_quant(_downloaded(repo), quant)):
        files = [name for name in hub.list_repo_files(repo) if name.endswith(".gguf")]
        if not (file := _with_quant(files, quant)):
            raise ModelError(f"{repo} has no GGUF file for {quant}; it has {', '.join(files[:12]) or 'none at all'}")
    paths = []
    for name in _shards(file):
        cached = hub.try_to_load_from_cache(repo, name)
        paths.append(Path(cached if isinstance(cached, str) else hub.hf_hub_download(repo, name)))
    return paths[0]


def _downloaded(repo: str) -> list[str]:
    import huggingface_hub as hub

    with suppress(hub.CacheNotFound):
        revisions = [revision for r in hub.scan_cache_dir().repos if r.repo_id == repo for revision in r.revisions]
        return [str(file.file_path.relative_to(r.snapshot_path)) for r in revisions for file in r.files]
    return []


def _with_quant(files: list[str], quant: str) -> str | None:
    """Choose the file that has this quantisation. An mmproj file is only the vision half of a model."""
    wanted = re.compile(rf"(^|[-._/]){re.escape(quant)}\.gguf$", re.IGNORECASE)
    matches = [name for name in files if wanted.search(_SHARD.sub("", name)) and "mmproj" not in name]
    return min(matches, key=lambda name: (len(name), name), default=None)


def _shards(file: str) -> list[str]:
    """List the parts of a split model. llama.cpp is given the first, and finds the others beside it."""
    if not (shard := _SHARD.search(file)):
        return [file]
    return [_SHARD.sub(f"-{number:05}-of-{shard[1]}", file) for number in range(1, int(shard[1]) + 1)]


def serve(path: Path, context: int, prefix: str) -> Any:
    if not path.is_file():
        raise ModelError(f"{str(path)!r} is not a file; give the GGUF file itself")
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ModelError(f"{str(path)!r} is not a GGUF file")
    import xllamacpp

    options = xllamacpp.CommonParams()
    options.model.path, options.port, options.api_prefix = str(path), 0, prefix
    options.ui = options.endpoint_slots = False
    options.n_ctx, options.n_parallel, options.verbosity = context, 1, 1
    # The one slot has the whole window, and other sessions' prefixes wait in RAM. Matching by similarity would skip
    # that for sessions that share a system prompt, and each would overwrite the other's history.
    options.slot_prompt_similarity, options.cache_ram_mib = 0, CACHE_MIB
    if threads := os.environ.get("LLAMA_ARG_THREADS"):  # llama.cpp's own variable, which the binding does not read
        options.cpuparams.n_threads = options.cpuparams_batch.n_threads = int(threads)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        try:
            return xllamacpp.Server(options)
        except Exception as error:
            log.seek(0)
            found = re.search(rb"(?:error loading model: |failed to allocate).*", log.read())
            cause = found[0].decode(errors="replace") if found else error
            raise ModelError(f"llama.cpp cannot load {str(path)!r}: {cause}") from None
        finally:
            os.dup2(1, 2)


def _end_with_parent() -> None:
    """Exit when the pipe from the parent closes, which it does even after `kill -9`."""
    sys.stdin.buffer.read()
    os._exit(0)


def main() -> None:
    given, parent = json.loads(sys.stdin.buffer.readline()), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    if not os.isatty(2):  # a terminal is shown the progress of a download, and nothing else
        os.dup2(1, 2)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    (watcher := threading.Thread(target=_end_with_parent)).start()
    try:
        server = serve(locate(given["model"]), given["context"] or 0, given["path"])
        report = {"url": f"{server.listening_address}{given['path']}/v1"}
    except Exception as error:
        report = {"error": " ".join(str(error).split())[:1000].encode(errors="replace").decode()}
    print(json.dumps(report), file=parent, flush=True)
    watcher.join()


if __name__ == "__main__":
    main()
