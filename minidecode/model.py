"""`load` and `Model`: the front of the package, where text, a network and the decoders meet."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Unpack, overload

from minidecode.decoders.hypothesis import Completion
from minidecode.fast import cuda
from minidecode.generation import score as scoring
from minidecode.generation.chat import chat_start
from minidecode.generation.generate import SecondModel
from minidecode.generation.healing import heal
from minidecode.generation.keywords import MAX_SEQUENCES, Keywords, lists_settings
from minidecode.generation.run import Run
from minidecode.generation.score import Score
from minidecode.generation.settings import Settings, parse
from minidecode.loading.checkpoint import Checkpoint, read_checkpoint
from minidecode.loading.codec import Prompt
from minidecode.loading.template import Messages, Variables
from minidecode.models.trace import Trace
from minidecode.step import Array, Step, Tokens

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def load(name: str | Path = DEFAULT_MODEL, device: str = "cpu", fast: bool = True) -> Model:
    """Open a model by its hub name, its folder or its bundled name, on "cpu" or "cuda".

    With `fast=False`, sequences run one at a time, on the plain cache and NumPy's own products.
    """
    if device not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu' or 'cuda', not {device!r}")
    if not isinstance(name, str | Path) or not name:
        raise ValueError(f"a model is given by a name or a folder, not {name!r}")
    model = Model(read_checkpoint(name, device, fast), device, fast)
    if device == "cuda":
        cuda.release_with(model)
    return model


class Model:
    """A network, and its codec for text. Threads can share one."""

    def __init__(self, checkpoint: Checkpoint, device: str = "cpu", fast: bool = True) -> None:
        self.checkpoint, self.device, self.fast = checkpoint, device, fast
        self.network, self.codec = checkpoint.network, checkpoint.codec
        self.name, self.tokenizer = self.codec.name, self.codec.tokenizer
        self.bos, self.eos = self.codec.bos, self.codec.eos
        self.vocab_size, self.context = self.network.vocab_size, self.network.context
        self._others: dict[str, Model] = {}  # drafts and amateurs, by name
        self._chat_steps: deque[Step] = deque(maxlen=4)  # caches that no chat is using just now

    def __repr__(self) -> str:
        return f"<minidecode model {self.name} on {self.device}>"

    def encode(self, text: str) -> Tokens:
        """The token ids of a prompt. An empty one is the beginning-of-sequence token."""
        return self.codec.encode(text)

    def encode_after(self, prefix: Tokens, text: str) -> Tokens:
        """The ids that add a text to a prefix, with no beginning-of-sequence token."""
        return self.codec.encode_after(prefix, text)

    def encode_chat(
        self,
        messages: Messages,
        *,
        continue_final_message: bool | None = None,
        chat_template_kwargs: Variables | None = None,
    ) -> Tokens:
        """The prompt that a reply follows, for `generate`, `score` or `compare`. See `chat`."""
        variables, continuing = chat_template_kwargs, continue_final_message
        return chat_start(self.codec, messages, variables, continuing, healing=False).prefix

    def decode(self, tokens: Iterable[int]) -> str:
        """The text of some token ids."""
        return self.codec.decode(tokens)

    def piece(self, token: int) -> str:
        """One token's text as it stands in mid-sentence, with any leading space."""
        return self.codec.piece(token)

    def token_bytes(self, token: int) -> bytes:
        """One token's `piece` as UTF-8, even half a character. A control token has none."""
        return self.codec.token_bytes[self.codec.ids([token])[0]]

    def step(self, cache: bool = True) -> Step:
        """The function from prefixes to next-token logits, with a fresh cache or with none."""
        if not cache:
            return self.network.uncached_step
        return self.checkpoint.fast_cache() if self.fast else self.checkpoint.plain_cache()

    @lists_settings
    def generate(
        self,
        prompt: Prompt | list[Prompt],
        max_new_tokens: int | None = None,
        **settings: Unpack[Keywords],
    ) -> list[Completion]:
        """Continue a prompt, or each of a list. A prompt is a string or a tuple of token ids."""
        run = self.start(prompt, max_new_tokens, **settings)  # this only checks and prepares
        return run.completions()

    @lists_settings
    def stream(
        self, prompt: Prompt, max_new_tokens: int | None = None, **settings: Unpack[Keywords]
    ) -> Iterator[str]:
        """The text that `generate` would give, piece by piece."""
        run = self.start(prompt, max_new_tokens, **settings)
        if not run.streams:
            raise ValueError(
                "stream gives one sequence as it grows: for beams, searches, particles, "
                "several samples or several prompts, use generate"
            )
        return run.checked_stream()

    @lists_settings
    def start(
        self,
        prompt: Prompt | list[Prompt],
        max_new_tokens: int | None = None,
        *,
        step: Step | None = None,
        **settings: Unpack[Keywords],
    ) -> Run:
        """`generate`, not yet run: its `records` show each step of the decoder."""
        parsed = parse({"max_new_tokens": max_new_tokens, **settings})
        prompts, starts = prompt if isinstance(prompt, list) else [prompt], []
        if len(prompts) * parsed.count > MAX_SEQUENCES:
            raise ValueError(f"one call decodes at most {MAX_SEQUENCES:,} sequences")
        healing = parsed["token_healing"]
        if healing is None and parsed["allowed_tokens"]:
            healing = False  # its ids are meant to follow the prompt as it stands
        for number, one in enumerate(prompts, 1):
            try:
                starts.append(heal(self.codec, one, healing))
                self.codec.require_room(starts[-1].prefix)
            except ValueError as error:
                if len(prompts) == 1:
                    raise
                raise ValueError(f"prompt {number}: {error}") from None
        return Run(self, step or self.step(), starts, parsed)

    @lists_settings
    def chat(
        self,
        messages: Messages,
        max_new_tokens: int | None = None,
        *,
        continue_final_message: bool | None = None,
        chat_template_kwargs: Variables | None = None,
        **settings: Unpack[Keywords],
    ) -> Iterator[str]:
        """Stream the reply to [{"role": "user", "content": "..."}, ...].

        A last message from the assistant is continued, unless `continue_final_message` is False.
        `chat_template_kwargs` are the template's own variables, such as `enable_thinking`.
        """
        given = {"max_new_tokens": max_new_tokens, **settings}
        return self.start_chat(
            messages, given, chat_template_kwargs, continue_final_message
        ).checked_stream()

    def start_chat(
        self,
        messages: Messages,
        settings: Mapping[str, Any],
        variables: Variables | None = None,
        continuing: bool | None = None,
    ) -> Run:
        """`chat`, not yet run. It borrows an earlier chat's cache, to compute only what is new."""
        if settings.get("num_return_sequences") not in (None, 1):
            raise ValueError("a chat has one reply a turn, so num_return_sequences must be 1")
        length = settings.get("max_new_tokens")
        parsed = parse(
            {**settings, "max_new_tokens": self.codec.reply_length if length is None else length}
        )
        start = chat_start(self.codec, messages, variables, continuing, parsed["token_healing"])
        self.codec.require_room(start.prefix)
        try:
            step = self._chat_steps.pop()
        except IndexError:
            step = self.step()
        return Run(self, step, [start], parsed, when_done=partial(self._chat_steps.append, step))

    @overload
    def score(self, text: Prompt, *args: Any, **how: Any) -> Score: ...
    @overload
    def score(self, text: list[Prompt], *args: Any, **how: Any) -> list[Score]: ...
    def score(
        self,
        text: Prompt | list[Prompt],
        prompt: Prompt = "",
        progress: Callable[[int, int], object] | None = None,
        *,
        window: int | None = None,
        stride: int | None = None,
        token_healing: bool | None = None,
    ) -> Score | list[Score]:
        """How likely the model finds each token of the text, after the prompt.

        A list of texts gives a list of scores, and the prompt is read once for all of them.
        A long text is read in windows of `window` tokens, `stride` apart: by default the model's
        context, and half of that. `progress` is told how many tokens are done, and of how many.
        """
        texts = text if isinstance(text, list) else [text]
        scores = scoring.score(
            self.step, self.codec, texts, prompt, progress, window, stride, token_healing
        )
        return scores if isinstance(text, list) else scores[0]

    def trace(self, prompt: Prompt) -> Trace:
        """A transformer's hidden vectors, attention, keys, values and logits for each token."""
        if not self.checkpoint.trace:
            raise ValueError(
                f"trace looks inside a transformer that continues its prompt, which {self.name} "
                f"is not: try {DEFAULT_MODEL}"
            )
        return self.checkpoint.trace(self.codec.prompt_ids(prompt))

    def second_models(self, settings: Settings) -> dict[str, SecondModel]:
        """Those that the settings consult, by the name of the setting."""
        models = {}
        for role in ("draft", "amateur"):
            if settings[role] is not None:
                other = self._other(settings[role], role)
                step = other.step()
                if self.codec.has_latent and not other.codec.has_latent:
                    step = partial(_without_latent, step, other.vocab_size)
                models[role] = SecondModel(step, other.context)
        if settings["mmi"]:
            if not self.codec.reversible:
                raise ValueError(
                    "mmi needs a model that was also trained in reverse, such as dialogue"
                )
            models["mmi"] = SecondModel(self.step(), self.context)
        return models

    def _other(self, other: Model | str | Path, role: str) -> Model:
        """A second model, which must give each id the same meaning."""
        if not isinstance(other, Model):
            other = self._others.get(str(other)) or load(other, self.device, self.fast)
        if other is not self and self._others.get(other.name) is not other:
            ours, theirs = (
                (m.vocab_size, m.tokenizer.get_vocab(), type(m.codec)) for m in (self, other)
            )
            if ours != theirs:
                raise ValueError(
                    f"the {role} model {other.name} has another vocabulary than {self.name}"
                )
            if other.device != self.device:
                raise ValueError(f"the {role} model is on {other.device}, not {self.device}")
            self._others[other.name] = other
        return other


def _without_latent(step: Step, vocab_size: int, prefixes: Sequence[Tokens]) -> Array:
    return step([prefix[1:] if prefix[0] >= vocab_size else prefix for prefix in prefixes])
