"""Tiny Hugging Face configs, each with the keys that make its type differ."""

import json

import numpy as np
from safetensors.numpy import save_file

SHAPE = {"vocab_size": 67, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
GPT2 = {"model_type": "gpt2", "vocab_size": 67, "n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 24}
GPT2 |= {"initializer_range": 0.2, "resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 32}

CONFIGS = {
    "gpt2": GPT2,
    "gpt2-odd": GPT2
    | {"tie_word_embeddings": False, "scale_attn_by_inverse_layer_idx": True, "n_inner": 40}
    | {"activation_function": "relu", "scale_attn_weights": False},
    "llama": SHAPE
    | {"model_type": "llama", "rope_theta": 100.0, "rope_scaling": LLAMA3, "tie_word_embeddings": True},
    "llama-odd": SHAPE
    | {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "head_dim": 6, "pad_token_id": 3}
    | {"hidden_act": "gelu", "rope_scaling": {"type": "linear", "factor": 2.0}},
    "mistral": SHAPE | {"model_type": "mistral", "sliding_window": 5},
    "qwen2": SHAPE
    | {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    "qwen3": SHAPE
    | {
        "model_type": "qwen3",
        "head_dim": 16,
        "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
    },
    "mixtral": SHAPE | {"model_type": "mixtral", "num_local_experts": 4},
    "mixtral-balanced": SHAPE
    | {
        "model_type": "mixtral",
        "num_local_experts": 4,
        "output_router_logits": True,
        "router_aux_loss_coef": 0.5,
    },
}
ROWS, TIME = 4, 12
#: One SGD step on all the rows, once the layout has made four micro-batches of them.
STEP = ["--sequence", TIME, "--data", "data", "--optimizer", "optimizer=sgd,lr=0.5", "--threads", 1]


def write_data(folder):
    ids = np.random.default_rng(0).integers(0, 67, (ROWS, TIME + 1))
    ids[:, 2] = 3
    data = {"tokens": ids[:, :-1].copy(), "labels": ids[:, 1:].copy()}
    save_file(data, folder / "data")
    return data


def write_config(folder, config):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=1))
    return folder / "config.json"
