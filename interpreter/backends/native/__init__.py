"""Code generated for the host CPU, through LLVM. See docs/native-backend.md."""

from interpreter.backends.native.backend import NativeBackend
from interpreter.backends.native.choosing import host_target
from interpreter.backends.native.targets import is_supported_host

__all__ = ["NativeBackend", "host_target", "is_supported_host"]
