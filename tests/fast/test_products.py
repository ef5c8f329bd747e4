"""Every route to a product gives the same product, on any BLAS and any number of cores."""

from copy import deepcopy

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from minidecode.fast import cores, products


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5, 7, 16, 17, 64, 65, 400])
@pytest.mark.parametrize("kernel", ["Haswell", "SkylakeX"])
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shape", [(5003, 200), (9001, 60), (1001, 200), (1001, 201)])
def test_every_route_is_the_same_product(rows, kernel, threads, shape, monkeypatch):
    blas = cores.blas()._replace(kernel=kernel)
    monkeypatch.setattr(cores, "blas", lambda: blas)
    rng = np.random.default_rng(rows)
    x = rng.standard_normal((shape[1], rows), np.float32).T  # as an earlier layer may leave it
    weight = rng.standard_normal(shape, np.float32)
    with threadpool_limits(threads), cores.borrow():
        result = products.in_row_order(products.FastLinear(weight)(x))
    assert result.dtype == np.float32 and result.flags.c_contiguous
    np.testing.assert_allclose(result, x.astype(float) @ weight.T, atol=1e-3)


@pytest.mark.parametrize("rows", [1, 2, 8, 64])
def test_an_unknown_blas_gets_the_plain_product(rows, monkeypatch):
    monkeypatch.setattr(cores, "blas", lambda: cores.Blas("unknown", "", None))
    rng = np.random.default_rng(rows)
    x, weight = (rng.standard_normal((n, 200), np.float32) for n in (rows, 1001))
    with cores.borrow() as threads:
        result = products.FastLinear(weight)(x)
    assert threads == 1 and result.flags.c_contiguous
    np.testing.assert_array_equal(result, x @ weight.T)


@pytest.mark.parametrize("shape", [(90,), (0, 90), (1, 3, 90), (2, 90)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_any_input_that_a_plain_layer_takes(shape, dtype, order):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape, dtype)
    weight = np.asarray(rng.standard_normal((2000, 90), np.float32), order=order)
    np.testing.assert_allclose(products.FastLinear(weight)(x), x @ weight.T, atol=1e-4, strict=True)


@pytest.mark.parametrize("rows", [1, 2, 8])
@pytest.mark.parametrize("outputs", [10, 1000, 5000])
@pytest.mark.parametrize("copied", [False, True])
def test_a_layer_follows_a_change_to_its_weights(rows, outputs, copied):
    x, layer = np.ones((rows, 200), np.float32), products.FastLinear(np.ones((outputs, 200), "f"))
    assert (layer(x) == 200).all()
    layer = deepcopy(layer) if copied else layer
    layer.weight[:] = 2
    assert (layer(x) == 400).all()
