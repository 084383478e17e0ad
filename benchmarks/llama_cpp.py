"""llama.cpp's server on the default model, at float32."""

import contextlib
import json
import os
import tempfile
from pathlib import Path

import gguf
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

from adaptive.draft import TARGET_MODEL
from tests.support.servers import answers, free_port, running, wait_for


def write_gguf(path):
    folder = Path(snapshot_download(TARGET_MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
    config, tokenizer = (json.loads((folder / name).read_text()) for name in ("config.json", "tokenizer.json"))
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, weights in load_file(folder / "model.safetensors").items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbours, not halves.
            weights = weights.unflatten(0, (-1, 2, half)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextlib.contextmanager
def llama_server(program):
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(model := Path(folder, "model.gguf"))
        port, threads = free_port(), len(os.sched_getaffinity(0))
        options = f"--host 127.0.0.1 --port {port} --threads {threads} --ctx-size 2048 --parallel 1 --offline"
        with running(program, "--model", model, *options.split()):
            wait_for(lambda: answers(f"http://127.0.0.1:{port}/health"), 60, "llama.cpp")
            yield f"http://127.0.0.1:{port}"
