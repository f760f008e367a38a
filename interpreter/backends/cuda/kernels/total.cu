// MEAN and SUM of [outer, COUNT, INNER] over the middle axis; a thread for each result.

template <class T> __device__ __forceinline__ Out finished(T sum) {
  if constexpr (IS_FLOAT) {
    return sum / DIVISOR;
  } else if constexpr (ROUNDS_IN_FLOAT32) {  // FloatTotal
    const float real = __fadd_rn(__fmul_rn(__fdiv_rn(float(sum), float(DIVISOR)), FACTOR), ADDEND);
    return Out(int(clamped<float>(HALVES_TO_EVEN ? rintf(real) : roundf(real), LOW - AFTER, HIGH - AFTER)) + AFTER);
  } else {  // QuantizedTotal
    const int scaled = round_twice(sum - BEFORE, MANTISSA, EXPONENT > 0 ? EXPONENT : 0, EXPONENT < 0 ? -EXPONENT : 0);
    return Out(clamped<int>((scaled + (scaled < 0 ? -NUDGE : NUDGE)) / DIVISOR, LOW - AFTER, HIGH - AFTER) + AFTER);
  }
}

extern "C" __global__ void run(int results, const In* __restrict__ x, Out* __restrict__ y) {
  const unsigned index = thread_index();
  if (index >= results) return;
  x += index / INNER * (COUNT * INNER) + index % INNER;
  Either<IS_FLOAT, double, int>::type sum = 0;
#pragma unroll 8
  for (int i = 0; i < COUNT; ++i) sum += x[i * INNER];
  y[index] = finished(sum);
}
