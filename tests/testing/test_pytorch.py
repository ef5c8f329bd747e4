"""`torch_distribution` gives the closed-form answer, or refuses. It never gives another."""

import contextlib
import itertools
import math
import random
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from minidecode import filters
from minidecode.testing import (
    Stopping,
    ToyModel,
    assert_samples_from,
    sequence_distribution,
    torch_distribution,
    total_variation,
)

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.slow  # PyTorch's compiler, which the first call imports, takes seconds

P, Q = [0.5, 0.3, 0.2], [0.1, 0.0, 0.9]
p, rows = torch.tensor(P), torch.tensor([P, Q])
ONE = dict(enumerate(P))
BOTH_ROWS = {(i, j): P[i] * Q[j] for i in range(3) for j in (0, 2)}
TWICE = {(i, j): P[i] * P[j] for i in range(3) for j in range(3)}
DISTINCT = {(i, j): P[i] * P[j] / (1 - P[i]) for i, j in itertools.permutations(range(3), 2)}
COIN = {True: 0.3, False: 0.7}
COINS = {(a, b): COIN[a] * COIN[b] for a in COIN for b in COIN}


def exponential(like=p):
    return torch.empty_like(like).exponential_()


def as_in_gpt_fast():
    noise = torch.empty_like(p).exponential_(1)
    return torch.argmax(p / noise, dim=-1, keepdim=True).to(dtype=torch.int)


def as_in_vllm():
    probs = rows.clone()
    noise = torch.empty_like(probs)
    noise.exponential_()
    noise[1].exponential_(generator=None)
    return probs.div_(noise).argmax(dim=-1).view(-1)


def unequal_rates():
    noise = torch.empty(2)
    noise[:1].exponential_(3)
    noise[1:].exponential_(lambd=1)
    return (torch.ones(2) / noise).argmax()


def a_row_at_a_time():
    return [(weights / noise).argmax() for weights, noise in zip(rows, exponential(rows))]


def one_number_twice():
    u = torch.rand(2, 2)
    return u[0, 1] < 0.3, u.T.reshape(2, 2)[1, 0] < 0.5


def one_buffer_filled_twice():
    buffer = torch.empty(1)
    view = buffer[0]
    return [torch.rand(1, out=buffer).numel() and view < 0.3 for _ in range(2)]


def in_inference_mode():
    with torch.inference_mode(), torch.device("cpu"):
        return as_in_vllm()


FOLLOWED = {
    "multinomial": (lambda: torch.multinomial(p * 7, 1).item(), ONE),
    "rows": (lambda: rows.multinomial(num_samples=1)[:, 0], BOTH_ROWS),
    "with replacement": (lambda: p.multinomial(2, replacement=True), TWICE),
    "without replacement": (lambda: p.multinomial(2), DISTINCT),
    "Categorical": (lambda: torch.distributions.Categorical(rows).sample(), BOTH_ROWS),
    "gradients": (lambda: (p.clone().requires_grad_() / exponential()).argmax(), ONE),
    "<": (lambda: torch.rand(()) < 0.3, COIN),
    "<=": (lambda: torch.rand(2).le(0.3), COINS),
    ">": (lambda: torch.full((2,), 0.3) > torch.rand_like(p[:2]), COINS),
    ">=": (lambda: torch.ge(torch.rand((), dtype=torch.float64), 0.7), COIN),
    "an if": (lambda: "a" if torch.rand(1).to("cpu") < 0.3 else "b", {"a": 0.3, "b": 0.7}),
    "certain": (
        lambda: torch.rand(5) < torch.tensor([0, 1, 2, -math.inf, math.nan]),
        {(False, True, True, False, False): 1},
    ),
    "inverse CDF": (lambda: (p.cumsum(0) < torch.rand(1)).sum(), ONE),
    "a shared number": (lambda: torch.rand(1).expand(2) < 0.3, {(1, 1): 0.3, (0, 0): 0.7}),
    "one number twice": (one_number_twice, {(1, 1): 0.3, (0, 1): 0.2, (0, 0): 0.5}),
    "one buffer twice": (one_buffer_filled_twice, COINS),
    "a generator function": (lambda: (u < 0.3 for u in torch.rand(2)), COINS),
    "gpt-fast": (as_in_gpt_fast, {(i,): P[i] for i in range(3)}),
    "vLLM": (as_in_vllm, BOTH_ROWS),
    "inference mode": (in_inference_mode, BOTH_ROWS),
    "a row at a time": (a_row_at_a_time, BOTH_ROWS),
    "columns": (lambda: (rows.T / exponential(rows.T)).argmax(0), BOTH_ROWS),
    "all rows at once": (lambda: (rows / exponential(rows)).argmax(), np.r_[P, Q] / 2),
    "a slice": (lambda: (p / exponential())[1:].argmax(), [0.6, 0.4]),
    "rates": (unequal_rates, [0.75, 0.25]),
    "torch.compile": (lambda: torch.compile(as_in_vllm, fullgraph=True)(), BOTH_ROWS),
    "vmap": (lambda: (torch.rand(()) < 0.3) & torch.vmap(torch.all)(p).all(), COIN),
    "no dropout": (lambda: F.dropout(p, training=False).multinomial(1)[0], ONE),
    "a fixed NumPy seed": (lambda: np.random.default_rng(0).integers(1), {0: 1}),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_the_distribution_is_the_closed_form(name):
    run, expected = FOLLOWED[name]
    assert total_variation(torch_distribution(run), expected) < 1e-6


@pytest.mark.parametrize("run", [as_in_vllm, unequal_rates, one_number_twice, a_row_at_a_time])
def test_pytorch_itself_draws_from_that_distribution(run):
    assert_samples_from(lambda _, n: [run() for _ in range(n)], torch_distribution(run), draws=5000)


def same_noise_twice():
    noise = exponential()
    return (p / noise).argmax(), (p.flip(0) / noise).argmax()


def partly_noise():
    noise = torch.ones(3)
    noise[:2].exponential_()
    return (p / noise).argmax()


def reseeded():
    torch.manual_seed(0)
    return p.multinomial(1)


def rewound():
    with torch.random.fork_rng(devices=[]):
        first = p.multinomial(1)
    return first, p.multinomial(1)


def swallowed():
    with contextlib.suppress(Exception):
        return torch.randint(2, ())
    return 0


def in_a_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def below_a_millionth(u: torch.Tensor):
    return u < 1e-6


NUMPY, PYTHON, TORCH = np.random.default_rng(0), random.Random(0), torch.Generator()


def read_through_numpy():
    noise = torch.empty(2)
    alias = noise.numpy()
    noise.exponential_()
    return (np.array([0.999, 0.001]) / alias).argmax()


REFUSED = [
    ("`randn`", lambda: torch.randn(()) < 0),
    ("`randint`", lambda: torch.randint(2, ())),
    ("`randperm`", lambda: torch.randperm(3)),
    ("`bernoulli`", lambda: torch.bernoulli(p)),
    ("`bernoulli`", lambda: torch.distributions.Bernoulli(p).sample()),
    ("`poisson`", lambda: torch.poisson(p)),
    ("`normal_`", lambda: torch.empty(1).normal_() < 0),
    ("`uniform_`", lambda: torch.empty(1).uniform_() < 0.5),
    ("`dropout`", lambda: torch.nn.Dropout()(p).argmax()),
    ("`gumbel_softmax`", lambda: F.gumbel_softmax(p).argmax()),
    ("`randint`", swallowed),
    ("`generator=`", lambda: p.multinomial(1, generator=TORCH)),
    ("`generator=`", lambda: torch.randn(1, generator=torch.Generator()) < 0),
    ("`manual_seed`", reseeded),
    ("`set_rng_state`", rewound),
    ("another thread", lambda: in_a_thread(torch.randint, 2, ())),
    ("device", lambda: torch.rand(1, device="meta").shape),
    # Chance from outside PyTorch, also if it all but never changes the outcome.
    ("`random`", lambda: random.random() < 1e-9),
    ("`random`", lambda: random.Random().random() < 1e-9),
    ("`random`", lambda: in_a_thread(PYTHON.random) < 1e-9),
    ("`numpy.random", lambda: np.random.rand() < 1e-9),
    ("`numpy.random", lambda: NUMPY.random() < 1e-9),
    ("`numpy.random", lambda: NUMPY.spawn(1)[0].random() < 1e-9),
    ("`os.urandom`", lambda: np.random.default_rng().random() < 1e-9),
    ("`os.urandom`", lambda: secrets.randbelow(10**9) == 0),
    # Other uses of noise.
    ("`item`", lambda: torch.rand(1).item() < 0.5),
    ("`tolist`", lambda: torch.rand(1)),
    ("`numpy`", lambda: torch.rand(1).numpy() < 0.5),
    ("`__array__`", lambda: np.asarray(torch.rand(1)) < 0.5),
    ("`__float__`", lambda: float(torch.rand(())) < 0.5),
    ("`__repr__`", lambda: str(torch.rand(1))),
    ("`mul`", lambda: torch.rand(1) * 2 < 0.5),
    ("`mul_`", lambda: torch.rand(2)[:1].mul_(2) < 0.5),
    ("`lt_`", lambda: torch.rand(1).lt_(0.5)),
    ("`log`", lambda: (p.log() - exponential().log()).argmax()),
    ("`stack`", lambda: torch.stack([torch.rand(())]) < 0.5),
    ("`copy_`", lambda: torch.empty(1).copy_(torch.rand(1)) < 0.5),
    ("`__setitem__`", lambda: torch.empty(1).__setitem__(0, torch.rand(()))),
    ("`__getitem__`", lambda: torch.rand(2)[[0, 0]] < 0.5),
    ("`to`", lambda: torch.rand(1).to(torch.float64) < 0.5),
    ("`view`", lambda: torch.rand(1).view(torch.int32) < 5),
    ("`max`", lambda: (p / exponential()).max(0).indices),
    ("`searchsorted`", lambda: torch.searchsorted(p.cumsum(0), torch.rand(1))),
    ("`alias", lambda: torch.Tensor(torch.rand(1)) < 1e-6),
    ("`lt", lambda: torch.vmap(below_a_millionth)(torch.rand(2))),
    ("`exponential_`.*plain", lambda: torch.empty(1).exponential_(torch.rand(())).shape),
    ("`lt`.*'out'", lambda: torch.lt(torch.rand(1), 0.5, out=torch.empty(1))),
    ("`div`.*'rounding_mode'", lambda: p.div(exponential(), rounding_mode="floor").argmax()),
    ("`argmax`.*'axis'", lambda: (rows / exponential(rows)).argmax(axis=1)),
    ("`lt`.*plain numbers", lambda: torch.rand(1) < torch.rand(1)),
    ("`div`.*plain numbers", lambda: (exponential() / p).argmin()),
    ("`multinomial`.*plain numbers", lambda: torch.rand(2).multinomial(1)),
    ("`lt`.*only", lambda: exponential() < 1),
    ("`div`.*only", lambda: (p / torch.rand(3)).argmax()),
    ("`argmax`.*only", lambda: torch.rand(3).argmax()),
    ("`div`.*only", partly_noise),
    ("`argmax`.*twice", same_noise_twice),
    ("`argmax`.*twice", lambda: (rows / exponential()).argmax(-1)),
    ("`argmax`.*negative", lambda: (p.log() / exponential()).argmax()),
    ("`multinomial`.*already drawn", lambda: rows.multinomial(3)),
    ("`rand`.*16 bits", lambda: torch.rand(1, dtype=torch.bfloat16) < 0.3),
    ("`multinomial`.*16 bits", lambda: p.half().multinomial(1)),
    ("`div_`.*16 bits", lambda: p.bfloat16().div_(exponential()).argmax()),
    ("under `vmap`", lambda: torch.vmap(lambda _: p.multinomial(1), randomness="different")(p)),
    ("shared with NumPy", lambda: torch.from_numpy(np.ones(2)).exponential_().shape),
    ("shared with NumPy", read_through_numpy),
    # What cannot be named still fails to repeat.
    ("somewhere else", partial(next, itertools.count())),
    ("somewhere else", lambda: np.random.default_rng(time.time_ns()).random() < 0.5),
    ("somewhere else", lambda: in_a_thread(float, torch.rand(())) < 0.5),
    ("somewhere else", lambda probs=rows.clone(): probs.div_(exponential(probs)).argmax(-1)),  # noqa: B008
]


@pytest.mark.parametrize(("name", "run"), REFUSED, ids=[name for name, _ in REFUSED])
def test_any_other_chance_is_refused(name, run):
    torch.manual_seed(0)  # the state that `reseeded` sets, so that its first run changes nothing
    with pytest.raises(ValueError, match=name):
        torch_distribution(run)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_does_not_hide_a_use_of_noise():
    compiled = torch.jit.script(below_a_millionth)
    with pytest.raises(ValueError, match=r"`lt\.Scalar`"):
        torch_distribution(lambda: compiled(torch.rand(1)))


def retry():
    while torch.rand(()) < 0.5:
        pass


@pytest.mark.parametrize(
    ("draw", "most_runs"),
    [
        (lambda: torch.ones(50_000).multinomial(1), 1),
        (lambda: torch.rand(50_000) < 0.5, 1),
        (lambda: p.multinomial(50, replacement=True), 250),
        (retry, 101),
    ],
)
def test_too_many_branches_are_refused_after_few_runs(draw, most_runs):
    runs = []
    with pytest.raises(ValueError, match="branches"):
        torch_distribution(lambda: runs.append(1) or draw())
    assert len(runs) <= most_runs


def test_a_decoder_may_mix_numpy_and_pytorch():
    toy = ToyModel(3)

    def decode():
        tokens = ()
        while len(tokens) < 3 and 0 not in tokens:
            tokens += (torch.tensor(toy([tokens])).softmax(-1).multinomial(1).item(),)
        return tokens

    truth = sequence_distribution(toy, (), Stopping(3, toy.eos))
    assert total_variation(torch_distribution(decode), truth) < 1e-12


@pytest.mark.parametrize(
    ("assisted", "options", "exact"),
    [(False, {}, True), (True, {}, True), (True, {"assistant_ensemble_weight": 0.9}, False)],
)
def test_transformers_generation_is_exact_unless_it_is_lossy_by_design(assisted, options, exact):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=4, initializer_range=0.3, eos_token_id=0, **sizes)
    torch.manual_seed(0)
    model, draft = (transformers.LlamaForCausalLM(config).eval() for _ in range(2))
    options = options | {"do_sample": True, "temperature": 1.5, "top_p": 0.9, "max_new_tokens": 3}
    options["assistant_model"] = draft if assisted else None

    def step(prefixes):
        return model(torch.tensor(prefixes)).logits[:, -1]

    chain = [partial(filters.temperature, t=1.5), partial(filters.top_p, p=0.9)]
    truth = sequence_distribution(step, (1,), Stopping(3, [0]), chain)
    found = torch_distribution(lambda: model.generate(torch.tensor([[1]]), **options)[0, 1:])
    distance = total_variation(found, truth)
    assert distance < 1e-6 if exact else distance > 0.01
