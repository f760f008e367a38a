// Softmax of 8-bit codes in float32; a thread for each vector. The table is `float_exponentials`.

extern "C" __global__ void run(int vectors, const In* __restrict__ x, const float* __restrict__ values,
                               Out* __restrict__ y) {
  if (thread_index() >= vectors) return;
  x += thread_index() * LENGTH;
  y += thread_index() * LENGTH;
  int peak = x[0];
  for (int i = 1; i < LENGTH; ++i) peak = max(peak, int(x[i]));
  float sum = 0;
  for (int i = 0; i < LENGTH; ++i) sum = __fadd_rn(sum, values[peak - x[i]]);

  const float inverse = __fdiv_rn(1.0f, __fmul_rn(sum, OUT_SCALE));
  for (int i = 0; i < LENGTH; ++i) {
    const float share = __fmul_rn(values[peak - x[i]], inverse);
    const int steps = Same<Out, unsigned char>::value ? int(__fadd_rn(share, 0.5f)) : int(roundf(share));
    y[i] = Out(min(steps + OUT_ZERO, HIGH));
  }
}
