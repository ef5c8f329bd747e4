"""Tiny random checkpoints on disk."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

VOCABULARY = 258  # <s>, </s>, and the 256 bytes


def byte_tokenizer():
    symbols = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({symbol: i for i, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(symbols[:2])
    return tokenizer


def write_llama(folder, seed=0, vocabulary=VOCABULARY, **config):
    """Two layers, 4 query heads and 2 key-value heads of width 4. It needs no transformers."""
    shapes = {"model.embed_tokens": (vocabulary, 16), "model.norm": (16,)}
    for i in range(2):
        attention = {"q": (16, 16), "k": (8, 16), "v": (8, 16), "o": (16, 16)}
        mlp = {"gate": (24, 16), "up": (24, 16), "down": (16, 24)}
        at = f"model.layers.{i}"
        shapes |= {f"{at}.self_attn.{name}_proj": shape for name, shape in attention.items()}
        shapes |= {f"{at}.mlp.{name}_proj": shape for name, shape in mlp.items()}
        shapes |= {f"{at}.{name}_layernorm": (16,) for name in ("input", "post_attention")}
    write_tensors(folder, shapes, seed)
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 2048}
    rest = {
        "vocab_size": vocabulary,
        "tie_word_embeddings": True,
        "bos_token_id": 0,
        "eos_token_id": 1,
    }
    edit_json(folder / "config.json", **{"model_type": "llama"} | sizes | heads | rest | config)
    return folder


def t5_tokenizer():
    tokenizer = byte_tokenizer()  # its <s> serves as the start token
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", None, [("</s>", 1)])
    return tokenizer


def write_t5(folder, seed=0, **config):
    """Two blocks in each half, with 3 heads of width 4. It needs no transformers."""
    shapes = {"shared": (VOCABULARY, 16)}
    attention = {"q": (12, 16), "k": (12, 16), "v": (12, 16), "o": (16, 12)}
    layers = {"SelfAttention": attention, "EncDecAttention": attention}
    layers["DenseReluDense"] = {"wi": (24, 16), "wo": (16, 24)}
    for half, kinds in ("encoder", ["SelfAttention", "DenseReluDense"]), ("decoder", layers):
        shapes[f"{half}.final_layer_norm"] = (16,)
        shapes[f"{half}.block.0.layer.0.SelfAttention.relative_attention_bias"] = (32, 3)
        for block in range(2):
            for i, kind in enumerate(kinds):
                at = f"{half}.block.{block}.layer.{i}"
                shapes[f"{at}.layer_norm"] = (16,)
                shapes |= {f"{at}.{kind}.{name}": shape for name, shape in layers[kind].items()}
    write_tensors(folder, shapes, seed)
    t5_tokenizer().save(str(folder / "tokenizer.json"))
    sizes = {"d_model": 16, "d_ff": 24, "d_kv": 4, "num_heads": 3, "num_layers": 2}
    rest = {"vocab_size": VOCABULARY, "decoder_start_token_id": 0, "eos_token_id": 1}
    rest["scale_decoder_outputs"] = False
    edit_json(folder / "config.json", **{"model_type": "t5"} | sizes | rest | config)
    return folder


def write_tensors(folder, shapes, seed):
    rng = np.random.default_rng(seed)
    tensors = {
        f"{k}.weight": rng.normal(len(s) == 1, 0.4, s).astype("f4") for k, s in shapes.items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors")


def edit_json(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def edit_tensors(folder, change):
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors")
