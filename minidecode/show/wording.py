"""What a replay says about each decoder: its name, and the rules by which it ranks."""

from minidecode.decoders.hypothesis import Record
from minidecode.decoders.own import name_of
from minidecode.generation.settings import Settings

EARLY_STOPS = {
    True: "early_stopping=True gives up the rest at once, though one of them might have won",
    False: "early_stopping=False gives up the rest, since none would win if it ended now",
    "never": "none of the rest could ever beat them, as long as totals only fall",
}
WEIGHING = (
    "Each particle draws a token as masking would. Its weight, 1 at first, is multiplied by the "
    "factor: the probability that any mask or filter left after its prefix. Masking alone goes by "
    "the count of particles, and this decoder by their share of the weight."
)
DRAWING = "Each result is drawn from the final particles, by their shares of the weight."
MEAN_WEIGHT = (
    "The mean weight is {}. It estimates the total probability of all outputs, after any mask, "
    "filter or penalty."
)
NOT_PROVED = "ran out, so the answer is the best found, and a better one may exist."


def title(settings: Settings) -> str:
    if settings["decoder"]:
        return f"The decoder {name_of(settings['decoder'])}"
    if settings["num_beams"] > 1:
        return "Diverse beam search" if settings["num_beam_groups"] > 1 else "Beam search"
    if settings["exact_search"]:
        return "Exact search"
    if settings["best_first"]:
        return "Best-first search"
    if settings["particles"]:
        return "Sequential Monte Carlo"
    if settings["sampler"] == "stochastic-beam":
        return "Stochastic beam search"
    if settings["mirostat"] is not None:
        return "Mirostat"
    if settings.speculates:
        return "Speculative decoding"
    return "Sampling" if settings.samples else "Greedy decoding"


def search_rules(settings: Settings) -> tuple[str, str]:
    """Why a likelier candidate can lose, and why an unfinished one may be dropped."""
    if settings.budget:
        order = "The search goes depth first, and comes back to any candidate that could still win."
        if settings["best_first"]:
            plus = (
                " plus the heuristic's estimate, which is not shown"
                if settings["heuristic"]
                else ""
            )
            order = (
                f"Prefixes wait in a heap, and the next is the one with the best total{plus}. A "
                "visit makes only a prefix's best few children, and it is visited again for more."
            )
        return order, f"The budget of {settings.budget:,} prefixes {NOT_PROVED}"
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


def proof(heuristic: bool) -> str:
    """Why a search that proves its answer has stopped. A `heuristic` may have been used."""
    condition = ", provided that no heuristic guessed too low" if heuristic else ""
    return f"No prefix that is left could reach a better total. That is proved{condition}."


def resampling(record: Record, size: int, resampled: bool) -> str:
    """Why this step did or did not resample its `size` particles."""
    note = f"The effective sample size is {record.notes['effective_sample_size']:.1f} of {size:,}"
    if resampled:
        ended = "" if record.live else " All of the copies have finished."
        return (
            f"{note}. It has fallen to half or less, so {size:,} copies are drawn by share, and "
            f"each gets the mean weight.{ended}"
        )
    if record.live:
        return f"{note}. That is at least half, so there is no resampling."
    return f"{note}. No particle goes on, so there is no resampling."


def cut_short(grammar: str) -> str:
    return f"An output that the length limit cut short does not count as a match of the {grammar}."


def reranking_rule(settings: Settings) -> str:
    """How the results are ranked anew, or "" if they are not."""
    rival = "output" if settings.searches else "sample"
    only = ""
    if settings.count < settings["num_beams"]:
        only = f" Only the best {settings.count} of the {settings['num_beams']} beams take part."
    if settings["best_of"]:
        return f"The winner is the {rival} with the highest score.{only}"
    if settings["mbr"]:
        return f"The winner is the {rival} that agrees most with all of the {rival}s.{only}"
    if settings["mmi"] == "bidi":
        return "The winner has the best sum of its beam score and its fit to the message."
    return ""
