"""What a replay says about each decoder: its name, and the rules by which it ranks."""

from minidecode.decoders.own import name_of
from minidecode.generation.settings import Settings

EARLY_STOPS = {
    True: "early_stopping=True gives up the rest at once, though one of them might have won",
    False: "early_stopping=False gives up the rest, since none would win if it ended now",
    "never": "none of the rest could ever beat them, as long as totals only fall",
}


def title(settings: Settings) -> str:
    if settings["decoder"]:
        return f"The decoder {name_of(settings['decoder'])}"
    if settings["num_beams"] > 1:
        return "Diverse beam search" if settings["num_beam_groups"] > 1 else "Beam search"
    if settings["exact_search"]:
        return "Exact search"
    if settings["sampler"] == "stochastic-beam":
        return "Stochastic beam search"
    if settings["mirostat"] is not None:
        return "Mirostat"
    if settings.speculates:
        return "Speculative decoding"
    return "Sampling" if settings.samples else "Greedy decoding"


def search_rules(settings: Settings) -> tuple[str, str]:
    """Why a likelier candidate can lose, and why an unfinished one may be dropped."""
    if budget := settings["exact_search"]:
        return (
            "The search goes depth first, and comes back to any candidate that could still win.",
            f"The budget of {budget:,} prefixes ran out, so the answer is the best found, and a "
            "better one may exist.",
        )
    if settings["sampler"] == "stochastic-beam":
        return (
            "A score is a log-probability with random Gumbel noise.",
            "Finished hypotheses keep their places in the beam.",
        )
    if settings["num_beams"] == 1:
        return "", ""
    ranks = "A candidate that ends is set aside only if it ranks within the width of the beam."
    if penalty := settings["length_penalty"]:
        ranks = f"By the length penalty, a finished beam's score is total / length ** {penalty:g}."
    policy = settings["early_stopping"]
    drops = f"Enough beams have finished, and {EARLY_STOPS[policy]}."
    if reranking_rule(settings):
        drops = (
            f"Enough beams have finished, so early_stopping={policy!r} gives up the rest by their "
            "scores before reranking. One of them might have won the reranking."
        )
    if settings["num_beam_groups"] == 1:
        return ranks, drops
    return (
        f"Each group keeps its own best, and a token loses {settings['diversity_penalty'] or 1:g} "
        f"for each beam of an earlier group that has just picked it. {ranks}",
        f"Each group stops by itself. {drops}",
    )


def reranking_rule(settings: Settings) -> str:
    """How the results are ranked anew, or "" if they are not."""
    rival = "output" if settings.searches else "sample"
    if settings["best_of"]:
        return f"The winner is the {rival} with the highest score."
    if settings["mbr"]:
        return f"The winner is the {rival} that agrees most with all of the {rival}s."
    if settings["mmi"] == "bidi":
        return "The winner has the best sum of its beam score and its fit to the message."
    return ""
