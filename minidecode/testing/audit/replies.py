"""Read a request merged with its reply, as llama.cpp and vLLM serve them in the OpenAI format."""

from collections.abc import Mapping, Sequence
from typing import Any

from minidecode.loading.codec import Codec
from minidecode.step import Tokens
from minidecode.testing.audit.rivals import LLAMA_CPP_ORDER, OFF, VLLM_ORDER

Fields = Mapping[str, Any]
NEED_IDS = (
    "the audit needs the ids that were drawn, as `tokens` or in `choices`. Ask vLLM for "
    '"return_token_ids": true. Ask llama.cpp for "logprobs": 1 (true in a chat), or for '
    '"return_tokens": true at /completion'
)
SETTINGS = {**OFF, "frequency_penalty": 0, "presence_penalty": 0}
UNSUPPORTED = (
    *("stream", "use_beam_search", "logit_bias", "min_tokens", "bad_words", "allowed_token_ids"),
    *("response_format", "structured_outputs", "grammar", "json_schema", "tool_choice"),
    *("guided_choice", "guided_grammar", "guided_json", "guided_regex", "best_of", "samplers"),
    *("typical_p", "top_n_sigma", "mirostat", "dynatemp_range", "xtc_probability"),
    "dry_multiplier",
)
# llama.cpp's penalties count the last 64 tokens, which ours cannot, and its ignore_eos is a ban.
NOT_IN_LLAMA_CPP = ("repeat_penalty", "frequency_penalty", "presence_penalty", "ignore_eos")
DEFAULTS = {"response_format": {"type": "text"}, "tool_choice": "auto", "top_n_sigma": -1}
DEFAULTS |= {"best_of": 1, "typical_p": 1, "repeat_penalty": 1}


class Requests:
    """What the requests asked for. That is the claim, unless the user says otherwise."""

    def __init__(self) -> None:
        self.settings: dict[str, Any] = {}
        self.order: Sequence[str] = ()  # of the server's filters, once there has been a request
        self.seeds: set[int] = set()

    def add(self, record: Fields) -> None:
        if "choices" not in record and "tokens_evaluated" not in record:
            return  # it is no server's reply
        is_llama_cpp = "timings" in record
        for name in UNSUPPORTED + NOT_IN_LLAMA_CPP if is_llama_cpp else UNSUPPORTED:
            if record.get(name) and record[name] != DEFAULTS.get(name):
                raise ValueError(f"the audit cannot follow `{name}`: send the request without it")

        settings = {name: record[name] for name in SETTINGS if name in record}
        if settings.get("top_k") == -1:
            settings["top_k"] = 0
        if self.order and SETTINGS | settings != SETTINGS | self.settings:
            raise ValueError(f"a file is one claim, but {settings} is not {self.settings}")
        self.settings, self.order = settings, LLAMA_CPP_ORDER if is_llama_cpp else VLLM_ORDER

        if record.get("seed", -1) != -1 and settings.get("temperature") != 0:
            for choice in record.get("choices", [record]):
                seed = record["seed"] + choice.get("index", 0) % record.get("n", 1)
                if seed in self.seeds:
                    raise ValueError(
                        f"seed {seed} comes twice, so the outputs are not independent: send no "
                        "seed, or a new one for each prompt (`n` choices use the next n seeds)"
                    )
                self.seeds.add(seed)


def drawn_tokens(record: Fields, choice: Fields, codec: Codec | None) -> tuple[Any, bool]:
    """One choice's ids, and whether the reply leaves out the token that came after them."""
    if record.get("tokens_predicted") and not record["tokens"]:  # llama.cpp's /completion
        return None, False
    if (ids := choice.get("token_ids") or choice.get("tokens")) is not None:
        return ids, False
    logprobs = choice.get("logprobs") or {}
    entries = logprobs.get("content") or []
    if not (entries and "id" in entries[0]):
        names = logprobs.get("tokens") or [entry["token"] for entry in entries]
        if names and all(name.startswith("token_id:") for name in names) and not record.get("echo"):
            return [int(name.removeprefix("token_id:")) for name in names], False
        return None, False

    # llama.cpp leaves out the tokens of a stop string, and any that end in mid-character.
    if record.get("stop"):
        raise ValueError("llama.cpp omits the ids of a stop string, so ask without `stop`")
    ids = [entry["id"] for entry in entries]
    for count, entry in enumerate(entries):
        spelling = bytes(entry["bytes"])  # it includes the bytes of those that were left out
        if not spelling.isascii() and (not codec or spelling != codec.piece(entry["id"]).encode()):
            return ids[:count], True
    length = record.get("usage", {}).get("completion_tokens", 0)
    return ids, choice.get("finish_reason") == "length" and len(ids) < length


def prompt(record: Fields, choice: Fields, codec: Codec | None) -> Any:
    """The ids that one choice follows, checked against the server's count of them."""
    if ids := choice.get("prompt_token_ids") or record.get("prompt_token_ids"):
        return ids
    given = record.get("prompt")
    count = record.get("usage", {}).get("prompt_tokens") or record.get("tokens_evaluated")
    if "choices" in record and isinstance(given, list) and isinstance(given[0], str | list):
        given, count = given[choice["index"] // record.get("n", 1)], None  # several prompts
    if not isinstance(given, str) and (given is not None or "messages" not in record):
        return given
    if not codec:
        raise ValueError("a step cannot encode text: give the prompt as ids, or pass a model")
    readings = [_chat(record, codec)] if given is None else _text(given, codec)
    for reading in readings:
        if count in (None, len(reading)):
            return reading
    raise ValueError(
        f"the server counted {count} tokens in the prompt, but this model gives {len(reading)}. "
        "Check the model, or give the server's ids as `prompt_token_ids`"
    )


def _text(text: str, codec: Codec) -> list[Tokens]:
    """llama.cpp's copy of a prompt spells out its BOS, so first try it without adding another."""
    ids = codec.prompt_ids(text)
    if not codec.bos or ids[:2] != 2 * codec.bos:
        return [ids]
    rest = text.removeprefix(codec.decode(codec.bos))
    return [codec.bos + codec.encode_after(codec.bos, rest), ids]


def _chat(record: Fields, codec: Codec) -> Tokens:
    messages = [dict(message) for message in record["messages"]]
    for message in messages:
        if isinstance(message.get("content"), list):
            message["content"] = "\n".join(part["text"] for part in message["content"])
    variables = {k: record[k] for k in ("tools", "documents", "reasoning_effort") if k in record}
    variables |= record.get("chat_template_kwargs", {})
    # llama.cpp, whose replies have timings, continues the assistant's message without being asked.
    by_default = "timings" in record and messages[-1]["role"] == "assistant"
    return codec.encode_chat(messages, variables, record.get("continue_final_message", by_default))
