import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from minidecode import Model
from minidecode.loading.checkpoint import of_transformer
from minidecode.loading.codec import Codec
from minidecode.testing import tiny_model


@pytest.fixture(scope="session", params=["byte level", "byte fallback"])
def byte_model(request):
    """A model with a token for each byte, in each of the two ways that tokenizers spell them."""
    if request.param == "byte level":
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        tokenizer = Tokenizer(models.BPE({c: i for i, c in enumerate(alphabet)}, []))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
    else:
        vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
        tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
        tokenizer.decoder = decoders.ByteFallback()
    codec = Codec("bytes", tokenizer, 256, 64, (0,), (0,))
    return Model(of_transformer(tiny_model(256).network, codec))
