"""A checkpoint's chat template: messages in, a prompt out."""

import json
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn

from tokenizers import Tokenizer

from minidecode.loading import text
from minidecode.loading.files import Files
from minidecode.step import Tokens

Messages = Sequence[Mapping[str, str]]
BREAK = "\ufdd0"  # a noncharacter: Unicode keeps it for a program's own use


class Template:
    def __init__(self, files: Files, tokenizer: Tokenizer) -> None:
        self.name, self.tokenizer = files.name, tokenizer
        self.config = files.json("special_tokens_map.json") | files.json("tokenizer_config.json")
        self.source = files.text("chat_template.jinja") or self.config.get("chat_template")

    def render(self, messages: Messages) -> str:
        """The prompt as text, up to where the assistant's reply begins."""
        if not self.source:
            raise ValueError(f"{self.name} has no chat template: use an instruction-tuned model")
        from jinja2 import sandbox

        jinja = sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.globals |= {"raise_exception": _refuse, "strftime_now": time.strftime}
        jinja.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": False} | how)
        inputs = {
            key: token.get("content") if isinstance(token, dict) else token
            for key, token in self.config.items()
            if key.endswith("_token") and isinstance(token, str | dict)
        }
        inputs |= {"add_generation_prompt": True, "tools": None, "documents": None}
        try:
            source = self.source
            if isinstance(source, list):
                source = {named["name"]: named["template"] for named in source}["default"]
            return jinja.from_string(source).render(inputs, messages=messages)
        except Exception as error:  # a template is a program, and can fail in any way
            raise ValueError(f"the chat template of {self.name} failed: {error}") from error

    def encode(self, messages: Messages) -> Tokens:
        """The prompt as ids. The template writes its own BOS, and a typed <|im_end|> stays text."""
        added = self.tokenizer.get_added_tokens_decoder().values()
        controls = [token.content for token in added if token.special]

        def defuse(typed: Any) -> Any:
            for control in controls if isinstance(typed, str) else ():
                typed = typed.replace(control, control[0] + BREAK + control[1:])
            return typed

        safe = [{key: defuse(value) for key, value in message.items()} for message in messages]
        tokenizer = self.tokenizer if safe == list(messages) else self._mending_tokenizer
        return text.encode(tokenizer, self.render(safe), special=False)

    @cached_property
    def _mending_tokenizer(self) -> Tokenizer:
        """A copy that removes BREAK, but only after it has looked for the control tokens."""
        spec = json.loads(self.tokenizer.to_str())
        for token in spec["added_tokens"]:
            token["normalized"] &= not token["special"]
        mend = {"type": "Replace", "pattern": {"String": BREAK}, "content": ""}
        steps = [mend, spec["normalizer"]] if spec["normalizer"] else [mend]
        spec["normalizer"] = {"type": "Sequence", "normalizers": steps}
        return Tokenizer.from_str(json.dumps(spec))


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
