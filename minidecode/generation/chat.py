"""From a conversation to the prefix that its next reply follows."""

from collections.abc import Mapping, Sequence

from minidecode.generation.healing import Start, heal_encoded
from minidecode.loading.codec import Codec
from minidecode.loading.template import Messages, Variables
from minidecode.step import Tokens


def chat_start(
    codec: Codec,
    messages: Messages,
    variables: Variables | None,
    continuing: bool | None,
    healing: bool | None,
) -> Start:
    if not (messages and isinstance(messages, Sequence) and all(map(_is_message, messages))):
        raise ValueError('messages must be a list of {"role": text, "content": text}')
    *earlier, last = messages
    if not (last["role"] == "assistant" if continuing is None else continuing):
        return Start(codec.encode_chat(messages, variables))

    def encode(text: str) -> Tokens:
        return codec.encode_chat([*earlier, {**last, "content": text}], variables, continuing=True)

    return heal_encoded(codec, last["content"], encode, healing)


def without_oldest_turns(
    codec: Codec, messages: Messages, variables: Variables | None, reply_length: int | None
) -> Messages:
    """The messages that leave room for a reply. A system message and the last one always stay."""
    room = min(reply_length or codec.reply_length or 1, codec.context // 2)
    system = [message for message in messages[:1] if message["role"] == "system"]
    turns = messages[len(system) :]
    while len(turns) > 2:
        if len(codec.encode_chat([*system, *turns], variables)) + room <= codec.context:
            break
        turns = turns[2:]  # a message, and the reply to it
    return [*system, *turns]


def _is_message(message: object) -> bool:
    keys = ("role", "content")
    return isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in keys)
