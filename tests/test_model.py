"""`Model`: with and without fast/, from several threads, and as an editor sees it."""

import gc
import inspect
import pickle
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from checkpoints import edit_json

import minidecode
from minidecode.generation.keywords import SETTINGS, Keywords
from minidecode.models.cache import KVCache
from minidecode.testing import tiny_model

SETTINGS_TO_COMPARE = [{}, {"top_p": 0.9, "top_k": 40, "num_return_sequences": 2}, {"num_beams": 2}]


def test_smollm2_gives_the_same_text_without_fast(from_hub):
    def texts(model):
        generate = partial(model.generate, "The weather today is", 6, seed=0)
        return [c.text for settings in SETTINGS_TO_COMPARE for c in generate(**settings)]

    expected, plain = texts(from_hub()), minidecode.load(fast=False)
    assert isinstance(plain.step(), KVCache)
    assert texts(plain) == expected and expected[0].startswith(" very cold and windy.")


@pytest.mark.parametrize("settings", SETTINGS_TO_COMPARE, ids=" ".join)
def test_an_rnn_gives_the_same_text_without_fast(settings):
    models = [minidecode.load("shakespeare", fast=fast) for fast in (True, False)]
    quick, plain = (m.generate(["Where are you?", "Help!"], seed=0, **settings) for m in models)
    assert [c.tokens for c in quick] == [c.tokens for c in plain]


@pytest.fixture
def talker(folder):
    template = "{{ mark }}{% for m in messages %}{{ m.content }}</s>{% endfor %}"
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    return minidecode.load(folder)


@pytest.mark.parametrize("name", ["transformer", "dialogue"])
def test_each_thread_gets_what_it_would_alone(talker, name):
    model = talker if name == "transformer" else minidecode.load(name)

    def work(number):
        messages, said = [], []
        for turn in range(4):
            messages.append({"role": "user", "content": f"What is {number} and {turn}?"})
            said.append("".join(model.chat(messages, 12, top_k=3, seed=number)))
            messages.append({"role": "assistant", "content": said[-1]})
        return said, model.generate(f"{number} ", 8, num_beams=3)[0].tokens

    alone, interval = list(map(work, range(8))), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, range(8))) == alone
    finally:
        sys.setswitchinterval(interval)
    assert work(0) == alone[0]


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("name", ["transformer", "dialogue"])
def test_a_model_can_be_pickled_after_a_chat(talker, name, fast):
    model = minidecode.load(talker.name if name == "transformer" else name, fast=fast)
    messages = [{"role": "user", "content": "Hello"}]
    reply = "".join(model.chat(messages, 5))
    assert "".join(pickle.loads(pickle.dumps(model)).chat(messages, 5)) == reply


def test_chat_passes_variables_to_the_template_and_continues_a_reply(talker):
    def prompt(messages, **how):
        seen = []
        list(talker.chat(messages, 1, adjust=[lambda x, ids, _: seen.append(ids) or x], **how))
        return talker.decode(seen[0])

    chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    assert prompt(chat[:1], chat_template_kwargs={"mark": "!"}) == "!a</s>"
    assert prompt(chat) == "a</s>b"
    assert prompt(chat, continue_final_message=False) == "a</s>b</s>"


@pytest.mark.parametrize("content", [{}, {"content": None}])
def test_a_tool_call_needs_no_content(folder, content):
    template = "{% for m in messages %}{{ m.content or m.tool_calls[0].name }};{% endfor %}"
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    model, call = minidecode.load(folder), {"role": "assistant", "tool_calls": [{"name": "f"}]}
    chat = [{"role": "user", "content": "a"}, call | content, {"role": "tool", "content": "b"}]
    for messages, prompt in (chat, "a;f;b;"), (chat[:2], "a;f;"):
        assert model.decode(model.start_chat(messages, {}).starts[0].prefix) == prompt
    with pytest.raises(ValueError, match="no text to continue"):
        model.chat(chat[:2], continue_final_message=True)
    with pytest.raises(ValueError, match="messages must be"):
        model.chat([{"role": "user"} | content])


def test_a_dropped_stream_or_run_frees_its_cache_at_once(tiny):
    steps = [tiny.step(), tiny.step()]
    references = [weakref.ref(step) for step in steps]
    gc.disable()
    try:
        tiny.start("ab", step=steps.pop())
        assert next(tiny.stream("ab", step=steps.pop(), logit_bias={"a": 99}))
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_every_setting_shows_in_help_and_to_an_editor():
    assert {*Keywords.__annotations__, "max_new_tokens"} == SETTINGS.keys()
    for method in (minidecode.Model.generate, minidecode.Model.stream, minidecode.Model.chat):
        assert inspect.signature(method).parameters.keys() >= SETTINGS.keys()
        assert all(f"\n{name}: " in method.__doc__ for name in SETTINGS)


def test_one_threads_generate_does_not_wait_for_anothers():
    model, both_decoding = tiny_model(), threading.Barrier(2, timeout=60)

    def meet(scores, prompt, output):
        both_decoding.wait()
        return scores

    prompts = ["w1", "w2"]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda prompt: model.generate(prompt, 1, adjust=[meet]), prompts))
    assert [each.tokens for [each] in results] == [model.generate(p, 1)[0].tokens for p in prompts]
