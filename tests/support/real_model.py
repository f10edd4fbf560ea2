"""SmolLM2 as a GGUF file, and llama.cpp serving it: `python -m tests.support.real_model [PORT]`.

The models are small enough for tests, and the server has a real prefix cache and speaks all three dialects. Both read a
profile well. The larger can also call tools, given the chat template beside this file, since its own leaves them out.
The publisher's weights are converted here.
"""

import argparse
import fcntl
import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".cache"
SMALL = "SmolLM2-135M-Instruct"
LARGER = "SmolLM2-360M-Instruct"
TOOL_TEMPLATE = Path(__file__).with_name("tool_calls.jinja")


def gguf_path(model=SMALL):
    """Download and convert on first use."""
    target = CACHE / f"{model.lower()}.gguf"
    CACHE.mkdir(exist_ok=True)
    with open(CACHE / "model.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            _convert(model, unfinished := target.with_suffix(".part"))
            unfinished.rename(target)
    return target


@contextmanager
def serving(*options):
    """Give the server's base URL. It runs in a child process, which ends when its input is closed."""
    command = [sys.executable, "-m", "tests.support.real_model", *options]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://"), "llama.cpp did not start"
            yield url
        finally:
            server.kill()


def _fetch(model, name):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(f"HuggingFaceTB/{model}", name, cache_dir=CACHE / "hub"))


def _convert(model, target):
    import gguf

    config = json.loads(_fetch(model, "config.json").read_bytes())
    out = gguf.GGUFWriter(target, "llama")
    out.add_name(model)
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
    _add_tokenizer(out, model)
    _add_weights(out, model, config)
    for step in (out.write_header_to_file, out.write_kv_data_to_file, out.write_tensors_to_file, out.close):
        step()


def _add_tokenizer(out, model):
    from gguf import TokenType

    tokenizer = json.loads(_fetch(model, "tokenizer.json").read_bytes())
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    control = {added["id"] for added in tokenizer["added_tokens"]}
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_add_bos_token(False)
    out.add_token_list([by_id[number] for number in range(len(by_id))])
    out.add_token_types([TokenType.CONTROL if n in control else TokenType.NORMAL for n in range(len(by_id))])
    out.add_token_merges([" ".join(pair) if isinstance(pair, list) else pair for pair in tokenizer["model"]["merges"]])
    out.add_chat_template(json.loads(_fetch(model, "tokenizer_config.json").read_bytes())["chat_template"])


def _add_weights(out, model, config):
    import gguf
    import ml_dtypes  # noqa: F401 (lets numpy read bfloat16)
    import numpy
    from safetensors.numpy import load_file

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    paired = numpy.arange(head_size).reshape(2, -1).T.ravel()  # 0, 32, 1, 33, ...: llama.cpp's rotary order
    for name, stored in load_file(_fetch(model, "model.safetensors")).items():
        values, kind = stored.astype("float32"), None
        if ".q_proj." in name or ".k_proj." in name:
            values = values.reshape(-1, head_size, values.shape[1])[:, paired].reshape(values.shape)
        if values.ndim > 1:
            kind = gguf.GGMLQuantizationType.Q8_0
            values = gguf.quantize(values, kind)
        out.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values, raw_dtype=kind)


def _serve():
    import xllamacpp

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", nargs="?", type=int, default=0)
    parser.add_argument("--larger", action="store_true", help=f"serve {LARGER}")
    parser.add_argument("--tools", action="store_true", help="use the chat template that has tool calls")
    parser.add_argument("--threads", type=int, default=1, help="more than 1 would spin against other tests")
    given = parser.parse_args()

    options = xllamacpp.CommonParams()
    options.model.path = str(gguf_path(LARGER if given.larger else SMALL))
    options.port, options.verbosity = given.port, 0
    options.n_parallel, options.n_ctx = (1, 4096) if given.larger else (2, 16384)
    options.cpuparams.n_threads = options.cpuparams_batch.n_threads = given.threads
    if given.tools:
        options.chat_template = TOOL_TEMPLATE.read_text()
    running = xllamacpp.Server(options)
    print(f"{running.listening_address}/v1", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _serve()
