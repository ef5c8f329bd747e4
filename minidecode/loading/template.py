"""A checkpoint's chat template: messages in, a prompt out."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer

from minidecode.loading import text
from minidecode.loading.files import Files
from minidecode.step import Tokens

Messages = Sequence[Mapping[str, Any]]
Variables = Mapping[str, Any]

BREAK = "\ufdd0"  # a noncharacter: Unicode keeps it for a program's own use
ESCAPED_BREAK = r"\ufdd0"  # how it comes out when a template prints a list or a dictionary
END_MARKER = "END_OF_THE_FINAL_MESSAGE"
RESERVED = ("messages", "add_generation_prompt", "continue_final_message", "chat_template")
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


class Template:
    """Renders and encodes a chat. Calls share no state, so it is safe to use from threads."""

    def __init__(
        self, files: Files, tokenizer: Tokenizer, special_tokens: Mapping[str, str]
    ) -> None:
        """`special_tokens` are variables of the template, such as {"bos_token": "<s>"}."""
        self.name, self.tokenizer, self.special_tokens = files.name, tokenizer, special_tokens
        self.tool_source = files.text("additional_chat_templates/tool_use.jinja")
        self.source = (
            files.text("chat_template.jinja")
            or files.json("tokenizer_config.json").get("chat_template")
            or files.json("chat_template.json").get("chat_template")
        )
        added = tokenizer.get_added_tokens_decoder()
        self.control_tokens = {token.content: i for i, token in added.items() if token.special}

    def render(
        self,
        messages: Messages,
        variables: Variables | None = None,
        continue_final_message: bool = False,
    ) -> str:
        """The prompt as text, up to where the assistant's reply begins.

        `variables` are the template's own, such as `enable_thinking` or `tools`. With
        `continue_final_message`, the prompt ends inside the last message, and no new one begins.
        """
        variables = {} if variables is None else variables
        if not isinstance(variables, Mapping):
            raise ValueError(f"a template's variables must be a dictionary, not {variables!r}")
        if reserved := [name for name in RESERVED if name in variables]:
            raise ValueError(f"{reserved[0]} cannot be given as a template variable")
        if not continue_final_message:
            return self._run(messages, {**variables, "add_generation_prompt": True})
        prompt, ending = self._split_at_end_of_last_message(messages, variables)
        # If the space after the marker is gone, the template trims its messages.
        return prompt if ending.startswith(" ") else prompt.rstrip()

    def encode(
        self,
        messages: Messages,
        variables: Variables | None = None,
        continue_final_message: bool = False,
    ) -> Tokens:
        """The prompt as ids. The template writes its own BOS, and a typed <|im_end|> stays text."""
        typed = [messages, variables]
        safe = _map_strings(self._escape_control_tokens, typed)
        prompt = self.render(safe[0], safe[1], continue_final_message)
        if safe == _map_strings(str, typed):
            return text.encode(self.tokenizer, prompt, special=False)
        prompt = prompt.replace(ESCAPED_BREAK, BREAK)
        return text.encode(self._unescaping_tokenizer, prompt, special=False)

    def end_of_turn(self) -> Tokens:
        """The control token that the template writes straight after a reply: one id, or none."""
        chat = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}]
        try:
            _, ending = self._split_at_end_of_last_message(chat, {})
        except ValueError:  # a missing or broken template must not stop the model from loading
            return ()
        found = [token for token in self.control_tokens if ending.lstrip().startswith(token)]
        return (self.control_tokens[max(found, key=len)],) if found else ()

    def _split_at_end_of_last_message(
        self, messages: Messages, variables: Variables
    ) -> tuple[str, str]:
        """Put a marker at the end of the last message, and cut the rendered chat there."""
        if not messages or not isinstance(content := messages[-1].get("content"), str):
            raise ValueError("there is no final message with text to continue")
        marked = [*messages[:-1], {**messages[-1], "content": f"{content}{END_MARKER} "}]
        whole = self._run(marked, {**variables, "add_generation_prompt": False})
        if END_MARKER not in whole or content.strip() not in whole:
            raise ValueError(
                f"the final message cannot be continued: the chat template of {self.name} "
                "drops or changes it"
            )
        before, _, after = whole.rpartition(END_MARKER)
        return before, after

    def _run(self, messages: Messages, variables: Variables) -> str:
        if not self.source:
            raise ValueError(f"{self.name} has no chat template: use an instruction-tuned model")
        from minidecode.loading.jinja import compile_template  # only a chat model needs Jinja

        inputs = {"tools": None, "documents": None, **self.special_tokens, **variables}
        inputs["messages"] = [_normalised(message) for message in messages]
        inputs = _map_strings(str, inputs)
        try:
            source = self._choose_source(with_tools=inputs["tools"] is not None)
            return compile_template(source).render(inputs)
        except Exception as error:  # a template is a program, and can fail in any way
            raise ValueError(f"the chat template of {self.name} failed: {error}") from error

    def _choose_source(self, with_tools: bool) -> Any:
        """A checkpoint may have a second template, named tool_use, for chats with tools."""
        sources = {"default": self.source, "tool_use": self.tool_source}
        if isinstance(self.source, list):
            sources = {named["name"]: named["template"] for named in self.source}
        return (with_tools and sources.get("tool_use")) or sources["default"]

    def _escape_control_tokens(self, typed: str) -> str:
        """Put BREAK inside each control token, so that the tokenizer does not match it."""
        for token in [*self.control_tokens, ESCAPED_BREAK]:
            typed = typed.replace(token, token[0] + BREAK + token[1:])
        return typed

    @cached_property
    def _unescaping_tokenizer(self) -> Tokenizer:
        """A copy that removes BREAK, but only after the control tokens have been matched."""
        spec = json.loads(self.tokenizer.to_str())
        for token in spec["added_tokens"]:
            token["normalized"] &= not token["special"]
        remove = {"type": "Replace", "pattern": {"String": BREAK}, "content": ""}
        steps = [remove, spec["normalizer"]] if spec["normalizer"] else [remove]
        spec["normalizer"] = {"type": "Sequence", "normalizers": steps}
        return Tokenizer.from_str(json.dumps(spec))


def _normalised(message: Mapping[str, Any]) -> dict[str, Any]:
    """A message as templates expect it: with no None, and its reasoning under the usual names."""
    kept = {key: value for key, value in message.items() if value is not None}
    if reasoning := [kept[key] for key in REASONING_KEYS if key in kept]:
        return {"thinking": reasoning[0], **kept, "reasoning_content": reasoning[0]}
    return kept


def _map_strings(change: Callable[[str], str], data: Any) -> Any:
    """A copy of plain data, with each string changed.

    Any other object is refused, because a template could call its methods.
    """
    if isinstance(data, str):
        return change(str.__str__(data))  # the bare text, also of a subclass such as an enum
    if isinstance(data, Mapping):
        return dict(_map_strings(change, item) for item in data.items())
    if isinstance(data, tuple):
        return tuple(_map_strings(change, item) for item in data)
    if isinstance(data, Sequence) and not isinstance(data, bytes):
        return [_map_strings(change, item) for item in data]
    if data is None or type(data) in (bool, int, float):
        return data
    raise ValueError(
        "a chat template takes only text, numbers, booleans, lists and dictionaries, "
        f"not {type(data).__name__}"
    )
