"""The built-in exercises: one file each, in the form that exercise.py describes.

Their solutions call the library's own functions, behind the simpler signatures of the tasks.
"""

import importlib

from minidecode.homework.exercise import Exercise

# In the order to do them.
NAMES = (
    "softmax",
    "greedy",
    "inverse_cdf",
    "gumbel_max",
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "repetition_penalty",
    "no_repeat_ngram",
    "sample",
    "score",
    "classroom_beam",
    "beam_search",
    "length_penalty",
    "best_first_search",
    "particle_weights",
    "gru_step",
    "encoder_decoder",
    "causal_attention",
    "rope",
    "grouped_query_attention",
    "rms_norm",
    "feed_forward",
    "transformer",
    "kv_cache",
    "t5_attention",
    "speculative_accept",
    "debug_typical",
    "test_top_p",
)


def built_in(name: str) -> Exercise:
    return importlib.import_module(f"{__name__}.{name}").EXERCISE
