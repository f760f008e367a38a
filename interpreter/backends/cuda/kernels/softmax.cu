// Softmax of 8-bit codes; a thread for each vector. The tables are those of `Exponentials`, by distance from the peak.

// fixedmath.reciprocal's Newton division: Q0 1 / (1 + a).
__device__ long long one_over_one_plus(long long a) {
  const long long half_sum = (a + (1ll << 31)) >> 1, half = 1 << 30;
  long long x = FORTY_EIGHT_SEVENTEENTHS + ((half_sum * -THIRTY_TWO_SEVENTEENTHS + half) >> 31);
  for (int step = 0; step < 3; ++step) {
    const long long error = (1 << 29) - ((half_sum * x + half) >> 31);
    x += ((x * error + half) >> 31) * 4;
  }
  return min(2 * x, (1ll << 31) - 1);
}

extern "C" __global__ void run(int vectors, const In* __restrict__ x, const int* __restrict__ values,
                               const int* __restrict__ terms, Out* __restrict__ y) {
  if (thread_index() >= vectors) return;
  x += thread_index() * LENGTH;
  y += thread_index() * LENGTH;
  int peak = x[0];
  for (int i = 1; i < LENGTH; ++i) peak = max(peak, int(x[i]));
  long long sum = 0;
  for (int i = 0; i < LENGTH; ++i) sum += terms[peak - x[i]];

  const int excess = 32 - __clzll(sum);
  const long long inverse = one_over_one_plus((excess < 0 ? sum << -excess : sum >> excess) - (1ll << 31));
  const int shift = SUM_INTEGER_BITS + excess + 31 - 8 * sizeof(Out);
  for (int i = 0; i < LENGTH; ++i) {
    const long long share = (((values[peak - x[i]] * inverse) >> 30) + 1 + (1ll << shift)) >> (shift + 1);
    y[i] = Out(min(int(share) + OUT_ZERO, HIGH));
  }
}
