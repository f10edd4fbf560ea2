"""SmolLM2-135M-Instruct as a GGUF file, and llama.cpp serving it: `python -m tests.support.real_model [PORT]`.

The model is small enough for tests, and the server has a real prefix cache and speaks all three dialects.
It reads a profile well but cannot call tools. The publisher has no GGUF, so one is made from its weights.
"""

import fcntl
import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".cache"
REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def gguf_path():
    """Download and convert on first use."""
    target = CACHE / "smollm2-135m-instruct.gguf"
    CACHE.mkdir(exist_ok=True)
    with open(CACHE / "model.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            _convert(unfinished := target.with_suffix(".part"))
            unfinished.rename(target)
    return target


@contextmanager
def serving():
    """The server's base URL. It runs in a child process, which ends when its input is closed."""
    command = [sys.executable, "-m", "tests.support.real_model"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://"), "llama.cpp did not start"
            yield url
        finally:
            server.kill()


def _fetch(name):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(REPOSITORY, name, cache_dir=CACHE / "hub"))


def _convert(target):
    import gguf

    config = json.loads(_fetch("config.json").read_bytes())
    out = gguf.GGUFWriter(target, "llama")
    out.add_name(REPOSITORY.partition("/")[2])
    for add, key in [
        (out.add_block_count, "num_hidden_layers"),
        (out.add_context_length, "max_position_embeddings"),
        (out.add_embedding_length, "hidden_size"),
        (out.add_feed_forward_length, "intermediate_size"),
        (out.add_head_count, "num_attention_heads"),
        (out.add_head_count_kv, "num_key_value_heads"),
        (out.add_layer_norm_rms_eps, "rms_norm_eps"),
        (out.add_rope_freq_base, "rope_theta"),
        (out.add_bos_token_id, "bos_token_id"),
        (out.add_eos_token_id, "eos_token_id"),
    ]:
        add(config[key])
    _add_tokenizer(out)
    _add_weights(out, config)
    for step in (out.write_header_to_file, out.write_kv_data_to_file, out.write_tensors_to_file, out.close):
        step()


def _add_tokenizer(out):
    from gguf import TokenType

    tokenizer = json.loads(_fetch("tokenizer.json").read_bytes())
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    control = {added["id"] for added in tokenizer["added_tokens"]}
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_add_bos_token(False)
    out.add_token_list([by_id[number] for number in range(len(by_id))])
    out.add_token_types([TokenType.CONTROL if n in control else TokenType.NORMAL for n in range(len(by_id))])
    out.add_token_merges([" ".join(pair) if isinstance(pair, list) else pair for pair in tokenizer["model"]["merges"]])
    out.add_chat_template(json.loads(_fetch("tokenizer_config.json").read_bytes())["chat_template"])


def _add_weights(out, config):
    import gguf
    import ml_dtypes  # noqa: F401 (lets numpy read bfloat16)
    import numpy
    from safetensors.numpy import load_file

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    paired = numpy.arange(head_size).reshape(2, -1).T.ravel()  # 0, 32, 1, 33, ...: llama.cpp's rotary order
    for name, stored in load_file(_fetch("model.safetensors")).items():
        values, kind = stored.astype("float32"), None
        if ".q_proj." in name or ".k_proj." in name:
            values = values.reshape(-1, head_size, values.shape[1])[:, paired].reshape(values.shape)
        if values.ndim > 1:
            kind = gguf.GGMLQuantizationType.Q8_0
            values = gguf.quantize(values, kind)
        out.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values, raw_dtype=kind)


if __name__ == "__main__":
    import xllamacpp

    options = xllamacpp.CommonParams()
    options.model.path = str(gguf_path())
    options.port = int(sys.argv[1]) if sys.argv[1:] else 0
    options.n_parallel, options.n_ctx, options.verbosity = 2, 16384, 0
    options.cpuparams.n_threads = options.cpuparams_batch.n_threads = 1  # more would spin against the other tests
    running = xllamacpp.Server(options)
    print(f"{running.listening_address}/v1", flush=True)
    sys.stdin.read()
