"""The files beside tokenizer.json, against transformers' AutoTokenizer."""

import shutil

import pytest
from checkpoints import byte_tokenizer, edit_json, write_llama
from tokenizers import processors

import minidecode
from minidecode.loading.files import Files

transformers = pytest.importorskip("transformers")

END = "<|end|>"
CONFIG, MAP, ADDED = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"
TEXT = f"<s>a {END} b<think> </s>"
CHAT = [{"role": "user", "content": "a"}]


@pytest.fixture
def folder(tmp_path):
    """The weights have rows for the ids 258 and 259, which tokenizer.json does not use."""
    write_llama(tmp_path, vocabulary=260)
    edit_json(tmp_path / CONFIG, tokenizer_class="PreTrainedTokenizerFast")
    return tmp_path


def listed(**flags):
    return {"added_tokens_decoder": {"258": {"content": END, **flags}}}


@pytest.mark.parametrize(
    "files",
    [
        {CONFIG: listed(special=True)},
        {CONFIG: listed(special=False, lstrip=True, rstrip=True)},
        {CONFIG: listed(special=False) | {"eos_token": END}},
        {CONFIG: {"added_tokens_decoder": {259: {"content": END}, 258: {"content": "<think>"}}}},
        {CONFIG: {"added_tokens_decoder": {1: {"content": "</s>", "lstrip": True}}}},
        {CONFIG: {"additional_special_tokens": [END, "<think>"]}},
        {CONFIG: {"extra_special_tokens": [END], "pad_token": "<think>"}},
        {CONFIG: {"extra_special_tokens": {"turn_token": END}}},
        {CONFIG: {"turn_token": END, "add_bos_token": True, "pad_token": None}},
        {CONFIG: {"pad_token": END, "eos_token": "<think>"}},
        {CONFIG: {"eos_token": {"__type": "AddedToken", "content": END, "lstrip": True}}},
        {CONFIG: {"eos_token": "</s>"}, MAP: {"eos_token": {"content": END}}},
        {CONFIG: listed() | {"eos_token": "</s>"}, MAP: {"eos_token": END}, ADDED: {"b": 259}},
        {MAP: {"additional_special_tokens": [END]}},
        {ADDED: {END: 259, "<think>": 258}, MAP: {"eos_token": END}},
    ],
)
def test_listed_tokens_get_the_ids_and_roles_that_transformers_gives(folder, files):
    for name, content in files.items():
        edit_json(folder / name, **content)
    model, oracle = minidecode.load(folder), transformers.AutoTokenizer.from_pretrained(folder)
    assert (
        model.encode(TEXT) == tuple(oracle.encode(TEXT)) != tuple(byte_tokenizer().encode(TEXT).ids)
    )
    assert model.codec.template.special_tokens == oracle.special_tokens_map
    controls = {t.content: i for i, t in oracle.added_tokens_decoder.items() if t.special}
    assert model.codec.template.control_tokens == controls


@pytest.mark.parametrize("kind", ["GPT2Tokenizer", "Qwen2Tokenizer", "LlamaTokenizerFast"])
def test_a_tokenizer_class_has_default_special_tokens(folder, kind):
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens(["<|endoftext|>", "<unk>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    edit_json(folder / CONFIG, tokenizer_class=kind)
    expected = getattr(transformers, kind).from_pretrained(folder).special_tokens_map
    assert minidecode.load(folder).codec.template.special_tokens == expected


@pytest.mark.parametrize(
    "name, content, cause",
    [
        (CONFIG, {"added_tokens_decoder": {259: {"content": END}}}, "id 259, but .* 258"),
        (ADDED, {END: 5}, "id 5, but .* 258"),
        (CONFIG, {"added_tokens_decoder": [END]}, "unknown form"),
        (CONFIG, {"eos_token": {"text": END}}, "unknown form"),
        (ADDED, {END: None}, "unknown form"),
    ],
)
def test_files_that_disagree_or_make_no_sense_are_refused(folder, name, content, cause):
    edit_json(folder / name, **content)
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        minidecode.load(folder)


@pytest.mark.parametrize("bos", [False, True])
@pytest.mark.parametrize("eos", [False, True])
def test_a_prompt_keeps_its_bos_and_gets_no_eos(folder, bos, eos):
    edit_json(folder / CONFIG, bos_token="<s>", eos_token="</s>")
    load = transformers.AutoTokenizer.from_pretrained
    load(folder, add_bos_token=bos, add_eos_token=eos).save_pretrained(folder)
    edit_json(folder / CONFIG, add_bos_token=not bos, add_eos_token=True)  # tokenizer.json decides
    saved = tuple(load(folder).encode("a</s>"))
    assert len(saved) == bos + 2 + eos
    assert minidecode.load(folder).encode("a</s>") == saved[: bos + 2]


def test_no_eos_from_any_kind_of_post_processor(folder):
    tokenizer, ends = byte_tokenizer(), processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), ends])
    tokenizer.save(str(folder / "tokenizer.json"))
    assert minidecode.load(folder).encode("a") == (0, tokenizer.token_to_id("a"))


@pytest.mark.parametrize(
    "name, content",
    [
        (CONFIG, {"eos_token": END}),
        (MAP, {"eos_token": {"content": END}}),
        (CONFIG, listed(special=True) | {"chat_template": "{{ messages[-1].content }} " + END}),
    ],
)
def test_a_chat_stops_at_an_end_of_turn_that_no_config_lists_by_id(folder, name, content):
    edit_json(folder / CONFIG, chat_template="{{ messages[-1].content }}")
    edit_json(folder / name, **content)
    model = minidecode.load(folder)
    assert model.eos == (1, 258)
    assert "".join(model.chat(CHAT, logit_bias={258: 99}, max_new_tokens=3)) == ""


def test_bos_named_only_by_the_tokenizer(folder):
    edit_json(folder / "config.json", bos_token_id=None)
    edit_json(folder / CONFIG, bos_token="<s>")
    assert minidecode.load(folder).encode("") == (0,)


def test_an_rnn_ignores_the_files_that_a_transformer_left(tmp_path):
    shutil.copytree(Files("dialogue").folder, tmp_path, dirs_exist_ok=True)
    edit_json(tmp_path / "generation_config.json", bos_token_id=7, eos_token_id=8)
    edit_json(tmp_path / CONFIG, eos_token=END)
    model, clean = minidecode.load(tmp_path), minidecode.load("dialogue")
    assert (model.bos, model.eos, model.encode(END)) == (clean.bos, clean.eos, clean.encode(END))
