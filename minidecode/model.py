"""`Model`: where text, a network and the decoders meet."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from minidecode.decoders.rerank import token_logprobs
from minidecode.fast import cuda
from minidecode.fast.products import FastLinear, with_linear_layers
from minidecode.fast.rnn import Memo
from minidecode.fast.storage import Storage
from minidecode.fast.trie import CHUNK, TrieCache
from minidecode.generation.run import Completion, Run
from minidecode.generation.settings import MOST_SEQUENCES, Settings
from minidecode.loading import text as texts
from minidecode.loading.checkpoint import Checkpoint, read_checkpoint
from minidecode.loading.template import Messages
from minidecode.models.rnn.common import NEWLINE
from minidecode.models.rnn.network import RNN
from minidecode.step import Step, Tokens, logprobs_of

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
Prompt = str | Tokens


def load(name: str | Path = DEFAULT_MODEL, device: str = "cpu") -> Model:
    """Open a model by its hub name, its folder or its bundled name, on "cpu" or "cuda"."""
    if device not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu' or 'cuda', not {device!r}")
    if not isinstance(name, str | Path) or not name:
        raise ValueError(f"a model is given by a name or a folder, not {name!r}")
    checkpoint = read_checkpoint(name, cuda.cupy().asarray if device == "cuda" else np.asarray)
    return (EncoderDecoder if isinstance(checkpoint.network, RNN) else Model)(checkpoint, device)


@dataclass(frozen=True)
class Score:
    tokens: Tokens
    token_logprobs: tuple[float, ...]
    logprob: float  # their sum
    perplexity: float  # exp(-their mean)


class Model:
    """A transformer and its tokenizer. The output continues the prompt."""

    def __init__(self, checkpoint: Checkpoint, device: str = "cpu") -> None:
        self.name, self.device, self.template = checkpoint.name, device, checkpoint.template
        linear = cuda.CublasLinear if device == "cuda" else FastLinear
        self.network: Any = with_linear_layers(checkpoint.network, linear)
        self.tokenizer, self.bos, self.eos = checkpoint.tokenizer, checkpoint.bos, checkpoint.eos
        self.vocab_size, self.context = checkpoint.network.vocab_size, checkpoint.network.context
        self._partners: dict[str, Model] = {}
        self._idle: list[Storage] = []

    def __repr__(self) -> str:
        return f"<minidecode model {self.name} on {self.device}>"

    def encode(self, text: str) -> Tokens:
        """The prefix that a prompt stands for. An empty one starts from BOS."""
        tokens = texts.encode(self.tokenizer, text) or self.bos
        if max(tokens, default=0) >= self.vocab_size:
            raise ValueError(f"{self.name}: tokenizer.json has tokens that the weights do not")
        return tokens

    def decode(self, tokens: Iterable[int]) -> str:
        return texts.decode(self.tokenizer, self.ids(tokens))

    def piece(self, token: int) -> str:
        """One token's text as it stands in mid-sentence, with any leading space."""
        return texts.decode(self.tokenizer, [token], after=self.encode_after((), "a"))

    def step(self, cache: bool = True) -> Step:
        """Prefixes -> next-token logits, with a fresh cache or with none."""
        return self._cache() if cache else self.network.uncached_step

    def generate(
        self, prompt: Prompt | list[Prompt], max_new_tokens: int | None = None, **settings: Any
    ) -> list[Completion]:
        """Continue a prompt, or each of a list. The settings are the fields of `Settings`."""
        return self.start(prompt, max_new_tokens=max_new_tokens, **settings).completions()

    def stream(
        self, prompt: Prompt, max_new_tokens: int | None = None, **settings: Any
    ) -> Iterator[str]:
        """The text that `generate` would give, piece by piece."""
        run = self.start(prompt, max_new_tokens=max_new_tokens, **settings)
        if not run.streams:
            raise ValueError(
                "stream gives one sequence as it grows: for beams, searches, "
                "several samples or several prompts, use generate"
            )
        return run.stream()

    def start(
        self, prompt: Prompt | list[Prompt], *, step: Step | None = None, **settings: Any
    ) -> Run:
        """`generate`, not yet run: its `records` show each step of the decoder."""
        parsed = Settings.parse(settings)
        prompts, prefixes = prompt if isinstance(prompt, list) else [prompt], []
        if len(prompts) * parsed.count > MOST_SEQUENCES:
            raise ValueError(f"one call decodes at most {MOST_SEQUENCES:,} sequences")
        for number, one in enumerate(prompts, 1):
            try:
                prefixes.append(self.prefix(one))
            except ValueError as error:
                if len(prompts) == 1:
                    raise
                raise ValueError(f"prompt {number}: {error}") from None
        return Run(self, step or self.step(), prefixes, parsed)

    def chat(self, messages: Messages, **settings: Any) -> Iterator[str]:
        """Stream the reply to [{"role": "user", "content": "..."}, ...]."""
        return self.start_chat(messages, **settings).stream()

    def start_chat(self, messages: Messages, **settings: Any) -> Run:
        """Calls share one cache, so a turn computes only the tokens that are new."""
        if not (messages and isinstance(messages, Sequence) and all(map(_is_message, messages))):
            raise ValueError('messages must be a list of {"role": text, "content": text}')
        if settings.get("num_return_sequences") not in (None, 1):
            raise ValueError("a chat has one reply a turn, so num_return_sequences must be 1")
        if settings.get("max_new_tokens") is None:
            settings["max_new_tokens"] = self.reply_length
        return self.start(self.encode_chat(messages), step=self.chat_step, **settings)

    def score(
        self,
        text: Prompt,
        prompt: Prompt = "",
        progress: Callable[[int, int], object] | None = None,
    ) -> Score:
        """How likely the model finds each token of the text, after the prompt.

        `progress` is told, now and then, how many tokens are done and how many there are.
        """
        prefix = self.prefix(prompt)
        tokens = self._scored_tokens(prefix, text) if isinstance(text, str) else self.ids(text)
        if not tokens:
            raise ValueError("there is no text to score")
        if (length := len(prefix) + len(tokens) - 1) > self.context:
            raise ValueError(
                f"the text needs {length:,} tokens, but the context holds {self.context:,}"
            )
        logprobs: list[float] = []
        for piece in self._logprobs(prefix, tokens):
            logprobs += piece
            if progress:
                progress(len(logprobs), len(tokens))
        with np.errstate(over="ignore"):
            perplexity = float(np.exp(-np.mean(logprobs)))
        return Score(tokens, tuple(logprobs), math.fsum(logprobs), perplexity)

    # What follows serves the methods above, and `generation`.

    reply_length: int | None = 256
    reverse_token: int | None = None
    has_latent = False

    def ids(self, tokens: Iterable[int]) -> Tokens:
        try:
            ids = tuple(map(operator.index, tokens))
        except TypeError as error:
            raise ValueError(f"token ids must be whole numbers: {error}") from error
        if ids and not 0 <= min(ids) <= max(ids) < self.vocab_size:
            raise ValueError(f"token ids must be from 0 to {self.vocab_size - 1}")
        return ids

    def prefix(self, prompt: Prompt) -> Tokens:
        if not isinstance(prompt, str | tuple):
            raise ValueError(
                f"a prompt is a string or a tuple of token ids, not {type(prompt).__name__}"
            )
        prefix = self.ids(self.encode(prompt) if isinstance(prompt, str) else prompt or self.bos)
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
        return texts.decode(self.tokenizer, tokens, after=self.continued(prefix))

    def continued(self, prefix: Tokens) -> Tokens:
        """The part of a prefix that the output continues, and that penalties therefore count."""
        return prefix

    def encode_chat(self, messages: Messages) -> Tokens:
        if not self.template:
            raise ValueError(f"{self.name} has no chat template")
        return self.template.encode(messages)

    def usual_length(self, prefix: Tokens) -> int:
        return 50

    def rows_at_once(self, prompt_length: int, new_tokens: int) -> int:
        """How many sequences to decode side by side: more would cost memory and gain little."""
        slot_bytes = 8 * self.network.depth * self.network.kv_heads * self.network.head_dim
        # A GPU attends without tiles, so there the time grows with rows * tokens.
        rows, tokens = (256, 2**13) if self.device == "cuda" else (128, 2**30 // slot_bytes)
        return max(1, min(rows, tokens // (prompt_length + new_tokens)))

    def with_latent(self, prefix: Tokens, seed: Any) -> Tokens:
        return prefix

    def backward_logprobs(self, prefix: Tokens, replies: Sequence[Tokens]) -> list[float]:
        raise ValueError(f"{self.name} cannot score a message from its reply")

    def partner(self, other: Model | str | Path, role: str) -> Model:
        """A second model, which must give each id the same meaning."""
        if not isinstance(other, Model):
            other = self._partners.get(str(other)) or load(other, self.device)
        if self._partners.get(other.name) is not other:
            vocabularies = [(m.vocab_size, m.tokenizer.get_vocab(), type(m)) for m in (self, other)]
            if vocabularies[0] != vocabularies[1]:
                raise ValueError(
                    f"the {role} model {other.name} has another vocabulary than {self.name}"
                )
            if other.device != self.device:
                raise ValueError(f"the {role} model is on {other.device}, not {self.device}")
            self._partners[other.name] = other
        return other

    @cached_property
    def chat_step(self) -> Step:
        return self.step()

    def _cache(self) -> TrieCache:
        if self.device == "cuda":
            return cuda.graph_cache(self.network, self._idle)
        return TrieCache(Storage(self.network))

    def _scored_tokens(self, prefix: Tokens, text: str) -> Tokens:
        return self.ids(self.encode_after(() if prefix == self.bos else prefix, text))

    def _logprobs(self, prefix: Tokens, tokens: Tokens) -> Iterator[list[float]]:
        """Go piece by piece: the logits of a whole long text would take gigabytes."""
        cache = self._cache()
        for start in range(0, len(tokens), CHUNK):
            piece = tokens[start : start + CHUNK]
            logits = cache([prefix + tokens[: start + i] for i in range(len(piece))])
            for row in range(0, len(piece), 8):  # few enough to stay in the processor's cache
                yield logprobs_of(logits[row : row + 8], piece[row : row + 8])


class EncoderDecoder(Model):
    """An RNN. A prefix is the source, the begin-of-message token, and then the output."""

    network: RNN
    reply_length = None
    chat_turns = 3  # as many as the dialogue models were trained to read

    def __init__(self, checkpoint: Checkpoint, device: str = "cpu") -> None:
        super().__init__(checkpoint, device)
        self.reverse_token = self.network.reverse_token
        self.has_latent = self.network.latent_token(0) is not None

    def step(self, cache: bool = True) -> Step:
        return Memo(self.network) if cache else self.network.step(cache=False)

    def prefix(self, prompt: Prompt) -> Tokens:
        prefix = super().prefix(prompt)
        return prefix if self.bos[0] in prefix else super().prefix(prefix + self.bos)

    def continued(self, prefix: Tokens) -> Tokens:
        return prefix[prefix.index(self.bos[0]) + 1 :] if prefix else ()

    def encode_chat(self, messages: Messages) -> Tokens:
        if any(message["role"] == "system" for message in messages):
            raise ValueError(f"{self.name} cannot follow a system message")
        turns = [" ".join(message["content"].split()) for message in messages]
        return self.encode("\n".join(turns[-self.chat_turns :]))

    def usual_length(self, prefix: Tokens) -> int:
        return max(50, 2 * len(prefix))  # room to rewrite a long source

    def rows_at_once(self, prompt_length: int, new_tokens: int) -> int:
        return 512

    def with_latent(self, prefix: Tokens, seed: Any) -> Tokens:
        token = self.network.latent_token(int(np.random.default_rng(seed).integers(2**62)))
        return prefix if token is None else (token, *prefix)

    def backward_logprobs(self, prefix: Tokens, replies: Sequence[Tokens]) -> list[float]:
        """log p(the last turn of the message | reply), for each reply."""
        assert self.reverse_token is not None
        source = prefix[: prefix.index(self.bos[0])]
        message = (*reversed(list(takewhile(NEWLINE.__ne__, reversed(source)))), *self.eos)
        room = self.context - len(message) - 1
        bare = ([token for token in reply if token not in self.eos][:room] for reply in replies)
        prompts = [(self.reverse_token, *reply, *self.bos) for reply in bare]
        step, totals = self.step(), np.zeros(len(prompts))
        for i, token in enumerate(message):  # all the replies at once
            totals += logprobs_of(step([p + message[:i] for p in prompts]), [token] * len(prompts))
        return totals.tolist()

    def _scored_tokens(self, prefix: Tokens, text: str) -> Tokens:
        return self.encode_after((), text) + self.eos  # a message has to end

    def _logprobs(self, prefix: Tokens, tokens: Tokens) -> Iterator[list[float]]:
        yield token_logprobs(self.step(), prefix, tokens)


def _is_message(message: object) -> bool:
    keys = ("role", "content")
    return isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in keys)
