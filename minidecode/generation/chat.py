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
    has_text = last.get("content") is not None
    if continuing is None:
        continuing = last["role"] == "assistant" and has_text
    if not continuing:
        return Start(codec.encode_chat(messages, variables))
    if not has_text:
        raise ValueError("the final message has no text to continue")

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
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        return False
    content = message.get("content")
    return isinstance(content, str) or (content is None and bool(message.get("tool_calls")))
