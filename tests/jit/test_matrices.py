from types import FunctionType

import numba
import numpy as np
import pytest

from ringserve.jit.matrices import RELU, multiply, packed


@pytest.mark.parametrize("blocks", [1, 2], ids=["AVX2", "AVX-512"])
def test_the_product_is_numpys_for_either_size_of_register(blocks):
    source = multiply.py_func
    names = source.__globals__ | {"blocks_in_registers": numba.njit(lambda: blocks)}
    compiled = numba.njit(FunctionType(source.__code__, names), boundscheck=True)
    rng = np.random.default_rng(0)
    weights, bias = rng.normal(size=(5, 24)), rng.normal(size=24)
    x, out = rng.standard_normal((5, 16), np.float32), np.empty((24, 16), np.float32)
    compiled(packed(weights, bias), x, out, RELU)
    np.testing.assert_allclose(out, np.maximum(weights.T @ x + bias[:, None], 0), atol=1e-5)
