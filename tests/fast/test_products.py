"""Every route to a product gives the same product, on any BLAS and any number of cores."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from minidecode.fast import cores, products


@pytest.mark.parametrize("rows", [1, 2, 4, 5, 7, 16, 17, 64, 65, 400])
@pytest.mark.parametrize("kernel", ["Haswell", "SkylakeX"])
@pytest.mark.parametrize("threads", [1, 3])
def test_every_route_is_the_same_product(rows, kernel, threads, monkeypatch):
    blas = cores.blas()._replace(kernel=kernel)
    monkeypatch.setattr(cores, "blas", lambda: blas)
    rng = np.random.default_rng(rows)
    x, weight = (rng.standard_normal((n, 200), np.float32) for n in (rows, 5003))
    with threadpool_limits(threads), cores.borrow():
        result = products.in_row_order(products.project(x, weight))
    assert result.dtype == np.float32 and result.flags.c_contiguous
    np.testing.assert_allclose(result, x.astype(float) @ weight.T, atol=1e-3)


@pytest.mark.parametrize("rows", [1, 2, 8, 64])
def test_an_unknown_blas_gets_the_plain_product(rows, monkeypatch):
    monkeypatch.setattr(cores, "blas", lambda: cores.Blas("unknown", "", None))
    rng = np.random.default_rng(rows)
    x, weight = (rng.standard_normal((n, 200), np.float32) for n in (rows, 1001))
    with cores.borrow() as threads:
        result = products.project(x, weight)
    assert threads == 1 and result.flags.c_contiguous
    np.testing.assert_array_equal(result, x @ weight.T)
