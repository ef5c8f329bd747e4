"""Time minidecode against transformers, through each one's public API, on an idle machine.

    python scripts/benchmark.py                  the main table
    python scripts/benchmark.py --suite large    large inputs, and the other decoders
    python scripts/benchmark.py --suite t5       translation with t5-small
    python scripts/benchmark.py --only beam --device cuda --random-weights

Both get the same token ids and generate the same number of tokens. They take turns, so that a
drift in the machine's speed touches both, and each one's best time counts.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from functools import partial
from unittest import mock

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import minidecode
from minidecode.fast import products, threads, tree
from minidecode.generation import run
from minidecode.model import CHAT_MODEL, DEFAULT_MODEL
from minidecode.models.layers import Linear

PROMPT = "The weather today is"
T5_MODEL = "google-t5/t5-small"


@dataclass
class Work:
    name: str
    new_tokens: int
    settings: dict = field(default_factory=dict)
    prompt_length: int = 4
    prompts: int = 1
    peer: bool = True  # whether transformers can do it too


def top_p(samples=1):
    return {"top_p": 0.9, "do_sample": True, "num_return_sequences": samples}


def beam(width):
    return {"num_beams": width, "length_penalty": 0.0, "early_stopping": "never"}


SUITES = {
    "main": [
        Work("Greedy, 40 tokens", 40),
        Work("Top-p 0.9, 40 tokens", 40, top_p()),
        Work("Beam 2, 30 tokens", 30, beam(2)),
        Work("Beam 4, 30 tokens", 30, beam(4)),
        Work("Beam 8, 30 tokens", 30, beam(8)),
        Work("16 top-p samples of 25", 25, top_p(16)),
        Work("64 top-p samples of 30", 30, top_p(64)),
        Work("Beam 4 after a 512-token prompt", 30, beam(4), 512),
        Work("16 samples after a 512-token prompt", 30, top_p(16), 512),
        Work("10 prompts of 12, 20 tokens each", 20, {}, 12, 10),
        Work("40 prompts of 12, 20 tokens each", 20, {}, 12, 40),
        Work("A 450-token prompt", 1, {}, 450),
        Work("An 1,800-token prompt", 1, {}, 1800),
    ],
    "large": [
        Work("Beam 200, 10 tokens", 10, beam(200)),
        Work("1,000 top-p samples of 8", 8, top_p(1000)),
        Work("500 prompts of 12, 8 tokens each", 8, {}, 12, 500),
        Work("Greedy, 2,000 tokens", 2000),
        Work("An 8,000-token prompt", 1, {}, 8000),
        Work("Top-k 40, 8 samples of 20", 20, top_p(8) | {"top_p": 1.0, "top_k": 40}),
        Work("Min-p 0.1, 8 samples of 20", 20, top_p(8) | {"top_p": 1.0, "min_p": 0.1}),
        Work("Typical 0.9, 8 samples of 20", 20, top_p(8) | {"top_p": 1.0, "typical_p": 0.9}),
        Work("Eta 0.001, 8 samples of 20", 20, top_p(8) | {"top_p": 1.0, "eta_cutoff": 0.001}),
        Work(
            "Beam 4 with penalties, 30 tokens",
            30,
            beam(4) | {"repetition_penalty": 1.2, "no_repeat_ngram_size": 3},
        ),
        Work("Mirostat, 50 tokens", 50, {"mirostat": 4}, peer=False),
        Work("Gumbel-max, 50 tokens", 50, {"sampler": "gumbel"}, peer=False),
        Work(
            "Stochastic beam 8, 30 tokens",
            30,
            {"sampler": "stochastic-beam", "num_return_sequences": 8},
            peer=False,
        ),
        Work(
            "Diverse beam 8 in 4 groups, 30 tokens",
            30,
            {"num_beams": 8, "num_beam_groups": 4},
            peer=False,
        ),
        Work("MBR over 16 samples of 30", 30, {"mbr": 16}, peer=False),
        Work("Exact search, 100 nodes", 8, {"exact_search": 100}, peer=False),
    ],
    "t5": [
        Work("Greedy, one sentence of 30 tokens", 30, {}, 30),
        Work("Beam 4, one sentence of 30 tokens", 30, beam(4), 30),
        Work("32 top-p samples, one sentence of 30 tokens", 30, top_p(32), 30),
        Work("Greedy, 100 sentences of 30 tokens", 30, {}, 30, 100),
        Work("Beam 4, 100 sentences of 30 tokens", 30, beam(4), 30, 100),
        Work("Greedy, 60 tokens from a source of 500", 60, {}, 500),
    ],
    "gpu": [
        Work("Greedy, 50 tokens", 50),
        Work("Beam 8, 30 tokens", 30, beam(8)),
        Work("64 top-p samples of 30", 30, top_p(64)),
        Work("256 top-p samples of 30", 30, top_p(256)),
    ],
}


def timed(function):
    time.sleep(0.2)  # the other library's threads spin for a while before they rest
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def race(functions, seconds):
    """Each function's best time: they take turns for about `seconds`, and nine rounds at most."""
    rounds, start = [], time.perf_counter()
    while not rounds or (time.perf_counter() - start < seconds and len(rounds) < 9):
        rounds.append([timed(function) for function in functions])
    return np.min(rounds, axis=0).tolist()


def row(name, times, least=None):
    """`least` is the time that the arithmetic alone would take."""
    ours, *peers = times
    cells = [f"{t:.2f} s | {t / ours:.2f}" for t in peers] + [" | "] * (2 - len(peers))
    above = f"{ours / least - 1:.0%}" if least else ""
    print(f"| {name} | {ours:.2f} s | {' | '.join(cells)} | {above} |", flush=True)


def arithmetic_floor(peer, sequences, length, rows_of_logits):
    """The seconds that a pass's multiplications take, at the rate of one large square product."""
    config, square = peer.config, np.ones((2048, 2048), np.float32)
    rate = 2048**3 / race([lambda: square @ square], 1)[0]
    head = config.vocab_size * config.hidden_size
    each_token = peer.num_parameters(exclude_embeddings=True)
    each_pair = 2 * config.hidden_size * config.num_hidden_layers  # query by key, weight by value
    in_blocks = sequences * (length * each_token + length**2 / 2 * each_pair)
    return (in_blocks + rows_of_logits * head) / rate


def floor_of(work, peer):
    """Only for work that is mostly reading prompts: decoding waits on memory instead."""
    if work.prompts * work.prompt_length < 50 * work.new_tokens or peer.device.type != "cpu":
        return None
    if peer.config.is_encoder_decoder:
        return None
    length = work.prompt_length + work.new_tokens - 1
    return arithmetic_floor(peer, work.prompts, length, work.prompts * work.new_tokens)


def runners(work, model, peers):
    ids = np.random.default_rng(0).integers(100, 10_000, (work.prompts, work.prompt_length))
    settings = work.settings | {
        "max_new_tokens": work.new_tokens,
        "min_new_tokens": work.new_tokens,
    }
    prompts = list(map(tuple, ids.tolist()))
    yield lambda: model.generate(prompts, seed=0, **settings)
    for peer in peers if work.peer else ():
        yield peer_runner(peer, prompts, settings)


def peer_runner(peer, prompts, settings):
    ids = torch.tensor(prompts, device=peer.device)
    extra = {"attention_mask": torch.ones_like(ids), "pad_token_id": 0, "top_k": 0}
    return lambda: peer.generate(ids, **extra | settings).tolist()


def bare_products(model, seconds):
    """A token must read every weight once. Time just that: each layer's matrix times a vector."""
    layers = [
        getattr(part, "stacked", part) for b in model.network.layers for part in vars(b).values()
    ]
    matrices = [x.weight for x in [*layers, model.network.lm_head] if isinstance(x, Linear)]
    vectors = [np.ones(matrix.shape[1], np.float32) for matrix in matrices]
    work = SUITES["main"][0]

    def multiply():
        for _ in range(work.new_tokens):
            for matrix, vector in zip(matrices, vectors):
                matrix @ vector

    times = race([next(runners(work, model, [])), multiply], seconds)
    ours, least = (1000 * each / work.new_tokens for each in times)
    print(
        f"\nGreedy takes {ours:.1f} ms a token, which is {ours / least - 1:.0%} above the "
        f"{least:.1f} ms of its bare products ({sum(m.nbytes for m in matrices) / 1e6:.0f} MB)."
    )


def child(code):
    """Run Python code in a process of its own, and return its peak memory in MiB (Linux)."""
    peak = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    done = subprocess.run([sys.executable, "-c", code + peak], capture_output=True, check=True)
    return int(done.stdout.split()[-1]) // 1024


def whole_process(name, seconds):
    ours = f"""
from minidecode.cli.main import main
main(["generate", {PROMPT!r}, "--model", {name!r}], standalone_mode=False)"""
    theirs = f"""
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained({name!r}, local_files_only=True)
model = AutoModelForCausalLM.from_pretrained({name!r}, dtype=torch.float32, local_files_only=True)
ids = model.generate(**tokenizer({PROMPT!r}, return_tensors="pt"), max_new_tokens=50)
print(tokenizer.decode(ids[0]))"""
    peaks = {}
    times = race([lambda c=c: peaks.update({c: child(c)}) for c in (ours, theirs)], 3 * seconds)
    row(f"Whole process, 50 greedy tokens ({peaks[ours]} against {peaks[theirs]} MiB)", times)


def other_features(name, model, peers, seconds):
    """The large workloads that are not one call of `generate`."""
    text = tuple(np.random.default_rng(0).integers(100, 10_000, 4000).tolist())
    ids = torch.tensor([text], device=peers[0].device)
    scorers = [torch.no_grad()(lambda p=p: p(ids, labels=ids).loss.item()) for p in peers]
    times = race([lambda: model.score(text), *scorers], seconds)
    row("Scoring 4,000 tokens", times, arithmetic_floor(peers[0], 1, len(text), len(text)))

    choices = [f" {number} apples" for number in range(1000)]
    for how, settings in ("The likeliest", {}), ("A draw", {"do_sample": True}):
        choose = partial(model.generate, "She bought", choices=choices, **settings)
        row(f"{how} of 1,000 choices", race([choose], 0))

    def chat():
        messages = []
        for turn in range(30):
            messages.append({"role": "user", "content": f"Tell me a fact about the number {turn}."})
            reply = "".join(talker.chat(messages, max_new_tokens=20, min_new_tokens=20))
            messages.append({"role": "assistant", "content": reply})

    talker = minidecode.load(CHAT_MODEL, model.device)
    row("A 30-turn chat, 20 tokens a reply", race([chat], 0))
    peak = child(f"import minidecode\nminidecode.load({name!r}).generate(tuple(range(8000)), 1)")
    print(f"\nA process that reads an 8,000-token prompt peaks at {peak} MiB.")


def speculation(model, seconds):
    """Each against plain greedy decoding, which gives the same text."""
    passage = (
        "The lighthouse keeper climbed the stairs at dusk, trimmed the wick and wound the clock. "
        "Out past the reef a trawler turned for home, low in the water and trailing gulls. He "
        "wrote the hour in his log, put the kettle on the stove, and waited for the fog to come in."
    )
    larger = minidecode.load("HuggingFaceTB/SmolLM2-360M", model.device)
    for name, target, prompt, settings in [
        (
            "Prompt lookup, quoting",
            model,
            f"{passage}\n\nOnce more: {passage[:30]}",
            {"prompt_lookup_num_tokens": 10},
        ),
        (
            "Prompt lookup, not quoting",
            model,
            "In 1905, Einstein",
            {"prompt_lookup_num_tokens": 10},
        ),
        ("SmolLM2-360M with 135M as its draft", larger, "In 1905, Einstein", {"draft": model}),
    ]:
        fast, plain = (partial(target.generate, prompt, 50, **s) for s in (settings, {}))
        ours, greedy = race([fast, plain], seconds)
        rate = fast()[0].notes["acceptance_rate"]
        print(f"{name}: {ours:.2f} s against {greedy:.2f} s, {greedy / ours:.2f}x; {rate:.0%} kept")


def constraints(model, seconds):
    """What a grammar adds to greedy decoding, and particles to as many masked samples."""
    generate = partial(model.generate, PROMPT, 40, min_new_tokens=40, seed=0)
    words = {"regex": r"[\w ,.]+"}
    strings = {"json_schema": {"type": "array", "items": {"type": "string"}, "minItems": 40}}
    rivals = [("A regex", words, "greedy", {}), ("A schema", strings, "greedy", {})]
    for size in 8, 32, 128:
        for name, rule in ("no constraint", {}), ("a regex", words):
            samples = rule | {"do_sample": True, "num_return_sequences": size}
            rivals.append(
                (f"{size} particles, {name}", rule | {"particles": size}, "samples", samples)
            )
    print(
        f"The first grammar takes {timed(partial(model.start, PROMPT, **words)):.2f} s to prepare."
    )
    for name, settings, rival, others in rivals:
        ours, theirs = race([partial(generate, **settings), partial(generate, **others)], seconds)
        print(f"{name}: {ours:.3f} s against {theirs:.3f} s for {rival}, {ours / theirs - 1:+.1%}")


def plain_product(weight, x):
    return x @ weight.T


# For each trick: how to turn it off, and the work on which it gains most.
TRICKS = {
    "blocks": (products, "in_blocks", plain_product, Work("Beam 2", 30, beam(2))),
    "weights-first": (products, "weights_first", plain_product, Work("7 prompts", 20, {}, 4, 7)),
    "strips": (products, "AVX512", (), Work("Beam 6", 30, beam(6))),
    "threads": (threads, "ROWS_A_THREAD", 10**9, Work("An 1,800-token prompt", 1, {}, 1800)),
    "branches": (tree, "BRANCH_TOKENS", 512, Work("An 1,800-token prompt", 1, {}, 1800)),
    "views": (tree, "as_index", lambda paths: paths, Work("200 tokens after 1,500", 200, {}, 1500)),
    "batching": (run, "batches", lambda jobs, _: [[job] for job in jobs], SUITES["main"][9]),
}


def gain_of(trick, model, seconds):
    module, name, off, work = TRICKS[trick]
    [ours] = runners(work, model, [])

    def without():
        with mock.patch.object(module, name, off):
            ours()

    on, off_time = race([ours, without], seconds)
    print(f"{trick}: {work.name} takes {on:.2f} s, and {off_time:.2f} s without it.")


def save_random_weights(folder):
    """A checkpoint of SmolLM2-135M's shape, for a machine with no network."""
    config = transformers.LlamaConfig(
        vocab_size=49152, hidden_size=576, intermediate_size=1536, num_hidden_layers=30,
        num_attention_heads=9, num_key_value_heads=3, max_position_embeddings=8192,
        tie_word_embeddings=True,
    )  # fmt: skip
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(49152)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(os.path.join(folder, "tokenizer.json"))
    return folder


def main(scratch):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--suite", choices=[*SUITES, "speculation", "constraints"])
    parser.add_argument("--only", default="", help="a pattern: run the rows whose names match")
    parser.add_argument("--seconds", type=float, default=15, help="about how long to repeat a row")
    parser.add_argument("--no-bfloat16", action="store_true")
    parser.add_argument(
        "--without", choices=TRICKS, help="time minidecode with and without a trick"
    )
    parser.add_argument("--random-weights", action="store_true")
    args = parser.parse_args()
    suite = args.suite or ("gpu" if args.device == "cuda" else "main")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    def wanted(name):
        return re.search(args.only, name, re.IGNORECASE)

    def load_peer(dtype):
        kind = "AutoModelForSeq2SeqLM" if suite == "t5" else "AutoModelForCausalLM"
        return getattr(transformers, kind).from_pretrained(name, dtype=dtype).to(args.device)

    name = args.model or (T5_MODEL if suite == "t5" else DEFAULT_MODEL)
    if args.random_weights:
        name = save_random_weights(scratch)
    model = minidecode.load(name, args.device)
    if args.without:
        return gain_of(args.without, model, args.seconds)
    if suite == "speculation":
        return speculation(model, args.seconds)
    if suite == "constraints":
        return constraints(model, args.seconds)
    peers = [load_peer(torch.float32)] + ([] if args.no_bfloat16 else [load_peer(torch.bfloat16)])
    first, *_ = race(list(runners(SUITES["main"][0], model, peers)), 0)
    blas = threads.openblas()
    blas = f"OpenBLAS with the kernel {blas.architecture}" if blas else "another BLAS"
    print(f"NumPy {np.__version__}, on {blas}.")
    print(f"{name} on {args.device}. The first call, with any warm-up, took {first:.2f} s.\n")
    print("| Work | minidecode | transformers float32 | Ratio | bfloat16 | Ratio | Above floor |")
    print("|---|---|---|---|---|---|---|")
    for work in SUITES[suite]:
        if wanted(work.name) and work.prompt_length + work.new_tokens <= model.context:
            times = race(list(runners(work, model, peers)), args.seconds)
            row(work.name, times, floor_of(work, peers[0]))

    if suite == "gpu" and wanted("compiled"):
        [ours] = runners(SUITES["gpu"][0], model, [])
        static = {"max_new_tokens": 50, "min_new_tokens": 50, "cache_implementation": "static"}
        compiled = peer_runner(peers[0], [(100, 101, 102, 103)], static)
        compiled()  # on a GPU, a static cache makes transformers compile the model
        row("Greedy, against the compiled static cache", race([ours, compiled], args.seconds))
    if suite == "large" and wanted("other features"):
        other_features(name, model, peers, args.seconds)
    if suite == "main" and wanted("whole process") and not args.random_weights:
        whole_process(name, args.seconds)
    if suite == "main" and wanted("bare products") and args.device == "cpu":
        bare_products(model, args.seconds)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
