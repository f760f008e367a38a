"""NVIDIA GPUs through CuPy. Values keep the model's own layout and type on the device, behind the row axis."""

from interpreter.backends.base import Backend

_REMEDY = "install the extra `cuda12` or `cuda13`, or choose another backend"


def open_cuda() -> Backend:
    """Never falls back: a job that asked for a GPU must not run on the CPU unnoticed."""
    try:
        import cupy
    except ImportError as error:
        raise ValueError(f"the cuda backend needs CuPy; {_REMEDY}") from error
    try:
        capability = int(cupy.cuda.Device().compute_capability)
    except RuntimeError as error:
        raise ValueError(f"the cuda backend found no usable NVIDIA GPU ({error}); choose another backend") from error
    if capability < 61:
        raise ValueError("the cuda backend needs a GPU of compute capability 6.1 or later; choose another backend")
    try:
        cupy.cuda.nvrtc.getVersion()
    except (RuntimeError, ImportError, OSError) as error:  # CuPy alone comes without the toolkit
        raise ValueError(f"the cuda backend needs CUDA's compiler NVRTC ({error}); {_REMEDY}") from error
    from interpreter.backends.cuda.backend import CudaBackend

    return CudaBackend()
