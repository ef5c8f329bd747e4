"""The prompts and tokens to judge, checked and turned into ids."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from minidecode.decoders.hypothesis import Hypothesis
from minidecode.generation.healing import Start, heal
from minidecode.loading.codec import Codec
from minidecode.step import Tokens
from minidecode.testing.audit import replies
from minidecode.testing.inputs import plain


class Record(NamedTuple):
    where: str  # for messages, such as "line 3"
    fields: Any


class Output(NamedTuple):
    where: str
    start: Start
    tokens: Tokens
    ends_unseen: bool  # whether one more token was drawn, which the reply leaves out


Draw = tuple[Output, Hypothesis, int]  # a token, after its output and all that came before it


def read(given: Iterable[Any], codec: Codec | None) -> tuple[list[Output], replies.Requests]:
    """The outputs, and what their requests asked for. A bare step has no `codec`."""
    outputs: list[Output] = []
    requests = replies.Requests()
    for number, item in enumerate(given, 1):
        where, fields = item if isinstance(item, Record) else (f"output {number}", item)
        if isinstance(fields, tuple) and len(fields) == 2:
            fields = {"prompt": fields[0], "tokens": fields[1]}
        if not isinstance(fields, Mapping):
            raise ValueError(f"{where} must have the fields `prompt` and `tokens`")
        fields = {str(k).strip().lower(): v for k, v in fields.items() if v is not None}
        try:
            requests.add(fields)
            outputs += _outputs(where, fields, codec)
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from None
        except (AttributeError, LookupError, TypeError) as error:
            raise ValueError(f"{where} is not in the OpenAI format: {error!r}") from error
    return outputs, requests


def _outputs(where: str, record: replies.Fields, codec: Codec | None) -> Iterator[Output]:
    for choice in record.get("choices", [record]):
        drawn, ends_unseen = replies.drawn_tokens(record, choice, codec)
        tokens = _ids(drawn, replies.NEED_IDS)
        if codec and "healed" in record:  # as `generate --json` prints
            start = heal(codec, plain(record["prompt"]), healing=bool(record["healed"]))
            if start.healed != record["healed"]:
                raise ValueError(f"`healed` must be empty, or the prompt's end, {start.healed!r}")
        else:
            prompt = replies.prompt(record, choice, codec)
            prefix = _ids(prompt, "`prompt` must be text or a list of ids")
            start = Start(codec.prompt_ids(prefix) if codec else prefix)
        if codec:
            # Whatever follows the first end-of-sequence token is padding, and was not drawn.
            ends = (i + 1 for i, token in enumerate(tokens) if token in codec.eos)
            tokens = codec.ids(tokens[: next(ends, None)])
            if (size := len(codec.prefix(start.prefix)) + len(tokens) - 1) > codec.context:
                raise ValueError(f"it needs {size:,} tokens, but the context is {codec.context:,}")
        yield Output(where, start, tokens, ends_unseen)


def _ids(given: Any, advice: str) -> Tokens:
    """A list, an array or a tensor as a tuple, with 655 for 655.0."""
    ids = plain(given)
    if isinstance(ids, tuple) and all(type(x) in (int, float) and x % 1 == 0 for x in ids):
        return tuple(map(int, ids))
    raise ValueError(advice if given is None else f"found {given!r:.60}, but {advice}")
