"""The head of TFLite Micro's arena, as its wheel reports it."""

import re
import subprocess
import sys

_SCRIPT = """
import sys
from tflite_micro import runtime
runtime.Interpreter.from_file(sys.argv[1], arena_size=1 << 26).print_allocations()
"""


def measured_head(file):
    """None if the wheel does not load the file. It runs in a child, since it prints from C and may crash."""
    done = subprocess.run([sys.executable, "-c", _SCRIPT, file], capture_output=True, text=True, errors="replace")
    found = re.search(r"Arena allocation head (\d+) bytes", done.stdout + done.stderr)
    return int(found[1]) if found and not done.returncode else None
