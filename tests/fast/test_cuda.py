"""Each test runs on a simulated device, and again on a real GPU if there is one."""

import gc
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import simulated_gpu
from checkpoints import write_llama, write_t5

import minidecode
from minidecode import filters
from minidecode.fast import cuda, graphs
from minidecode.fast.tree import Branch
from minidecode.models.layers import causal_mask
from minidecode.step import softmax


@pytest.fixture(params=["simulated", "real_gpu"])
def cupy(request, monkeypatch):
    cuda.cupy.cache_clear()
    cuda._cublas.cache_clear()
    if request.param == "simulated":
        for name, module in simulated_gpu.MODULES.items():
            monkeypatch.setitem(sys.modules, name, module)
    try:
        yield cuda.cupy()
    except OSError as error:
        pytest.skip(str(error))
    cuda.cupy.cache_clear()


@pytest.fixture
def both(cupy, folder):
    models = [minidecode.load(folder), minidecode.load(folder, device="cuda")]
    yield models
    models.clear()  # deleting a model calls the device, which may be simulated only until now
    gc.collect()


def assert_close(on_device, on_host):
    np.testing.assert_allclose(on_device.tolist(), on_host, atol=1e-3)


def test_two_steps_in_turn_through_growth_and_changing_batches(cupy, both):
    cpu, gpu = both
    rng, steps, known = np.random.default_rng(0), [gpu.step(), gpu.step()], [(0,)]
    for turn, (rows, added) in enumerate(
        [(1, 3), (3, 1), (5, 1), (1, 1), (2, 700), (7, 2)] * 2 + [(1, 600)]
    ):
        starts = [known[i][:800] for i in rng.integers(len(known), size=rows)]
        prefixes = [(*start, *rng.integers(258, size=added).tolist()) for start in starts]
        known += prefixes
        logits = steps[turn % 2](prefixes)
        assert isinstance(logits, cupy.ndarray)
        assert_close(logits, cpu.step(cache=False)(prefixes))
    assert len(steps[0].storage.hidden) > 1024
    assert_close(gpu.step(cache=False)(known[:3]), cpu.step(cache=False)(known[:3]))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"num_beams": 4, "num_return_sequences": 4, "length_penalty": 1.0, "min_new_tokens": 3},
        {"top_p": 0.9, "top_k": 50, "temperature": 0.8, "num_return_sequences": 5},
        {"typical_p": 0.9, "min_p": 0.01, "eta_cutoff": 0.001, "epsilon_cutoff": 0.001},
        {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2, "frequency_penalty": 0.5},
        {"logit_bias": {5: 2.0}, "presence_penalty": 1.0},
        {"choices": ["yes", "no"], "num_beams": 2},
        {"sampler": "gumbel"},
        {"sampler": "stochastic-beam", "num_return_sequences": 3},
        {"num_beams": 4, "num_beam_groups": 2},
        {"exact_search": 20},
        {"best_first": 20},
        {"particles": 4, "top_k": 3, "temperature": 0.7},
        {"regex": "[a-f]{2} (yes|no)", "particles": 3},
        {"mirostat": 3},
        {"mbr": 3},
        {"prompt_lookup_num_tokens": 3, "temperature": 0.3},
        {"draft": "other", "temperature": 1.0},
        {"amateur": "other"},
        {"choices": ["yes", "no"], "temperature": 2.0},
        {"adjust": [lambda scores, prompt, output: scores / 2], "filters": [lambda x: x * 3]},
    ],
    ids=lambda settings: "-".join(settings) or "greedy",
)
def test_decoders_give_the_same_tokens_from_the_same_seed(both, settings, tmp_path, monkeypatch):
    if "regex" in settings:
        pytest.importorskip("llguidance")
    monkeypatch.chdir(write_llama(tmp_path / "other", seed=1).parent)
    cpu, gpu = ([c.tokens for c in m.generate(["abab", "c"], 6, seed=0, **settings)] for m in both)
    assert gpu == cpu


def test_trace(both):
    cpu, gpu = (model.trace("some text") for model in both)
    for name in ["hidden", "attention", "keys", "values", "logits"]:
        assert_close(getattr(gpu, name), getattr(cpu, name))
    assert_close(gpu.logit_lens(1), cpu.logit_lens(1))


def test_the_figures_of_a_trace(both):
    pytest.importorskip("matplotlib")
    from minidecode.show import figures

    for draw in (figures.attention, figures.logit_lens):
        cpu, gpu = (draw(model, "abc").axes[0].images[0].get_array() for model in both)
        assert_close(gpu, cpu)


def test_score(both):
    cpu, gpu = (model.score("some text").token_logprobs for model in both)
    assert gpu == pytest.approx(cpu, abs=1e-3)


@pytest.mark.parametrize(
    "name", ["temperature", "top_k", "top_p", "min_p", "typical", "epsilon", "eta"]
)
def test_filters_agree_and_leave_their_input(cupy, name):
    logits = np.random.default_rng(0).normal(size=(3, 50)).round(1).astype(np.float32)
    logits[:, 7] = -np.inf
    on_device, value = cupy.asarray(logits), {"top_k": 5, "epsilon": 0.02}.get(name, 0.3)
    assert_close(getattr(filters, name)(on_device, value), getattr(filters, name)(logits, value))
    assert_close(on_device, logits)


@pytest.mark.parametrize("name", ["shakespeare", "dialogue", "dialogue-latent"])
def test_bundled_models(cupy, name):
    cpu, gpu = (minidecode.load(name, device) for device in ("cpu", "cuda"))
    prompts = ["Do you like music?", "Help me!"]
    for settings in [{"seed": 1}, {"num_beams": 3}, {"top_k": 5, "seed": 0}]:
        assert (
            gpu.generate(prompts, 8, **settings)[0].text
            == cpu.generate(prompts, 8, **settings)[0].text
        )


@pytest.mark.parametrize("fast", [True, False])
def test_t5(cupy, tmp_path, fast):
    cpu, gpu = (minidecode.load(write_t5(tmp_path), device, fast) for device in ("cpu", "cuda"))
    prompts = ["A longer source, of several words", "Hi"]
    for settings in [{}, {"num_beams": 3}, {"top_k": 5, "seed": 0, "num_return_sequences": 2}]:
        ours, theirs = ([c.tokens for c in m.generate(prompts, 4, **settings)] for m in (gpu, cpu))
        assert ours == theirs
    prefix = (*cpu.encode("Hi"), 7, 8, 9)
    assert_close(gpu.step(cache=False)([prefix]), cpu.step()([prefix]))
    assert_close(gpu.network.attention(prefix), cpu.network.attention(prefix))
    assert gpu.score("abc", "Hi").logprob == pytest.approx(cpu.score("abc", "Hi").logprob, abs=1e-3)
    del gpu  # while the device, which may be simulated, is still there
    gc.collect()


@pytest.mark.slow
def test_gpt2(cupy, from_hub):
    cpu = from_hub("distilbert/distilgpt2")
    prefixes = [cpu.encode("The weather today is"), cpu.encode("The cat")]
    assert_close(minidecode.load(cpu.name, "cuda").step()(prefixes), cpu.step()(prefixes))


def test_graphs_outlive_a_call(both):
    _, gpu = both
    gc.disable()  # they must come back when the call ends, not when the collector next runs
    try:
        gpu.generate("ab", 5)
        [storage] = gpu.checkpoint.fast_cache.idle
        recorded = dict(storage.graphs)
        gpu.generate("cd", 5)
    finally:
        gc.enable()
    assert list(gpu.checkpoint.fast_cache.idle) == [storage] and storage.graphs == recorded != {}


def test_padding_repeats_the_last_row_and_ends_each_path_at_the_last_column():
    branches = [Branch((7,), [4]), Branch((8,), list(range(70))), Branch((9,), [0, 5, 512])]
    ids, paths, masks = graphs.padded(branches, partial(causal_mask, window=2))
    assert ids.tolist() == [[7, 8, 9, 9], [0, 69, 2, 2], [4, 69, 512, 512]]
    assert paths.shape == masks.shape == (4, 128)
    seen = [path[mask == 0].tolist() for path, mask in zip(paths, masks)]
    assert seen == [[4], [68, 69], [5, 512], [5, 512]] and (masks[:, -1] == 0).all()


def test_many_rows_attend_in_several_parts(both, monkeypatch):
    monkeypatch.setattr(graphs, "GATHERED_SLOTS", 128)
    cpu, gpu = (m.generate("ab", 4, seed=0, do_sample=True, num_return_sequences=7) for m in both)
    assert [c.tokens for c in gpu] == [c.tokens for c in cpu]


def test_without_fast(both, folder):
    plain = minidecode.load(folder, "cuda", fast=False)
    assert (
        plain.generate("ab", 5, num_beams=2)[0].tokens
        == both[0].generate("ab", 5, num_beams=2)[0].tokens
    )


def manuals_function(page, name):
    text = (Path(__file__).parents[2] / "docs" / page).read_text("utf-8")
    names = {"np": np, "softmax": softmax, "Array": np.ndarray}
    for source in re.findall(rf"(?m)^def {name}\(.*\n(?:    .*\n)+", text):
        exec(source, names)
        yield names[name]


@pytest.mark.parametrize(
    ("page", "name", "setting"),
    [
        ("extending.md", "top_n_sigma", "filters"),
        ("extending.md", "dry", "adjust"),
        ("extending.md", "xtc", "adjust"),
        ("audit.md", "no_odd_ids", "filters"),
    ],
)
def test_the_manuals_own_functions(both, page, name, setting):
    functions = list(manuals_function(page, name))
    assert functions
    for function in functions:
        settings = {setting: [function], "do_sample": True, "seed": 0}
        cpu, gpu = (model.generate("ababab", 6, **settings)[0].tokens for model in both)
        assert gpu == cpu


def test_numpy_code_that_cupy_rejects(cupy):
    x = cupy.asarray(np.ones((1, 4), np.float32))
    with pytest.raises(TypeError):
        x.std(axis=-1, where=x > 0)
    with pytest.raises(TypeError):
        np.where(np.arange(4) % 2, -np.inf, x)


@pytest.mark.parametrize("cupy", ["real_gpu"], indirect=True)
@pytest.mark.parametrize("fast", [True, False])
def test_a_deleted_model_gives_back_its_memory(cupy, folder, fast):
    gc.collect()
    cuda.release()
    pool = cupy.get_default_memory_pool()
    before, model = pool.total_bytes(), minidecode.load(folder, "cuda", fast)
    model.generate((1, 2) * 600, 3, num_beams=2)
    pools = [storage.pool for storage in model.checkpoint.fast_cache.idle]
    assert pool.total_bytes() > before
    del model
    assert pool.total_bytes() <= before and not any(each.total_bytes() for each in pools)


@pytest.mark.parametrize(
    ("installed", "missing", "advice"),
    [
        ([], "cupy", r"CuPy: pip install -e \"\.\[cuda13\]"),
        (["cupy-cuda13x"], "nvmath.bindings.cublas", "pip install nvmath-python$"),
        (["cupy-cuda11x"], "cupy", "pip uninstall cupy-cuda11x$"),
        (["cupy-cuda13x", "cupy-cuda12x"], "", "pip uninstall cupy-cuda12x cupy-cuda13x, and then"),
    ],
)
def test_no_message_leads_to_a_second_cupy(folder, monkeypatch, installed, missing, advice):
    cuda.cupy.cache_clear()
    monkeypatch.setattr("importlib.metadata.packages_distributions", lambda: {"cupy": installed})
    for name, module in (simulated_gpu.MODULES | {missing: None}).items():
        monkeypatch.setitem(sys.modules, name, module)
    with pytest.raises(OSError, match=advice):
        minidecode.load(folder, device="cuda")


def test_the_cpu_path_imports_nothing_heavy(folder):
    code = f"import sys, minidecode.cli.main; minidecode.load({str(folder)!r}).generate('a', 2)"
    code += "; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    heavy = {"cupy", "torch", "matplotlib", "huggingface_hub", "jinja2", "hypothesis"}
    assert heavy.isdisjoint(modules.stdout.split())
