"""How language models turn logits into text, in NumPy that you can read. Start at step.py."""

from minidecode import filters
from minidecode.decoders.hypothesis import Completion
from minidecode.generation.score import Score
from minidecode.model import Model, load
from minidecode.step import Step, Tokens

__all__ = ["Completion", "Model", "Score", "Step", "Tokens", "filters", "load"]
