"""A stand-in for CuPy and cuBLAS, so that the device code runs on a machine without a GPU.

It keeps the rules that plain NumPy would let us break: host and device arrays do not mix, nothing
crosses between them during capture, `@` cannot be captured, and a graph replays the recorded
operations on the recorded arrays without running our Python again. It says nothing about streams,
memory pools or speed.
"""

import ctypes
import operator
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

state = SimpleNamespace(recording=None, captures=0)


def outside_capture(what):
    assert state.recording is None, f"{what} during capture"


def each(function, value):
    if isinstance(value, list | tuple):
        return type(value)(each(function, item) for item in value)
    return function(value)


def unwrap(value, host_allowed=False):
    if isinstance(value, np.ndarray) and value.ndim:
        if not host_allowed:
            raise TypeError("a host array met a device array")
        outside_capture("a copy to the device")
    return value.host if isinstance(value, DeviceArray) else value


def launch(function, *args, host_allowed=False, **kwargs):
    if "where" in kwargs or "initial" in kwargs:
        raise TypeError("CuPy's reductions take no `where` or `initial`")
    args = each(lambda value: unwrap(value, host_allowed), args)
    kwargs = {key: each(unwrap, value) for key, value in kwargs.items()}
    result = function(*args, **kwargs)
    if state.recording is not None:
        state.recording.append((function, args, kwargs, result))
    return each(lambda x: DeviceArray(x) if isinstance(x, np.ndarray | np.generic) else x, result)


def upload(values, dtype=None):
    if isinstance(values, DeviceArray):
        return values
    outside_capture("a copy to the device")
    return DeviceArray(np.array(values, dtype))


class DeviceArray(NDArrayOperatorsMixin):
    def __init__(self, host):
        self.host = np.asarray(host)

    def __array__(self, *args, **kwargs):
        raise TypeError("implicit conversion of a device array")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        if ufunc is np.matmul:
            outside_capture("@")
        assert not any(isinstance(arg, tuple) for arg in args), "CuPy's ufuncs take no tuples"
        return launch(getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        assert function is not np.eye, "NumPy passes it a device argument, which CuPy's lacks"
        if function in (np.concatenate, np.stack) and len(args[0]) > 8:
            outside_capture("a copy to the device, to join more than 8 arrays,")
        assert function is not np.partition or args[1] >= 0, "CuPy would sort the whole array"
        if function.__name__ in ("asarray", "array"):
            return upload(*args, **kwargs)
        return launch(function, *args, **kwargs)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        if name in ("tolist", "item"):
            return self.read().__getattribute__(name)
        if name == "data":
            return SimpleNamespace(ptr=self.host.ctypes.data)
        if callable(getattr(self.host, name)):
            return lambda *args, **kwargs: launch(getattr(np.ndarray, name), self, *args, **kwargs)
        return launch(getattr, self, name)

    def __getitem__(self, index):
        return launch(operator.getitem, self, index, host_allowed=True)

    def __setitem__(self, index, value):
        launch(operator.setitem, self, index, DeviceArray(unwrap(value)), host_allowed=True)

    def __len__(self):
        return len(self.host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __bool__(self):
        return bool(self.read())

    def __int__(self):
        return int(self.read())

    def __float__(self):
        return float(self.read())

    def read(self):
        outside_capture("a read from the device")
        return self.host

    def get(self):
        return self.read().copy()

    def set(self, values):
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        self.host[...] = values


class Stream(nullcontext):
    ptr = 0

    def __init__(self, non_blocking=False):
        super().__init__()

    def synchronize(self):
        outside_capture("a wait")

    def begin_capture(self):
        state.recording, state.captures = [], state.captures + 1

    def end_capture(self):
        recording, state.recording = state.recording, None

        def replay():
            for function, args, kwargs, result in recording:
                fresh = function(*args, **kwargs)
                if isinstance(result, np.ndarray):
                    result[...] = fresh

        return SimpleNamespace(launch=replay)


def pool():
    return SimpleNamespace(malloc=None, free_all_blocks=lambda: outside_capture("freeing memory"))


def column_major(address, rows, columns, leading, stride, count):
    assert leading >= rows
    size = stride * (count - 1) + leading * (columns - 1) + rows
    flat = np.ctypeslib.as_array((ctypes.c_float * size).from_address(address))
    return np.lib.stride_tricks.as_strided(
        flat, (count, rows, columns), (4 * stride, 4, 4 * leading)
    )


def sgemm_strided_batched(
    handle, flip_a, flip_b, m, n, k, alpha, a, lda, step_a, b, ldb, step_b,
    beta, c, ldc, step_c, count,
):  # fmt: skip
    """C = op(A) op(B), with op(A) m by k and op(B) k by n, as cuBLAS defines it."""
    assert [ctypes.c_float.from_address(x).value for x in (alpha, beta)] == [1, 0]
    a = column_major(a, *((k, m) if flip_a else (m, k)), lda, step_a, count)
    b = column_major(b, *((n, k) if flip_b else (k, n)), ldb, step_b, count)
    c = column_major(c, m, n, ldc, step_c, count)
    operands = [DeviceArray(x.mT if flip else x) for x, flip in ((a, flip_a), (b, flip_b))]
    launch(np.matmul, *operands, DeviceArray(c))


MODULES = {
    "cupy": SimpleNamespace(
        ndarray=DeviceArray,
        asarray=upload,
        zeros=lambda *args: launch(np.zeros, *args),
        empty=lambda *args: launch(np.empty, *args),
        ascontiguousarray=lambda x: launch(np.ascontiguousarray, x),
        get_default_memory_pool=pool,
        cuda=SimpleNamespace(
            Stream=Stream,
            Device=Stream,
            get_current_stream=Stream,
            MemoryPool=pool,
            using_allocator=nullcontext,
        ),
    ),
    "nvmath": SimpleNamespace(),
    "nvmath.bindings": SimpleNamespace(
        cublas=SimpleNamespace(
            create=lambda: 0,
            set_stream=lambda handle, stream: None,
            Operation=SimpleNamespace(N=0, T=1),
            sgemm_strided_batched=sgemm_strided_batched,
        )
    ),
}
MODULES["nvmath.bindings.cublas"] = MODULES["nvmath.bindings"].cublas
