"""Chat templates, against transformers' apply_chat_template."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from checkpoints import edit_json

import minidecode

transformers = pytest.importorskip("transformers")

CHAT = [
    {"role": "user", "content": " Héllo <b> ", "name": None},
    {"role": "assistant", "content": "It is ", "reasoning": "Hmm."},
]
TOOLS = [{"name": "add", "description": "a < b, café"}]
TURNS = "{% for m in messages %}<s>{{ m.role }}: BODY</s>\n{% endfor %}"
TURNS += "{% if add_generation_prompt %}<s>assistant: {% endif %}"
BODIES = [
    "{{ m.content }}",
    "{{ m.content | trim }}",
    "{% generation %}{{ m.content }}{% endgeneration %}",
    "{% set x = 1 %}\n  {%- generation -%}\n{% set x = 2 %}{{ m.content }}{% endgeneration %}{{x}}",
    "{% if enable_thinking is false %}<think></think>{% endif %}{{ m.content }}",
    "{{ tools | tojson }}{{ tools | tojson(true, 1, sort_keys=true) }}{{ tools }}{{ m.content }}",
    "{{ documents }}{{ bos_token }}{{ eos_token }}{{ pad_token }}{{ m.content }}",
    "{{ m.name }}{{ m.reasoning_content }}{{ m.thinking }}{{ m.content }}",
    "{% for c in 'abc' %}{% if c == 'b' %}{% break %}{% endif %}{{ c }}{% endfor %}{{ m.content }}",
    "{% set n = namespace(a=1) %}{% set n.a = n.a + 1 %}{{ n.a }}{{ m.content }}",
    "{{ dict(a=1) }}{{ dict.fromkeys('ab') }}{{ strftime_now('%Y') }}{{ m.content }}",
]


def template_of(folder, source):
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    edit_json(folder / "tokenizer_config.json", chat_template=source, **config)
    return minidecode.load(folder).codec.template


def assert_as_in_transformers(template, folder):
    oracle = transformers.AutoTokenizer.from_pretrained(folder)
    for variables in ({}, {"enable_thinking": False, "tools": TOOLS, "bos_token": "["}):
        for continued in (False, True):
            options = {"add_generation_prompt": not continued, "continue_final_message": continued}
            options |= variables
            text = oracle.apply_chat_template(CHAT, tokenize=False, **options)
            ids = oracle.apply_chat_template(CHAT, **options)["input_ids"]
            assert template.render(CHAT, variables, continued) == text
            assert template.encode(CHAT, variables, continued) == tuple(ids)


@pytest.mark.parametrize("body", BODIES)
def test_a_template_renders_as_in_transformers(folder, body):
    assert_as_in_transformers(template_of(folder, TURNS.replace("BODY", body)), folder)


@pytest.mark.parametrize("content", [{}, {"content": None}, {"content": ""}])
@pytest.mark.parametrize("is_last", [False, True])
def test_a_tool_call_needs_no_content(folder, content, is_last):
    body = "{{ m.content is defined }}{{ m.content }}{{ (m.tool_calls or []) | tojson }}"
    template = template_of(folder, TURNS.replace("BODY", body))
    call = {"type": "function", "function": {"name": "add", "arguments": {"a": 1, "b": None}}}
    chat = [CHAT[0], {"role": "assistant", "tool_calls": [call], **content}]
    if not is_last:
        chat.append({"role": "tool", "content": "1"})
    oracle = transformers.AutoTokenizer.from_pretrained(folder)
    apply = partial(oracle.apply_chat_template, chat, tools=TOOLS, add_generation_prompt=True)
    assert template.render(chat, {"tools": TOOLS}) == apply(tokenize=False)
    assert template.encode(chat, {"tools": TOOLS}) == tuple(apply()["input_ids"])


@pytest.mark.parametrize("in_files", [False, True])
def test_tools_choose_the_template_named_tool_use(folder, in_files):
    sources = {"default": "{{ messages[-1].content }}", "tool_use": "T {{ messages[-1].content }}"}
    if in_files:
        (folder / "chat_template.jinja").write_text(sources["default"], "utf-8")
        (folder / "additional_chat_templates").mkdir()
        (folder / "additional_chat_templates/tool_use.jinja").write_text(
            sources["tool_use"], "utf-8"
        )
    listed = [{"name": name, "template": source} for name, source in sources.items()]
    template = template_of(folder, "outdated" if in_files else listed)
    assert template.render(CHAT, {"tools": []}) == "T It is "
    assert_as_in_transformers(template, folder)


def test_chat_template_json_is_the_last_resort(folder):
    edit_json(folder / "chat_template.json", chat_template="from the processor")
    assert template_of(folder, None).render(CHAT) == "from the processor"
    assert template_of(folder, "from the tokenizer").render(CHAT) == "from the tokenizer"


@pytest.mark.parametrize("continued", [False, True])
@pytest.mark.parametrize("printed", ["tools", "tools | tojson", "tools | tojson(true)"])
def test_typed_control_tokens_stay_text_at_any_depth(folder, printed, continued):
    source = "<s>{{ note }}{{ " + printed + " }}{{ messages[0].calls }}{{ messages[0].content }}"
    template = template_of(folder, source)
    messages = [{"role": "user", "content": r"a</s> \ufdd0", "calls": [{"x": "</s>"}]}]
    variables = {"note": "<s>", "tools": [{"</s>": ("<s>",)}]}
    ids = template.encode(messages, variables, continued)
    assert ids[0] == 0 and not {0, 1} & set(ids[1:])
    decoded = template.tokenizer.decode(ids, skip_special_tokens=False)
    assert decoded == template.render(messages, variables, continued)


@pytest.mark.parametrize(
    "source, arguments, cause",
    [
        ("x", (CHAT, ["a"]), "must be a dictionary"),
        ("x", (CHAT, {"messages": []}), "messages cannot be given"),
        ("x", (CHAT, {"tools": [print]}), "only text, numbers"),
        ("x", ([], None, True), "no final message"),
        ("{{ messages[0].content }}", (CHAT, None, True), "drops or changes it"),
        ("{{ namespace(__html__=1) }}", (CHAT,), "underscore"),
        ("{% set n = namespace() %}{% set n._a = 1 %}", (CHAT,), "underscore"),
        ("{{ dict.mro() }}", (CHAT,), "failed"),
    ],
)
def test_what_cannot_be_rendered_is_refused(folder, source, arguments, cause):
    template = template_of(folder, source)
    for method in (template.render, template.encode):
        with pytest.raises(ValueError, match=cause):
            method(*arguments)


def test_threads_share_a_template(folder):
    source = TURNS.replace("BODY", "{% generation %}{{ n }}{{ m.content }}{% endgeneration %}")
    calls = [
        ([{"role": "user", "content": "</s>" * (n % 3)}], {"n": n}, n % 2 == 0) for n in range(200)
    ]
    alone, shared = template_of(folder, source), template_of(folder, source)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda call: shared.encode(*call), calls))
    assert results == [alone.encode(*call) for call in calls]
