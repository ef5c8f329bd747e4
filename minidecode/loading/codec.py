"""A codec stands between a network and text: how a prompt becomes a prefix, and an output text.

All that differs in this between a transformer and an encoder-decoder is in the classes here.
"""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import ClassVar

import numpy as np
from tokenizers import Tokenizer

from minidecode.loading import text as texts
from minidecode.loading.template import Messages, Template, Variables
from minidecode.models.rnn.common import BOM, EOM, NEWLINE, REVERSE
from minidecode.models.rnn.network import RNN
from minidecode.step import Tokens, check_ids

Prompt = str | Tokens


@dataclass(eq=False, repr=False)
class Codec:
    """A transformer's. The output continues the prompt."""

    name: str
    tokenizer: Tokenizer
    vocab_size: int
    context: int
    bos: Tokens = ()  # one id, or none
    eos: Tokens = ()
    template: Template | None = None
    has_latent: bool = False  # whether a prefix may start with a draw of a latent variable
    reversible: bool = False  # whether the model also learnt to write a message from its reply

    continues_prompt: ClassVar[bool] = True
    reply_length: ClassVar[int | None] = 256  # the default max_new_tokens in a chat
    unmatchable: ClassVar[Tokens] = ()  # tokens that an output under a grammar may not use

    def encode(self, text: str) -> Tokens:
        """The ids that a prompt stands for. An empty one starts from BOS."""
        tokens = texts.encode(self.tokenizer, text) or self.bos
        if max(tokens, default=0) >= self.vocab_size:
            raise ValueError(f"{self.name}: tokenizer.json has tokens that the weights do not")
        return tokens

    def decode(self, tokens: Iterable[int]) -> str:
        return texts.decode(self.tokenizer, self.ids(tokens))

    def piece(self, token: int) -> str:
        """One token's text as it stands in mid-sentence, with any leading space."""
        return texts.decode(self.tokenizer, [token], after=self._mid_sentence)

    @cached_property
    def token_bytes(self) -> list[bytes]:
        """Each token's `piece` as UTF-8, which may be part of a character."""
        return texts.token_bytes(self.tokenizer, self.vocab_size, after=self._mid_sentence)

    def encode_word(self, text: str) -> Tokens:
        """The ids of a text as it stands in mid-sentence."""
        return self.encode_after(self._mid_sentence, text)

    def token_of(self, key: int | str) -> int:
        """The reverse of `piece`. An id stays as it is."""
        if not isinstance(key, str):
            return self.ids([key])[0]
        tokens = self.encode_word(key)
        if len(tokens) != 1:
            raise ValueError(f"logit_bias needs single tokens, but {key!r} is {list(tokens)}")
        return self.ids(tokens)[0]

    def ids(self, tokens: Iterable[int]) -> Tokens:
        """Token ids that a user gave, checked."""
        try:
            ids = tuple(map(operator.index, tokens))
        except TypeError as error:
            raise ValueError(f"token ids must be whole numbers: {error}") from error
        check_ids(ids, self.vocab_size)
        return ids

    def prompt_ids(self, prompt: Prompt) -> Tokens:
        """The ids of a prompt of any length. There are none if it is empty and there is no BOS."""
        if not isinstance(prompt, str | tuple):
            raise ValueError(
                f"a prompt is a string or a tuple of token ids, not {type(prompt).__name__}"
            )
        return self.encode(prompt) if isinstance(prompt, str) else self.ids(prompt or self.bos)

    def prefix(self, prompt: Prompt) -> Tokens:
        """The ids of a prompt, if there is room to generate after them."""
        return self.require_room(self.prompt_ids(prompt))

    def require_room(self, prefix: Tokens) -> Tokens:
        if not prefix:
            raise ValueError(f"the prompt is empty, and {self.name} has no BOS token to start from")
        if len(prefix) + self.has_latent >= self.context:
            raise ValueError(
                f"the prompt has {len(prefix):,} tokens, which leaves no room in the model's "
                f"context of {self.context:,}"
            )
        return prefix

    def encode_after(self, prefix: Tokens, text: str) -> Tokens:
        """The tokens that add the text to a prefix. Encoded alone, it might gain a space."""
        alone = texts.encode(self.tokenizer, text, special=False)
        if self.decode_after(prefix, alone) == text:
            return alone
        anchor = texts.encode(self.tokenizer, "\n", special=False)
        joined = texts.encode(self.tokenizer, "\n" + text, special=False)[len(anchor) :]
        return joined if self.decode_after(prefix, joined) == text else alone

    def decode_after(self, prefix: Tokens, tokens: Tokens) -> str:
        """The text that the tokens add to a prefix."""
        return texts.decode(self.tokenizer, tokens, after=self.history(prefix))

    def history(self, prefix: Tokens) -> Tokens:
        """The part of a prefix that the output continues, and that penalties therefore count."""
        return prefix

    def encode_chat(
        self, messages: Messages, variables: Variables | None = None, continuing: bool = False
    ) -> Tokens:
        """The prefix from which the reply follows, or the rest of the last message."""
        if not self.template:
            raise ValueError(f"{self.name} has no chat template")
        return self.template.encode(messages, variables, continuing)

    def tokens_to_score(self, prefix: Tokens, text: str) -> Tokens:
        return self.ids(self.encode_after(() if prefix == self.bos else prefix, text))

    def usual_length(self, prefix: Tokens) -> int:
        """The default max_new_tokens."""
        return 50

    def with_latent(self, prefix: Tokens, seed: Iterable[int]) -> Tokens:
        """The prefix with a draw of the model's latent variable, if it has one."""
        return prefix

    def reverse(self, prefix: Tokens, replies: Sequence[Tokens]) -> tuple[list[Tokens], Tokens]:
        """If `reversible`: for each reply, a prefix that asks for the message; and the message."""
        raise NotImplementedError

    @cached_property
    def _mid_sentence(self) -> Tokens:
        return texts.encode(self.tokenizer, "a", special=False)


class SourceCodec(Codec):
    """An encoder-decoder's. A prefix is the source, then `bos`, and then the output."""

    continues_prompt = False
    reply_length = None

    def prompt_ids(self, prompt: Prompt) -> Tokens:
        ids = super().prompt_ids(prompt)
        return ids if self.bos[0] in ids else ids + self.bos

    def history(self, prefix: Tokens) -> Tokens:
        return prefix[prefix.index(self.bos[0]) + 1 :] if self.bos[0] in prefix else ()

    def tokens_to_score(self, prefix: Tokens, text: str) -> Tokens:
        return self.encode_after((), text) + self.eos[:1]  # an output has to end

    def usual_length(self, prefix: Tokens) -> int:
        return max(50, 2 * len(prefix))  # room to rewrite a long source


class T5Codec(SourceCodec):
    """The tokenizer ends each source with EOS, and `bos` is T5's start token."""

    def encode(self, text: str) -> Tokens:
        source = super().encode(text)
        if self.bos[0] in source:
            raise ValueError(
                f"a prompt for {self.name} cannot hold {self.decode(self.bos)}, "
                "which marks the start of the output"
            )
        return source + self.bos

    def prompt_ids(self, prompt: Prompt) -> Tokens:
        return super().prompt_ids("" if prompt == () else prompt)


class RNNCodec(SourceCodec):
    chat_turns = 3  # as many as the dialogue models were trained to read
    unmatchable = (NEWLINE,)  # the tokenizer hides a space after it, which would spoil a match

    def __init__(self, name: str, tokenizer: Tokenizer, network: RNN) -> None:
        super().__init__(name, tokenizer, network.vocab_size, network.context, (BOM,), (EOM,))
        self.network = network
        self.has_latent, self.reversible = network.config.latent_size > 0, network.config.reversible

    def encode_chat(
        self, messages: Messages, variables: Variables | None = None, continuing: bool = False
    ) -> Tokens:
        if any(message["role"] == "system" for message in messages):
            raise ValueError(f"{self.name} cannot follow a system message")
        if variables or any(message.get("tool_calls") for message in messages):
            raise ValueError(f"{self.name} has no chat template, so it takes no variables or tools")
        turns = [" ".join(message["content"].split()) for message in messages]
        begun = self.encode_after((), turns.pop()) if continuing else ()
        return self.encode("\n".join(turns[-self.chat_turns :])) + begun

    def with_latent(self, prefix: Tokens, seed: Iterable[int]) -> Tokens:
        token = self.network.latent_token(int(np.random.default_rng(list(seed)).integers(2**62)))
        return prefix if token is None else (token, *prefix)

    def reverse(self, prefix: Tokens, replies: Sequence[Tokens]) -> tuple[list[Tokens], Tokens]:
        """The message is the source's last turn."""
        source = prefix[: prefix.index(BOM)]
        last_turn = list(takewhile(NEWLINE.__ne__, reversed(source)))[::-1]
        room = self.context - len(last_turn) - 2
        words = [[token for token in reply if token != EOM][:room] for reply in replies]
        return [(REVERSE, *each, BOM) for each in words], (*last_turn, EOM)
