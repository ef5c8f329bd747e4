"""`regex` and `json_schema`. Python's `re` and jsonschema are the oracles."""

import json
import math
import re
import sys

import jsonschema
import numpy as np
import pytest
from checkpoints import edit_json, write_llama
from hypothesis import given, settings
from hypothesis import strategies as st

import minidecode
from minidecode.generation import grammar
from minidecode.generation.healing import Start
from minidecode.generation.run import Run
from minidecode.generation.settings import parse
from minidecode.step import DeadEnd

pytest.importorskip("llguidance")

T5 = "google-t5/t5-small"
PATTERN = r"(yes|no), [a-c]{2}\."


def flat(scores, prompt, output):
    """Every token is as likely as any other, so that a sample tries whatever is allowed."""
    return np.where(scores > -np.inf, 0, scores)


def can_write(model, text, prompt="Hi", **rule):
    """Whether some tokens that spell the text, and then EOS, are allowed all the way."""
    spellings = model.codec.token_bytes

    def allowed(prompt, output):
        rest = text.encode()[len(b"".join(spellings[token] for token in output)) :]
        fits = [t for t, data in enumerate(spellings) if data and rest.startswith(data)]
        return fits if rest else model.eos

    try:
        return model.generate(prompt, allowed_tokens=allowed, num_beams=3, **rule)[0].text == text
    except DeadEnd:
        return False


atoms = st.sampled_from(
    [*'ab é"/', r"\.", r"\\", "\n", ".", "[a-c]", "[^a]", "[🦀-🦋]", *(rf"\{c}" for c in "dwsDWS")]
)
patterns = st.recursive(
    atoms,
    lambda parts: (
        st.lists(parts, min_size=2, max_size=3).map("".join)
        | st.tuples(parts, parts).map("({0[0]}|{0[1]})".format)
        | st.tuples(parts, st.sampled_from(["?", "*", "+", "{1,2}"])).map("({0[0]}){0[1]}".format)
    ),
    max_leaves=5,
)
leaves = st.sampled_from(
    [
        {"type": "boolean"},
        {"type": "null"},
        {"type": "integer", "minimum": -3, "maximum": 12},
        {"type": "integer", "multipleOf": 7, "minimum": 0, "maximum": 99},
        {"type": "number", "exclusiveMinimum": 0.5, "maximum": 2},
        {"type": "string", "minLength": 1, "maxLength": 3},
        {"type": "string", "pattern": "tea|jam", "maxLength": 4},
        {"enum": ['say "é"', 1.5, None]},
    ]
)
schemas = st.recursive(
    leaves,
    lambda parts: (
        parts.map(lambda part: {"type": "array", "items": part, "maxItems": 2})
        | st.lists(parts, min_size=2, max_size=2).map(lambda both: {"anyOf": both})
        | st.dictionaries(st.sampled_from(["a", "kg (net)", '"\\/']), parts, min_size=1).map(
            lambda properties: {
                "type": "object",
                "properties": properties,
                "required": list(properties)[:1],
                "additionalProperties": False,
            }
        )
    ),
    max_leaves=3,
)


def matches(model, prompt, **rule):
    """The texts of the samples that end. A bias makes most of them do so."""
    end = model.eos[0]
    bias = {"adjust": [flat, lambda scores, *_: scores + 4 * (np.arange(len(scores)) == end)]}
    results = model.generate(
        prompt, 60, do_sample=True, num_return_sequences=3, seed=0, **bias, **rule
    )
    return [c.text for c in results if c.finish_reason == "eos"]


@settings(max_examples=40)
@given(patterns, st.sampled_from(["Hi", "Hi "]))
def test_every_match_is_one_for_re(tiny, pattern, prompt):
    assert all(re.fullmatch(pattern, text) for text in matches(tiny, prompt, regex=pattern))


@settings(max_examples=25)
@given(schemas)
def test_every_match_is_valid_for_jsonschema(tiny, schema):
    for text in matches(tiny, "Hi", json_schema=schema):
        jsonschema.validate(json.loads(text), schema)


@pytest.mark.parametrize(
    ("rule", "possible", "impossible"),
    [
        ("ab*", ["a", "ab", "abb"], ["", "b", "aba"]),
        ("[🦀-🦋]+", ["🦉", "🦀🦋"], ["🙂"]),
        (r"\w\S", ["é!", "²a"], ["\u0301a", "a\x1c"]),
        (r'{"a": x{,2}}\<\Z', ['{"a": }<', '{"a": xx}<'], ['{"a": xxx}<']),
        ("a{2, 3}[x[^]{}", ["a{2, 3}[{}", "a{2, 3}^{}"], ["aax", "aax{}"]),
        (r"\w|\d", ["7"], [c for c in "\U00011f50\U000105c0" if not c.isalnum()]),  # recent Unicode
        ("a/ | /b", ["a/ ", " /b"], ["a", "b"]),
        ({"type": "integer", "minimum": -3, "maximum": 12}, ["-3", "12"], ["13", "03", "-"]),
        ({"type": "number"}, ["2.5", "-1e3"], ["2.", ".5"]),
        ({"type": "string", "maxLength": 2}, [r'"\t\""', '"éé"'], ['"\t"', '"abc"']),
        ({"type": "string", "pattern": "tea|jam", "maxLength": 4}, ['"jam!"'], ['"jam!!"', "jam"]),
        ({"type": "array"}, ["[1, 2]", '[{"a": null}]'], ["[\n\n]", "[1,  2]"]),
    ],
    ids=str,
)
def test_what_can_come(tiny, rule, possible, impossible):
    rule = {"regex" if isinstance(rule, str) else "json_schema": rule}
    assert [text for text in possible + impossible if can_write(tiny, text, **rule)] == possible


@pytest.mark.parametrize(
    "decoder",
    [
        {},
        {"top_p": 0.9, "temperature": 2.0, "num_return_sequences": 4},
        {"num_beams": 4, "num_return_sequences": 4, "repetition_penalty": 1.3},
        {"num_beams": 4, "num_beam_groups": 2},
        {"exact_search": 500},
        {"best_first": 500},
        {"particles": 6, "num_return_sequences": 3},
        {"sampler": "stochastic-beam", "num_return_sequences": 3},
        {"mirostat": 3},
        {"mbr": 3},
        {"prompt_lookup_num_tokens": 3},
        {"draft": "itself", "temperature": 1.0},
        {"amateur": "itself"},
    ],
    ids=lambda decoder: "-".join(decoder) or "greedy",
)
@pytest.mark.parametrize("family", ["tiny", "tiny_t5", "sentencepiece"])
def test_every_decoder_in_a_batch(request, family, decoder):
    model = request.getfixturevalue(family)
    decoder = {name: model if value == "itself" else value for name, value in decoder.items()}
    for result in model.generate(["no, a", "b ", ""], regex=PATTERN, seed=0, **decoder):
        assert result.finish_reason == "eos" and re.fullmatch(PATTERN, result.text)


@pytest.mark.parametrize(
    "name",
    [
        "shakespeare",
        "dialogue-latent",
        *(pytest.param(n, marks=pytest.mark.slow) for n in (T5, "distilbert/distilgpt2")),
        pytest.param(minidecode.model.DEFAULT_MODEL, marks=pytest.mark.slow),
    ],
)
def test_spaces_under_real_tokenizers(from_hub, name):
    model = from_hub(name)
    for pattern in PATTERN, " +a  b ", r"\s?[^.]{0,3}\s?", "The unbelievable year [0-9]{2}":
        for prompt, healing in ("The year is ", None), ("The capital of th", True):
            found = matches(model, prompt, regex=pattern, token_healing=healing)
            assert found and all(re.fullmatch(pattern, text) for text in found)


def test_healing_that_takes_several_tokens_streams_rightly(sentencepiece):
    start = Start((0,), healed="bb")  # no one token starts with that
    run = Run(sentencepiece, sentencepiece.step(), [start], parse({"regex": "xyz"}))
    assert "".join(run.stream()) == "xyz"


def test_a_hidden_space_does_not_come_before_an_empty_text():
    model = minidecode.load("shakespeare")
    results = model.generate("Hi", regex="a?", num_beams=4, num_return_sequences=2)
    assert model.eos in [c.tokens for c in results]


def test_a_chat(sentencepiece):
    messages = [{"role": "user", "content": "a"}]
    assert re.fullmatch(PATTERN, "".join(sentencepiece.chat(messages, regex=PATTERN)))
    begun = [*messages, {"role": "assistant", "content": "b "}]
    assert re.fullmatch(PATTERN, "".join(sentencepiece.chat(begun, regex=PATTERN)))


def test_control_tokens_and_spare_rows_are_banned_and_every_eos_can_end(tmp_path):
    model = minidecode.load(write_llama(tmp_path, vocabulary=270, eos_token_id=[1, 0]))
    results = model.generate("a", 1, regex="(?s).*", num_beams=270, num_return_sequences=270)
    assert {0, 1} < {c.tokens[0] for c in results} <= set(range(258))
    model = minidecode.load(write_llama(tmp_path))
    assert can_write(model, "<s>", regex="<s>")
    results = model.generate("a", 1, regex="<s>|.", num_beams=258, num_return_sequences=258)
    assert 0 not in [c.tokens[0] for c in results]


def test_a_result_that_is_cut_short_is_never_a_match(tiny):
    [result] = tiny.generate("a", 3, regex="[0-9]{3}")
    assert len(result.text) == 3 and result.finish_reason == "length"
    with pytest.raises(ValueError, match="before matching the regex"):
        list(tiny.stream("a", 3, regex="[0-9]{5}"))
    assert len(tiny.generate("a", regex="[0-9]{99}")[0].text) == 99


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"regex": "a("}, "regex is not a regular expression"),
        ({"regex": "a\\"}, "regex is not a regular expression"),
        ({"regex": "a(?=b)"}, "regex cannot be enforced: look-around"),
        ({"regex": r"(a)\1"}, "backreferences"),
        ({"regex": "(?x) a \n b"}, "verbose"),
        ({"regex": r"a[^\s\S]"}, "can spell no text"),
        ({"regex": "((a{99}){99}){99}"}, "regex cannot be enforced"),
        ({"regex": "[0-9]{1,2}+x"}, "possessive"),
        ({"regex": r"\d\bx"}, "it has .b or"),
        ({"regex": ""}, "regex must be a string"),
        ({"regex": "a" * 200_000}, "100,000 characters"),
        ({"regex": "a", "stop": "a"}, "together"),
        ({"regex": "a", "json_schema": {}}, "together"),
        ({"json_schema": "{}"}, "must be a dict"),
        ({"json_schema": {"maximum": math.inf}}, "must be a dict"),
        ({"json_schema": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ({"json_schema": {"type": "string", "format": "colour"}}, "colour"),
        ({"json_schema": {"enum": [1234567890123456789]}}, "enum is rounded"),
        ({"json_schema": {"items": {"minProperties": 2}}}, "minProperties"),
        ({"json_schema": {"oneOf": [{"minimum": 1}, {"maximum": 5}]}}, "Write anyOf"),
        ({"json_schema": {"$ref": "other.json"}}, "other.json"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_refused_before_decoding(tiny, rule, message):
    with pytest.raises(ValueError, match=message):
        tiny.start("a", **rule)


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule",
    [{"regex": r"a+\{b\}"}, {"json_schema": {"type": "array", "items": {"type": "object"}}}],
)
def test_t5_has_no_braces(from_hub, rule):
    with pytest.raises(ValueError, match=r"t5-small can.* spell"):
        from_hub(T5).start("a", **rule)


@pytest.mark.slow
def test_t5_can_choose_between_letters_that_share_a_first_byte(from_hub):
    model, source = from_hub(T5), "translate English to German: The ferry"
    for decoder in {}, {"best_first": 200}:
        assert (
            model.generate(source, regex="Die (Fähre|Führe)|Nein", **decoder)[0].text == "Die Fähre"
        )
    assert model.generate(source, json_schema={"enum": ["Müller", "Möller"]})[0].text[:2] == '"M'
    assert model.generate(source, regex="ä|ö")[0].text in ("ä", "ö")


def test_a_particle_that_is_cut_short_has_no_weight(tiny):
    results = tiny.generate("a", 2, regex="b|cc", particles=200, num_return_sequences=9, seed=0)
    assert {c.text for c in results} == {"b"}
    whole = tiny.score(results[0].tokens, "a").logprob
    assert results[0].notes["constraint_logprob"] == pytest.approx(whole, abs=0.5)
    [result] = tiny.generate("a", 2, regex="cc", particles=3)
    assert (result.finish_reason, result.notes["constraint_logprob"]) == ("length", -math.inf)


def test_a_model_with_no_eos_is_refused(tmp_path):
    edit_json(tmp_path / "tokenizer_config.json", eos_token=None)
    with pytest.raises(ValueError, match="end-of-sequence"):
        minidecode.load(write_llama(tmp_path, eos_token_id=None)).start("a", regex="a")


def test_the_error_names_the_extra(tiny, monkeypatch):
    monkeypatch.setitem(sys.modules, "llguidance", None)
    with pytest.raises(OSError, match=re.escape('pip install -e ".[grammar]"')):
        tiny.generate("a", regex="a")


def test_a_matcher_serves_outputs_in_any_order(tiny):
    rule = grammar.Grammar("regex", tiny.codec, "start: /ab|cd+/")
    expected = {"cdd": "d</s>", "": "ac", "ab": "</s>", "ax": "", "a": "b", "c": "d", "abb": ""}
    for text in [*expected, *reversed(expected)]:
        allowed = np.flatnonzero(rule.allowed(tiny.encode_after((), text))).tolist()
        assert tiny.decode(sorted(allowed, key=lambda t: t == 1)) == expected[text]


@pytest.mark.slow
def test_particles_mend_the_bias_of_masking(from_hub):
    model = from_hub()
    asked = {"regex": r" (Paris|the moon)\.", "num_return_sequences": 40, "seed": 0}
    masked = model.generate("The capital of France is", do_sample=True, **asked)
    weighted = model.generate("The capital of France is", particles=32, **asked)
    assert sum(c.text == " the moon." for c in masked) > 20
    assert {c.text for c in weighted} == {" Paris."}
