"""Instructions that this CPU may lack, in plain arithmetic, as their makers define them."""

from interpreter.backends.native import simd
from interpreter.backends.native.code import Code, Expr, Pointer, concatenated
from interpreter.backends.native.types import INT8, INT16, INT32, INT64

_LINE, _MATRIX = 64, 16 * 64


def call(code, function, result, *operands, real=Code.call):
    if "packssdw" in function or "packusdw" in function:
        low, high = (0, (1 << 16) - 1) if "packus" in function else (-(1 << 15), (1 << 15) - 1)
        both = concatenated(operands).at_least(low).at_most(high).to(INT16)
        return both.shuffle(at // 8 * 4 + at % 4 + at // 4 % 2 * both.lanes // 2 for at in range(both.lanes))
    if "packuswb" in function:
        both = concatenated(operands).at_least(0).at_most(255).to(INT8)
        return both.shuffle(at // 16 * 8 + at % 8 + at // 8 % 2 * both.lanes // 2 for at in range(both.lanes))
    if not any(name in function for name in ("vpdpwssd", "vpdpbusd", "sdot")):
        return real(code, function, result, *operands)
    return _dot(*operands, bits=16 if "wssd" in function else 8, unsigned="busd" in function)


def call_for_effect(code, function, *operands, real=Code.call_for_effect):
    instruction = getattr(_Amx, function.removeprefix("llvm.x86."), None)
    if instruction is None:
        return real(code, function, *operands)
    kinds = {"i8": int, "i64": lambda name: Expr(code, INT64, name), "ptr": lambda name: Pointer(code, INT8, name)}
    return instruction(code.amx, *(kinds[kind](name) for kind, name in map(str.split, operands)))


def _dot(total, a, b, *, bits, unsigned):
    for at in range(0, 32, bits):
        x, y = (word.reinterpreted(INT32) << 32 - bits - at >> 32 - bits for word in (a, b))
        total += (x & 255 if unsigned else x) * y
    return total


class _Amx:
    """The registers of one call of a routine. Where a CPU would fault for want of shapes, they have no lines."""

    def __init__(self, code):
        self.code = code
        self.shapes = Pointer(code, INT8, code.variable(code.constant(INT8.times(_LINE), 0)).slot)
        self.matrices = Pointer(code, INT8, code.assign(f"alloca [{8 * _MATRIX} x i8]"))

    def lines(self, number):
        whole = self.shapes.load().equals(1) & (self.shapes.cast(INT16) + 8 + number).load().equals(_LINE)
        for at in self.code.loop(whole.select((self.shapes + 48 + number).load().to(INT64), 0)):
            yield at, self.matrices + number * _MATRIX + at * _LINE

    def ldtilecfg(self, shapes):
        self.shapes.store(shapes.load(_LINE))

    def tilerelease(self):
        self.shapes.store(self.code.constant(INT8.times(_LINE), 0))

    def tilezero(self, number):
        for _, line in self.lines(number):
            line.store(self.code.constant(INT8.times(_LINE), 0))

    def tileloadd64(self, number, source, stride):
        for at, line in self.lines(number):
            line.store((source + at * stride).load(_LINE))

    tileloaddt164 = tileloadd64

    def tilestored64(self, number, destination, stride):
        for at, line in self.lines(number):
            (destination + at * stride).store(line.load(_LINE))

    def tdpbusd(self, sums, inputs, weights):
        for m, line in self.lines(sums):
            totals, words = line.cast(INT32), (self.matrices + inputs * _MATRIX + m * _LINE).cast(INT32)
            for k, factors in self.lines(weights):
                totals.store(
                    _dot(totals.load(16), (words + k).load().splat(16), factors.load(_LINE), bits=8, unsigned=True)
                )


def spell_out(patch):
    """For all code that is generated while this `pytest.MonkeyPatch` lasts."""

    def start(code, target, real=Code.__init__):
        real(code, target)
        code.amx = _Amx(code) if target.matrices else None

    patch.setattr(Code, "__init__", start)
    patch.setattr(Code, "call", call)
    patch.setattr(Code, "call_for_effect", call_for_effect)
    patch.setattr(simd, "pinned", lambda vector: vector)
