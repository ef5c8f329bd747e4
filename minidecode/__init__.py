"""How language models turn logits into text, in NumPy that you can read. Start at step.py."""

from minidecode import filters
from minidecode.generation.run import Completion
from minidecode.model import Model, Score, load
from minidecode.step import Step, Tokens

__all__ = ["Completion", "Model", "Score", "Step", "Tokens", "filters", "load"]
