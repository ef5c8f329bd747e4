"""Every route to a product gives the same product, and each is taken when it should be."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import minidecode
from minidecode.fast import products, threads

ROUTES = ["in_blocks", "weights_first", "in_strips"]


@pytest.mark.parametrize(
    ("kernel", "rows", "route"),
    [
        ("Haswell", 1, None),
        ("Haswell", 2, "in_blocks"),
        ("Haswell", 6, "in_blocks"),
        ("Haswell", 7, "weights_first"),
        ("Haswell", 16, "weights_first"),
        ("Haswell", 97, None),
        ("SkylakeX", 4, "in_blocks"),
        ("SkylakeX", 5, "in_strips"),
        ("SkylakeX", 12, "in_strips"),
        ("SkylakeX", 17, "in_strips"),
        ("SkylakeX", 64, "in_strips"),
        ("SkylakeX", 65, "weights_first"),
        (None, 2, None),
        (None, 16, None),
    ],
)
@pytest.mark.parametrize("cores", [1, 3])
@pytest.mark.parametrize("shape", [(5003, 200), (9001, 60)])
def test_the_route_and_its_product(kernel, rows, route, cores, shape, monkeypatch):
    blas = kernel and SimpleNamespace(architecture=kernel, num_threads=cores)
    monkeypatch.setattr(threads, "openblas", lambda: blas)
    for name in ROUTES:
        monkeypatch.setattr(products, name, mock.Mock(wraps=getattr(products, name)))
    rng = np.random.default_rng(rows)
    x = rng.standard_normal((shape[1], rows), np.float32).T  # as an earlier layer may leave it
    weight = rng.standard_normal(shape, np.float32)
    with products.strips_for(rows):
        result = products.matmul(x, weight.T)
    assert [name for name in ROUTES if getattr(products, name).called] == ([route] if route else [])
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, x.astype(float) @ weight.T, atol=1e-3)


@pytest.mark.parametrize("shape", [(90,), (0, 90), (2, 3, 90), (2, 90)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_any_input_that_the_plain_product_takes(shape, dtype, order):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape, dtype)
    weight = np.asarray(rng.standard_normal((2000, 90), np.float32), order=order)
    np.testing.assert_allclose(products.matmul(x, weight.T), x @ weight.T, atol=1e-4, strict=True)


def test_a_loaded_model_uses_these_products_unless_fast_is_off(folder):
    assert minidecode.load(folder).network.layers[0].o_proj.matmul is products.matmul
    assert minidecode.load(folder, fast=False).network.lm_head.matmul is np.matmul
