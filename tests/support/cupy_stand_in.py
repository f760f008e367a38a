"""As much of CuPy as the CUDA backend uses, on the CPU: arrays on numpy, and the kernels' own source through g++.

It shows that the lowerings and kernels compute the right numbers. It shows nothing of streams, pinning or NVRTC.
"""

import ctypes
import functools
import subprocess
import sys
import tempfile
import time
import weakref
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

_CUDA_IN_CXX = """
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define isnan __builtin_isnan
#define round __builtin_round
#define roundf __builtin_roundf
#define fmaf __builtin_fmaf
#define fminf __builtin_fminf
#define fmaxf __builtin_fmaxf
#define __clzll __builtin_clzll
#define __int_as_float(bits) __builtin_bit_cast(float, int(bits))
#define __dmul_rn(a, b) ((a) * (b))
#define rintf __builtin_rintf
#define __fadd_rn(a, b) ((a) + (b))
#define __fmul_rn(a, b) ((a) * (b))
#define __fdiv_rn(a, b) ((a) / (b))
static struct { unsigned x; } blockIdx, blockDim, threadIdx;
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a > b ? a : b; }
inline int byte(int word, int at) { return (signed char)(word >> 8 * at); }
inline int __dp4a(int a, int b, int sum) {
  for (int at = 0; at < 4; ++at) sum += byte(a, at) * byte(b, at);
  return sum;
}
inline int __dp2a_lo(int a, int b, int sum) { return sum + short(a) * byte(b, 0) + (a >> 16) * byte(b, 1); }
inline int __dp2a_hi(int a, int b, int sum) { return __dp2a_lo(a, b >> 16, sum); }
"""
_LAUNCH = """
extern "C" void launch(unsigned blocks, unsigned threads, int work, void* a, void* b, void* c, void* d) {
  blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
    for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x)
      reinterpret_cast<void (*)(int, void*, void*, void*, void*)>(run)(work, a, b, c, d);
}
"""
_C_TYPES = {"int8": "signed char", "uint8": "unsigned char", "int16": "short", "int32": "int", "int64": "long long"}
_C_TYPES |= {"float32": "float", "bool": "bool"}


class OutOfMemoryError(MemoryError):
    pass


class _Pool:
    used = limit = 0

    def allocate(self, array):
        if self.limit and self.used + array.nbytes > self.limit:
            raise OutOfMemoryError
        self.used += array.nbytes
        weakref.finalize(array, self._release, array.nbytes)
        return ndarray(array)

    def _release(self, size):
        self.used -= size

    def set_limit(self, size):
        self.limit = size

    def total_bytes(self):
        return self.used

    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        pass


_POOL = _Pool()


def _on_host(item):
    """As strict as CuPy: an array in the host's memory cannot meet one on the device."""
    if isinstance(item, np.ndarray) and item.ndim:
        raise TypeError(f"Unsupported type {type(item)}")
    return type(item)(map(_on_host, item)) if isinstance(item, list | tuple) else getattr(item, "_host", item)


def _call(function, *arguments, **keywords):
    result = function(*_on_host(arguments), **{name: _on_host(item) for name, item in keywords.items()})
    return ndarray(np.asarray(result)) if isinstance(result, np.ndarray | np.generic) else result


class ndarray(NDArrayOperatorsMixin):
    def __init__(self, host):
        self._host = host

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._host, name)
        return functools.partial(_call, found) if callable(found) else _call(lambda: found)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *arguments, **keywords):
        return _call(getattr(ufunc, method), *arguments, **keywords)

    def __array_function__(self, function, types, arguments, keywords):
        return _call(function, *arguments, **keywords)

    def __len__(self):
        return len(self._host)

    def __getitem__(self, index):
        return ndarray(np.asarray(self._host[getattr(index, "_host", index)]))

    def __setitem__(self, index, value):
        self._host[index] = _on_host(value)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._host.ctypes.data)

    def set(self, array, stream=None):
        assert (array.shape, array.dtype) == (self.shape, self.dtype)
        self._host[...] = array

    def get(self, stream=None, out=None, blocking=True):
        if out is None:
            return self._host.copy()
        if (out.shape, out.dtype) != (self.shape, self.dtype):
            raise ValueError(f"{self.dtype}{self.shape} cannot be copied to {out.dtype}{out.shape}")
        out[...] = self._host
        return out


def empty(shape, dtype):
    return _POOL.allocate(np.full(shape, 77, dtype))


@functools.cache
def _compiled(source):
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-std=c++17", "-O1", "-w", "-fwrapv", "-fno-strict-aliasing", "-shared", "-fPIC"]
        library = Path(folder, "kernel.so")
        subprocess.run(["g++", *flags, "-xc++", "-", "-o", library], input=_CUDA_IN_CXX + source, text=True, check=True)
        return ctypes.CDLL(library).launch


def _pointers(arrays):
    assert all(array.flags.c_contiguous for array in arrays)
    return [ctypes.c_void_p(array.ctypes.data) for array in arrays]


def RawKernel(source, name, options):
    def launch(grid, block, arguments):
        work, *arrays = _on_host(arguments)
        _compiled(source + _LAUNCH)(*grid, *block, int(work), *_pointers(arrays), *[None] * (4 - len(arrays)))

    return launch


def ElementwiseKernel(inputs, output, operation, name):
    parameters = [parameter.split() for parameter in f"{inputs}, {output}".split(",")]

    def launch(*arguments):
        given = [np.asarray(item) for item in _on_host(arguments)]
        types = {words[-2]: array.dtype for words, array in zip(parameters, given)}
        shape = np.broadcast_shapes(*(array.shape for words, array in zip(parameters, given) if words[0] != "raw"))
        result = given[-1] if len(given) == len(parameters) else np.empty(shape, types[parameters[-1][-2]])
        spread = [
            x if words[0] == "raw" else np.broadcast_to(x, shape).copy() for words, x in zip(parameters[:-1], given)
        ]
        aliases = "".join(f"using {alias} = {_C_TYPES[dtype.name]};" for alias, dtype in types.items())
        pointers = ", ".join(f"{words[-2]}* all_{words[-1]}" for words in parameters)
        names = "".join(f"auto& {w[-1]} = all_{w[-1]}{'' if w[0] == 'raw' else '[i]'};" for w in parameters)
        loop = f"for (int i = 0; i < size; ++i) {{ {names} {operation}; }}"
        source = f'{aliases} extern "C" void launch(int size, {pointers}) {{ {loop} }}'
        _compiled(source)(result.size, *_pointers([*spread, result]))
        return ndarray(result)

    return launch


class _Stream(nullcontext):
    def __init__(self, non_blocking=False):
        super().__init__()

    def wait_event(self, event):
        pass

    def synchronize(self):
        pass


class _Event(_Stream):
    def record(self, stream):
        self.time = time.perf_counter()


def install():
    cuda = SimpleNamespace(
        Device=lambda: SimpleNamespace(compute_capability="90", mem_info=(8 << 30, 8 << 30)),
        Stream=_Stream,
        Event=_Event,
        get_current_stream=_Stream,
        get_elapsed_time=lambda start, end: 1000 * (end.time - start.time),
        memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
        nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
        runtime=SimpleNamespace(CUDARuntimeError=RuntimeError, hostRegister=lambda *_: None, hostUnregister=id),
    )
    sys.modules["cupyx"] = SimpleNamespace(empty_pinned=np.empty)
    sys.modules["cupy"] = SimpleNamespace(
        cuda=cuda,
        ndarray=ndarray,
        empty=empty,
        asarray=lambda array: _POOL.allocate(np.array(array)),
        exp=np.exp,
        where=np.where,
        matmul=np.matmul,
        get_default_memory_pool=lambda: _POOL,
        RawKernel=RawKernel,
        ElementwiseKernel=ElementwiseKernel,
    )
