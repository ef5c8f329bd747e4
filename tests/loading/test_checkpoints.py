import json
import sys

import numpy as np
import pytest
from checkpoints import byte_tokenizer, edit_json, edit_tensors, write_llama
from safetensors.numpy import load_file, save_file

import minidecode


def logits(folder):
    return minidecode.load(folder).step()([(3, 4, 5)])


@pytest.mark.parametrize(
    "change, named",
    [
        ({"model_type": "bart"}, "bart"),
        ({"model_type": None}, "model_type"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "SequenceClassification"),
        ({"hidden_act": "relu"}, "hidden_act"),
        ({"rope_scaling": {"type": "yarn", "factor": 2}}, "yarn"),
        ({"rope_parameters": {"rope_type": "linear"}}, "factor"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 5}}}, "full_attention"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"use_sliding_window": True}, "use_sliding_window"),
        ({"layer_types": ["sliding_attention"] * 2}, "layer_types"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"num_key_value_heads": 3}, "multiple"),
        ({"hidden_size": "16"}, "hidden_size"),
        ({"rms_norm_eps": float("nan")}, "rms_norm_eps"),
        ({"eos_token_id": "</s>"}, "eos_token_id"),
        ({"num_hidden_layers": 10**9}, "lacks the tensor model.layers.2"),
        ({"num_hidden_layers": 1}, "does not explain: model.layers.1"),
        ({"intermediate_size": 10**9}, r"gate_proj.weight is \(24, 16\)"),
        ({"tie_word_embeddings": False}, "lm_head"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused_by_name(folder, change, named):
    edit_json(folder / "config.json", **change)
    with pytest.raises(ValueError, match=named):
        minidecode.load(folder)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
@pytest.mark.parametrize("damage", ["missing", "empty", "cut"])
def test_a_damaged_file_is_named(folder, name, damage):
    content = (folder / name).read_bytes()
    (folder / name).unlink()
    if damage != "missing":
        (folder / name).write_bytes(content[: -40 if damage == "cut" else 0])
    with pytest.raises((ValueError, OSError), match=name):
        minidecode.load(folder)


def test_a_git_lfs_pointer_and_a_pickle(folder):
    (folder / "model.safetensors").write_text(
        "version https://git-lfs.github.com/spec/v1\n", "utf-8"
    )
    with pytest.raises(ValueError, match="git lfs pull"):
        minidecode.load(folder)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(OSError, match="pickle"):
        minidecode.load(folder)


def test_a_model_too_large_for_the_machine(folder):
    size = 2**41  # the file is sparse, so it takes no room
    header = json.dumps({"w": {"dtype": "F32", "shape": [size // 4], "data_offsets": [0, size]}})
    with open(folder / "model.safetensors", "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header.encode())
        if sys.platform != "linux":
            pytest.skip("needs sparse files")
        file.truncate(file.tell() + size)
    with pytest.raises(OSError, match="too little memory"):
        minidecode.load(folder)


def test_tied_embeddings_under_either_name_or_both(folder):
    expected, embed = logits(folder), "model.embed_tokens.weight"
    edit_tensors(folder, lambda t: t.update({"lm_head.weight": t.pop(embed)}))
    np.testing.assert_array_equal(logits(folder), expected)
    edit_tensors(folder, lambda t: t.update({embed: t["lm_head.weight"].copy()}))
    network = minidecode.load(folder).network
    assert network.embed_tokens is network.lm_head.weight
    edit_tensors(folder, lambda t: t.update({"lm_head.weight": 2 * t[embed]}))
    np.testing.assert_allclose(logits(folder), 2 * expected, atol=1e-5)


def test_only_the_index_says_where_a_tensor_is(folder):
    expected, tensors = logits(folder), load_file(folder / "model.safetensors")
    (folder / "model.safetensors").rename(folder / "a.safetensors")
    edit = {"model.norm.weight": 2 * tensors["model.norm.weight"], "stray": np.zeros(1, "f4")}
    save_file(edit, folder / "b.safetensors")
    where = dict.fromkeys(tensors, "a.safetensors") | {"model.norm.weight": "b.safetensors"}
    edit_json(folder / "model.safetensors.index.json", weight_map=where)
    np.testing.assert_allclose(logits(folder), 2 * expected, atol=1e-5)
    (folder / "b.safetensors").unlink()
    with pytest.raises(OSError, match=r"b\.safetensors"):
        minidecode.load(folder)


def test_nan_weights_are_an_error_and_not_token_0(folder):
    edit_tensors(folder, lambda tensors: tensors["model.norm.weight"].fill(np.nan))
    for settings in [{}, {"top_p": 0.9}, {"num_beams": 2}]:
        with pytest.raises(ValueError, match="NaN"):
            minidecode.load(folder).generate("a", **settings)


def test_a_checkpoint_supplies_its_ids_and_no_settings(folder):
    expected = minidecode.load(folder).generate("a", 5)
    edit_json(folder / "generation_config.json", eos_token_id=[1, 2], do_sample=True, top_k=5)
    model = minidecode.load(folder)
    assert model.eos == (1, 2) and model.generate("a", 5) == expected
    assert model.generate("a", logit_bias={2: 99})[0].finish_reason == "eos"


def test_stored_truncation_and_padding_are_turned_off(folder):
    tokenizer = byte_tokenizer()
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=9)
    tokenizer.save(str(folder / "tokenizer.json"))
    assert len(minidecode.load(folder).encode("abcd")) == 4


def test_more_rows_than_tokens(tmp_path):
    model = minidecode.load(write_llama(tmp_path, vocabulary=300))
    [result] = model.generate("a", 2, logit_bias={299: 99})
    assert (result.tokens, result.text) == ((299, 299), "")


def test_json_as_windows_saves_it(folder):
    expected = logits(folder)
    for path in folder.glob("*.json"):
        path.write_text(path.read_text("utf-8"), encoding="utf-8-sig", newline="\r\n")
    np.testing.assert_array_equal(logits(folder), expected)


def test_an_index_wins_over_a_stray_file_unless_its_shards_are_gone(folder):
    expected, tensors = logits(folder), load_file(folder / "model.safetensors")
    where = dict.fromkeys(tensors, "a.safetensors") | {"model.norm.weight": "b.safetensors"}
    edit_json(folder / "model.safetensors.index.json", weight_map=where)
    np.testing.assert_array_equal(logits(folder), expected)
    save_file(tensors, folder / "a.safetensors")
    with pytest.raises(OSError, match=r"b\.safetensors"):
        minidecode.load(folder)
    save_file({"model.norm.weight": 2 * tensors["model.norm.weight"]}, folder / "b.safetensors")
    np.testing.assert_allclose(logits(folder), 2 * expected, atol=1e-5)


@pytest.mark.parametrize("alone", [False, True])
def test_an_adapter_is_refused_with_advice(folder, alone):
    for path in list(folder.iterdir()) if alone else []:
        path.unlink()
    edit_json(folder / "adapter_config.json", peft_type="LORA")
    with pytest.raises(ValueError, match=r"LoRA.*merge_and_unload"):
        minidecode.load(folder)
