"""The audit passes a right engine, and names what a wrong one does."""

import math
import re
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
from checkpoints import byte_tokenizer, edit_json, write_llama
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers
from tokenizers.processors import TemplateProcessing

import minidecode
from minidecode import filters
from minidecode.loading.codec import Codec
from minidecode.step import softmax
from minidecode.testing import (
    AuditFailed,
    ToyModel,
    assert_outputs_from,
    audit_outputs,
    strategies,
    tiny_model,
)
from minidecode.testing.audit import cells
from minidecode.testing.audit.evidence import ceiling, log_ratio
from minidecode.testing.audit.learners import Bands, Repeats
from minidecode.testing.audit.outputs import read
from minidecode.testing.audit.rivals import Positions, Sampler, listed_rivals

TOY = ToyModel(vocab_size=300, spread=2.5)


def engine(tokens=200, *, step=TOY, change=None, seeds=None, prompt=None, **chosen):
    """Outputs of 20 tokens each. `change(logits, prefix)` comes before the chosen filters."""
    outputs = []
    for line in range(tokens // 20):
        rng = np.random.default_rng(seeds[line] if seeds else line)
        prefix = start = prompt or (line % 300, line // 300)
        for _ in range(20):
            logits = step([prefix])[0]
            logits = change(logits, prefix) if change else logits
            for apply in strategies.filters_of({"do_sample": True} | chosen):
                logits = apply(logits)
            prefix += (int(rng.choice(len(logits), p=softmax(logits))),)
        outputs.append((start, prefix[len(start) :]))
    return outputs


def failure(outputs, step=TOY, **claim):
    with pytest.raises(AuditFailed) as caught:
        assert_outputs_from(step, outputs, **claim)
    return caught.value.report


# The proof's premises


@settings(max_examples=60)
@given(strategies.logits(huge=False), strategies.filter_settings(), st.sampled_from([1e-6, 0.05]))
def test_an_exact_engine_is_under_the_ceiling(logits, chosen, rounding):
    filtered = logits
    for apply in strategies.filters_of(chosen):
        filtered = apply(filtered)
    claimed = softmax(filtered)
    assert (ceiling(claimed, logits, rounding) >= claimed).all()


def test_the_allowance_is_what_the_manual_says():
    logits = np.array([3.0, 1.0, 0.95, -1.0, -np.inf])
    claimed = softmax(filters.top_k(logits, 2))
    near_the_cut = claimed[1] * np.array([0, 0, math.exp(-1), math.exp(-40), 0])
    allowed = 1.0005 * claimed + 0.0005 * softmax(logits) + near_the_cut
    assert ceiling(claimed, logits, 0.05) == pytest.approx(allowed)
    wider = ceiling(claimed, logits - 131, 0.05)
    assert wider[2] == pytest.approx(claimed[1] * math.exp(-1 / 4), rel=0.01)


def summaries(logits, claimed, history=(3, 5, 200)):
    """The position's ceilings, and its summary for each token that might be drawn."""
    ceilings = ceiling(claimed, logits, 0.05)
    return ceilings, [cells.summarise(logits, history, claimed, ceilings, t) for t in range(300)]


@pytest.mark.parametrize("extras", [False, True])
def test_no_listed_rival_can_expect_to_gain_from_an_engine_under_the_ceiling(extras):
    logits = ToyModel(300, spread=2.5, forbidden=0.1)([()])[0].astype(np.float32)
    claim = Sampler(temperature=0.8, top_p=0.9, extras=extras)
    claimed = softmax(filters.top_p(filters.logit_bias(logits, {7: 9.0 * extras}) / 0.8, 0.9))
    ceilings, each = summaries(logits, claimed)
    positions = Positions(cells.stacked(each), claim)
    for rival in listed_rivals(claim):
        ratios = (np.exp(positions.log_ratios(rival)[0]) - 0.01) / 0.99  # q / ceiling
        assert ceilings @ ratios == pytest.approx(1, abs=1e-4), rival


def test_no_learner_can_expect_to_gain_whatever_it_has_learnt():
    logits, prefix = TOY([()])[0].astype(np.float32), (3, 5, 3, 5, 3)
    ceilings = ceiling(softmax(filters.top_k(logits, 20)), logits, 0.05)
    for learner in (Bands(300, 2), Bands(300, 300), Repeats()):
        for token in (5, 5, 250, 17, int(logits.argmax())):
            learner.ratio(prefix, token, ceilings)
        ratios = np.array([deepcopy(learner).ratio(prefix, t, ceilings) for t in range(300)])
        # The engine that gains most gives its whole ceiling to each token, best ratios first.
        order = np.argsort(-ratios)
        worst = np.diff(np.minimum(ceilings[order].cumsum(dtype=float), 1), prepend=0)
        assert worst @ np.exp(log_ratio(ratios[order], 1.0)) <= 1 + 1e-5, learner.finding()


@pytest.mark.parametrize("sampler", listed_rivals(Sampler(temperature=0.8, top_p=0.9))[::3])
def test_a_rival_on_cells_is_close_to_the_real_filters(sampler):
    logits = TOY([()])[0].astype(np.float32)
    real = filters.repetition_penalty(logits, (3, 5, 200), sampler.repetition_penalty)
    for name in sampler.active:
        real = getattr(filters, name)(real, getattr(sampler, name))
    _, [summary, *_] = summaries(logits, softmax(real))
    probs, here = Positions(summary, sampler).probabilities(sampler)
    assert abs(probs - here.claimed).sum() < 0.01


def test_false_alarms_at_a_loose_alpha_are_rarer_than_alpha():
    toy, claim = ToyModel(8, spread=1.5), {"temperature": 0.8, "top_k": 4}
    peaks = []
    for run in range(30):
        outputs = engine(40, step=toy, seeds=[(run, 0), (run, 1)], **claim)
        peaks.append(audit_outputs(toy, outputs, rounding=1e-6, **claim).log_evidence.max())
    assert 0 < np.mean(np.array(peaks) >= -math.log(0.7)) <= 0.7
    assert np.mean(np.array(peaks) >= -math.log(0.2)) <= 0.2


# Verdicts


@pytest.mark.parametrize(
    "claim",
    [{}, {"temperature": 0}, {"temperature": 0.7, "top_k": 20, "top_p": 0.9}, {"typical_p": 0.8}],
)
def test_a_right_engine_passes(claim):
    report = assert_outputs_from(TOY, engine(**claim), **claim)
    assert (report.tokens, report.best_fit, report.order) == (200, claim, None)


@pytest.mark.parametrize(
    ("claim", "real", "words"),
    [
        ({}, {"top_k": 10}, "top-k 10 fits"),
        ({}, {"min_p": 0.05}, "min-p 0.05 fits"),
        ({"top_p": 0.8}, {}, "plain sampling fits"),
        ({"temperature": 0.7, "top_p": 0.9}, {"temperature": 0}, "greedy decoding fits"),
        ({"do_sample": False}, {"temperature": 0.5}, "temperature 0.5 fits"),
    ],
)
def test_a_failure_names_the_real_settings(claim, real, words):
    report = failure(engine(300, **real), **claim)
    assert (report.best_fit, report.order) == (real, None)
    assert words in str(report)
    assert f"certain after {report.tokens} tokens" in str(report)
    reached = report.log_evidence >= math.log(1e9)
    assert reached.argmax() + 1 == report.tokens


def test_two_faults_are_found_together():
    report = failure(engine(300, temperature=2.0, top_k=15))
    assert report.best_fit == {"temperature": pytest.approx(2, rel=0.2), "top_k": 15}


def test_a_cut_in_low_precision_is_not_taken_for_a_wider_one():
    def keeps_ties(logits, prefix):  # as transformers' top-k does
        rounded = (8 * logits).round() / 8
        return np.where(rounded >= np.sort(rounded)[-4], rounded, -np.inf)

    assert failure(engine(300, change=keeps_ties)).best_fit == {"top_k": 4}


def test_the_order_of_the_filters_is_found_and_can_be_claimed():
    claim = {"temperature": 1.5, "top_p": 0.8}
    outputs = engine(change=lambda logits, _: filters.top_p(logits, 0.8), temperature=1.5)
    report = failure(outputs, **claim)
    assert (report.best_fit, report.order) == (claim, ("top_p", "temperature"))
    assert "the temperature comes last" in str(report)
    assert_outputs_from(TOY, outputs, order=report.order, **claim)


@pytest.mark.parametrize("first_seed", [0, 100])
def test_llama_cpps_defaults_in_our_order_are_not_taken_for_another_temperature(first_seed):
    def cuts(logits, prefix):
        return filters.min_p(filters.top_p(filters.top_k(logits, 40), 0.95), 0.05)

    claim = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05}
    seeds = range(first_seed, first_seed + 10)
    report = failure(engine(200, change=cuts, seeds=seeds, temperature=0.8), **claim)
    assert (report.best_fit, report.order) == (claim, ("top_k", "top_p", "min_p", "temperature"))
    assert report.finding.endswith("(the temperature comes last) fits far better")
    assert "rounding" not in report.finding


def test_a_quantised_model_is_explained_by_rounding_and_a_real_fault_is_not():
    noise = ToyModel(300, seed=1, spread=0.3)
    outputs = engine(300, change=lambda z, prefix: z + noise([prefix])[0], temperature=0)
    finding = failure(outputs, temperature=0).finding
    assert finding.startswith("coarser rounding, as in a quantised model, explains it")
    assert "--rounding 0.3" in finding
    assert_outputs_from(TOY, outputs, temperature=0, rounding=0.3)
    assert "rounding" not in failure(engine(), temperature=0).finding
    assert "rounding" not in failure(engine(300, top_k=20)).finding


def test_a_repetition_penalty_is_found_with_a_cut():
    toy = ToyModel(40, spread=3)
    change = partial(filters.repetition_penalty, penalty=1.5)
    report = failure(engine(step=toy, change=change, top_k=5), toy)
    assert report.best_fit == {"repetition_penalty": 1.5, "top_k": 5}


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"change": lambda z, _: filters.ban(z, range(150, 300))}, r"ids .* came 0 times"),
        ({"change": lambda z, _: filters.logit_bias(z, {42: 8})}, "id 42 came"),
        ({"prompt": (1,), "seeds": [0, 1] * 5}, "a seed were reused"),
    ],
)
def test_a_fault_that_is_on_no_list_fails_without_a_false_explanation(fault, words):
    report = failure(engine(**fault))
    assert report.best_fit is None
    assert re.search(words, report.finding)


def test_a_repeated_prompt_with_other_seeds_passes():
    assert_outputs_from(TOY, engine(prompt=(1,), temperature=0.3), temperature=0.3)


def test_a_prompt_that_the_engine_did_not_see_is_not_blamed_on_the_seed():
    outputs = engine(prompt=(1,), temperature=0.3, top_k=3)
    report = failure([((2,), tokens[:3]) for _, tokens in outputs], top_k=3)
    assert "seed" not in report.finding


def test_another_model_fails_and_a_suspect_is_named_sooner():
    other = ToyModel(300, seed=1, spread=2.5)

    def similar(prefixes):
        return (TOY(prefixes) + 0.5 * other(prefixes)) / math.sqrt(1.25)

    unnamed = failure(engine(step=other))
    assert unnamed.tokens < 20
    named = failure(engine(100, step=similar), suspect=similar)
    assert (named.best_fit, named.finding) == (None, "the suspect model fits far better")
    assert_outputs_from(TOY, engine(100), suspect=similar)


def test_one_token_that_the_model_forbids_fails_at_once():
    toy = ToyModel(300, forbidden=0.5)
    token = int(toy([(1,)])[0].argmin())
    report = failure([((1,), [token])], toy)
    assert report.tokens == 1
    assert report.finding.startswith(f"id {token} came 1 times")


@pytest.mark.parametrize("claim", [{"temperature": 0}, {"temperature": 0.05}, {"top_k": 2}])
def test_large_logits_rounded_to_bfloat16_pass_only_by_the_allowance(claim):
    def step(prefixes):
        return TOY(prefixes) / 2 - 100  # where bfloat16 has steps of 0.5

    outputs = engine(200, step=step, change=lambda z, _: (2 * z).round() / 2, **claim)
    assert_outputs_from(step, outputs, **claim)
    failure(outputs, step, rounding=1e-3, **claim)


def test_a_pass_names_faults_that_do_get_caught():
    report = assert_outputs_from(TOY, engine(300))
    lower, higher = map(float, re.findall(r"temperature ([\d.]+) or", str(report)))
    k = int(re.search(r"top-k (\d+) or less", str(report))[1])
    assert 0.5 < lower < 1 < higher < 2
    faults = [{"temperature": lower}, {"temperature": higher}, {"top_k": k}]
    # It says "probably", so one may escape.
    assert sum(audit_outputs(TOY, engine(300, **wrong)).passed for wrong in faults) <= 1
    assert "too few" in str(assert_outputs_from(TOY, [((0,), [int(TOY([(0,)]).argmax())])]))


def test_a_users_filter_and_adjustment_may_be_in_the_claim():
    def only_even(logits):
        return np.where(np.arange(300) % 2, -np.inf, logits)

    def avoid_the_last(scores, prompt, output):
        return filters.ban(scores, (prompt + output)[-1:])

    claim = {"filters": [only_even], "adjust": [avoid_the_last]}
    right = partial(engine, change=lambda z, prefix: avoid_the_last(only_even(z), prefix, ()))
    assert_outputs_from(TOY, right(), **claim)
    report = failure(right(top_k=5), filters=[only_even], adjust=[avoid_the_last])
    assert report.best_fit["filters"] == (only_even,)
    assert "plain sampling without `adjust`, `filters`" in str(failure(engine(100), **claim))


@pytest.mark.parametrize(
    "claim",
    [
        {"repetition_penalty": 1.5, "frequency_penalty": 1.0, "top_p": 0.8},
        {"logit_bias": {"w3": 3}, "no_repeat_ngram_size": 2, "min_new_tokens": 9, "top_k": 3},
    ],
)
def test_generate_passes_its_own_settings(claim):
    model = tiny_model(30)
    results = model.generate("w1 w2", 20, num_return_sequences=25, seed=0, **claim)
    outputs = [{"prompt": "w1 w2", "tokens": result.tokens} for result in results]
    assert_outputs_from(model, outputs, rounding=1e-3, **claim)
    failure(outputs, model)


def test_an_encoder_decoder_can_be_audited_unless_it_draws_a_latent():
    model, line = minidecode.load("shakespeare"), "Where is my father?"
    claim = {"temperature": 1.5, "repetition_penalty": 2.0, "top_k": 5}
    results = model.generate(line, num_return_sequences=20, seed=0, **claim)
    assert_outputs_from(model, [(line, result.tokens) for result in results], **claim)
    with pytest.raises(ValueError, match="hidden latent"):
        audit_outputs(minidecode.load("dialogue-latent"), [(line, [5])])


def test_padding_after_the_end_is_not_judged():
    assert assert_outputs_from(tiny_model(), [("w1", [2, 0] + [0] * 500)]).tokens == 2


def test_the_step_is_never_asked_for_more_than_a_batch():
    sizes, done = [], []

    def step(prefixes):
        sizes.append(len(prefixes))
        return TOY(prefixes).tolist()

    audit_outputs(step, engine(300), progress=lambda *counts: done.append(counts))
    assert sizes == [256, 44]
    assert done == [(256, 300), (300, 300)]
    audit_outputs(step, [((line,) * 600, [1]) for line in range(5)])
    assert sizes[2:] == [2, 2, 1]  # fewer, when the prompts are long


@pytest.mark.parametrize(
    ("outputs", "claim", "cause"),
    [
        ([], {}, "no tokens"),
        ([("text", [1])], {}, "output 1: a step cannot encode text"),
        ([((1,), [1]), ((1,), "text")], {}, "output 2: found 'text'.*return_tokens"),
        ([((1,), [300])], {}, "output 1: token ids must be from 0 to 299"),
        ([((1,), [1])], {"num_beams": 2}, "num_beams cannot be part of a claim"),
        ([((1,), [1])], {"temprature": 2}, "try temperature"),
        ([((1,), [1])], {"do_sample": False, "top_k": 2}, "needs sampling"),
        ([((1,), [1])], {"alpha": 1}, "alpha"),
        ([((1,), [1])], {"rounding": 0}, "rounding"),
        ([((1,), [1])], {"order": ["top-p"]}, "order must name filters"),
        ([((1,), [1])], {"min_new_tokens": 2}, "need a model"),
        ([((1,), [1])], {"suspect": ToyModel(5)}, "same vocabulary"),
        ([((1,), [1])], {"filters": [lambda z, rng: z]}, "is random"),
        ([((1,), [1])], {"filters": [lambda z: z + np.random.random(300)]}, "is random"),
    ],
)
def test_nonsense_is_an_error_and_never_a_verdict(outputs, claim, cause):
    with pytest.raises(ValueError, match=cause):
        audit_outputs(TOY, outputs, **claim)


# Requests merged with their replies

TEMPLATE = (
    "{{ bos_token }}{{ mood }}{% for tool in tools or [] %}{{ tool.name }}{% endfor %}"
    "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
HELLO = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A model of single bytes, with a chat template, whose tokenizer adds a BOS as Llama's does."""
    folder, tokenizer = write_llama(tmp_path_factory.mktemp("served")), byte_tokenizer()
    tokenizer.post_processor = TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.save(str(folder / "tokenizer.json"))
    edit_json(folder / "tokenizer_config.json", chat_template=TEMPLATE, bos_token="<s>")
    return minidecode.load(folder)


def llama_cpp(model, tokens, **fields):
    """A reply with ids in `logprobs`, which leave out the tokens that end in mid-character."""
    entries, text = [], ""
    for count, token in enumerate(tokens, 1):
        if not (whole := model.decode(tokens[:count])).endswith("\ufffd"):
            new, text = whole[len(text) :], whole
            entries.append({"id": token, "token": new, "bytes": list(new.encode())})
    choice = {"index": 0, "logprobs": {"content": entries}, "finish_reason": "length"}
    return {
        "choices": [choice],
        "usage": {"completion_tokens": len(tokens)},
        "timings": {},
    } | fields


def vllm(*outputs, **fields):
    return {"choices": [{"index": i, "token_ids": ids} for i, ids in enumerate(outputs)]} | fields


def found(model, *records):
    return [(each.start.prefix, each.tokens) for each in read(records, model.codec)[0]]


@pytest.mark.parametrize(
    "choice",
    [
        {"token_ids": [7, 1], "logprobs": None},
        {"token_ids": None, "logprobs": {"tokens": ["token_id:7", "token_id:1"]}},
        {"logprobs": {"content": [{"token": "token_id:7"}, {"token": "token_id:1"}]}},
        {"logprobs": {"content": [{"id": 7, "bytes": [38]}, {"id": 1, "bytes": []}]}},
    ],
)
def test_ids_are_found_wherever_a_server_puts_them(served, choice):
    assert found(served, {"prompt": [5], "choices": [choice]}) == [((5,), (7, 1))]


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"prompt": "ab", "usage": {"prompt_tokens": 3}}, "ab"),
        ({"prompt": "ab ", "echo": True}, "ab "),
        ({"prompt": "<s>ab", "usage": {"prompt_tokens": 4}}, "<s>ab"),
        ({"messages": HELLO, "prompt_token_ids": None}, "user:Hi;assistant:"),
        ({"messages": HELLO, "chat_template_kwargs": {"mood": "!"}}, "!user:Hi;assistant:"),
        ({"messages": HELLO, "tools": [{"name": "add"}]}, "adduser:Hi;assistant:"),
        ({"messages": [{"role": "u", "content": [{"text": "a"}] * 2}]}, "u:a\na;assistant:"),
        ({"messages": HELLO, "continue_final_message": True}, "user:Hi"),
        ({"messages": [{"role": "assistant", "content": "a"}]}, "assistant:a;assistant:"),
        ({"messages": [{"role": "assistant", "content": "a"}], "timings": {}}, "assistant:a"),
    ],
)
def test_the_prompt_is_the_one_that_the_server_saw(served, fields, text):
    assert found(served, vllm([7], **fields)) == [(served.encode(text), (7,))]


def test_the_servers_own_ids_for_a_prompt_come_first(served):
    chat = vllm([7], messages=HELLO, prompt_token_ids=[5, 6])
    completion = {"prompt": "a", "choices": [{"token_ids": [8], "prompt_token_ids": [9]}]}
    assert found(served, chat, completion) == [((5, 6), (7,)), ((9,), (8,))]


def test_each_choice_follows_its_own_prompt(served):
    record = vllm([7], [8], [9], [10], prompt=[[5], [6]], n=2)
    assert found(served, record) == [((5,), (7,)), ((5,), (8,)), ((6,), (9,)), ((6,), (10,))]


def test_a_bos_that_is_spelt_out_is_not_doubled_unless_generate_did_so(served):
    prompts = ["a", "b", "c", "d", "e", "f"]
    results = served.generate(prompts, 5)
    replies = [{"prompt": f"<s>{x}", "tokens": y.tokens} for x, y in zip(prompts, results)]
    assert_outputs_from(served, replies, temperature=0)
    assert_outputs_from(served, [x | {"tokens_evaluated": 2} for x in replies], temperature=0)
    assert found(served, replies[0] | {"healed": ""})[0][0] == (0, *served.encode("a"))
    failure([x | {"healed": ""} for x in replies], served, temperature=0)


def test_a_bos_that_is_spelt_out_adds_no_space_under_sentencepiece():
    tokenizer = Tokenizer(models.BPE({"<s>": 0, "_": 1, "a": 2, "\n": 3, "_a": 4}, [("_", "a")]))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("_"), normalizers.Replace(" ", "_")]
    )
    tokenizer.decoder = decoders.Metaspace("_")
    tokenizer.post_processor = TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.add_special_tokens(["<s>"])
    codec = Codec("llama", tokenizer, vocab_size=5, context=9, bos=(0,))
    [output], _ = read([{"prompt": "<s> a", "tokens": [2], "tokens_evaluated": 2}], codec)
    assert output.start.prefix == codec.encode("a") == (0, 4)


def test_an_output_ends_where_llama_cpp_left_a_token_out(served):
    for tokens in (served.encode("ab\xe9cd")[1:], served.encode("ab\xe9")[1:-1]):
        [output], _ = read([llama_cpp(served, tokens, prompt="x")], served.codec)
        assert (output.tokens, output.ends_unseen) == (tokens[:2], True)
    [whole], _ = read([llama_cpp(served, served.encode("ab")[1:], prompt="x")], served.codec)
    assert not whole.ends_unseen


def test_tokens_that_llama_cpp_leaves_out_raise_no_false_alarm(served):
    letter, *accented = served.encode("a\xe9")[1:]

    def toss(scores, prompt, output):
        """A coin decides between "a" and a character of two tokens."""
        allowed = accented[1:] if output[-1:] == (accented[0],) else [letter, accented[0]]
        return np.where(np.isin(np.arange(len(scores)), allowed), 0.0, -np.inf)

    prompts = [f"{number}" for number in range(100)]
    results = served.generate(prompts, 6, adjust=[toss], do_sample=True, seed=0)
    replies = [llama_cpp(served, y.tokens, prompt=x) for x, y in zip(prompts, results)]
    assert_outputs_from(served, replies, adjust=[toss])
    failure(found(served, *replies), served, adjust=[toss])  # the same ids, taken as whole


def test_the_requests_are_the_claim_unless_it_is_given():
    outputs = engine(temperature=0.7, top_p=0.8)
    asked = {"temperature": 0.7, "top_p": 0.8, "top_k": -1, "response_format": {"type": "text"}}
    replies = [vllm(tokens, prompt=prompt, **asked) for prompt, tokens in outputs]
    assert assert_outputs_from(TOY, replies).claim == "temperature 0.7 with top-p 0.8"
    assert failure(replies, top_p=0.3).claim == "temperature 0.7 with top-p 0.3"
    ignored = [vllm(tokens, prompt=prompt, top_k=2) for prompt, tokens in engine(100)]
    assert failure(ignored).finding == "plain sampling fits far better"


@pytest.mark.parametrize(
    ("fields", "order"),
    [({}, ("temperature", "min_p", "top_p")), ({"timings": {}}, ("top_p", "min_p", "temperature"))],
)
def test_each_server_is_held_to_its_own_order(fields, order):
    asked = {"temperature": 2, "top_p": 0.7, "min_p": 0.1}

    def sample(logits, prefix):
        for name in order:
            logits = getattr(filters, name)(logits, asked[name])
        return logits

    replies = [vllm(y, prompt=x, **asked, **fields) for x, y in engine(change=sample)]
    assert assert_outputs_from(TOY, replies).order == order
    assert failure(replies, order=["temperature", "top_p"]).order == order


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"choices": [{"text": "a"}]}, '"return_token_ids": true.*"logprobs": 1'),
        ({"choices": [{"logprobs": {"tokens": ["a"]}}]}, "return_token_ids"),
        ({"choices": [{"logprobs": {"tokens": ["token_id:5"]}}], "echo": True}, "return_token_ids"),
        ({"tokens": [], "tokens_predicted": 9}, '"return_tokens": true'),
        ({"choices": [{"logprobs": {"content": [{"id": 5}]}}], "stop": ["."]}, "without `stop`"),
        (vllm([7], usage={"prompt_tokens": 9}), "counted 9 tokens in the prompt, but .* gives 2"),
        (vllm([7], temperature=0.5), "a file is one claim"),
        (vllm([7], seed=1), "seed 1 comes twice"),
        (vllm([7], stream=True), "cannot follow `stream`"),
        (vllm([7], response_format={"type": "json_object"}), "cannot follow `response_format`"),
        (vllm([7], presence_penalty=1, timings={}), "cannot follow `presence_penalty`"),
        ({"choices": ["a"]}, "not in the OpenAI format"),
    ],
)
def test_a_reply_that_could_raise_a_false_alarm_is_refused(served, record, cause):
    first = vllm([7], [8], prompt="a", seed=0, n=2)
    with pytest.raises(ValueError, match=f"output 2.*{cause}"):
        audit_outputs(served, [first, {"prompt": "a"} | record])


# A real engine. The example in docs/audit.md catches transformers' hidden top-k.


@pytest.mark.slow
def test_transformers_in_bfloat16_passes_its_own_settings_and_fails_others(from_hub):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    model, asked = from_hub(), {"temperature": 0.7, "top_p": 0.8, "top_k": 0}
    theirs = transformers.AutoModelForCausalLM.from_pretrained(model.name, dtype="bfloat16")
    prompt = model.encode("The")
    torch.manual_seed(0)
    rows = theirs.generate(
        torch.tensor([prompt]), do_sample=True, num_return_sequences=6, max_new_tokens=20, **asked
    )
    outputs = [(prompt, row[len(prompt) :]) for row in rows]
    assert_outputs_from(model, outputs, **asked)
    failure(outputs, model)
