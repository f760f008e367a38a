// One output channel for each input channel, in whole tiles. Weights are [tap][channel].
// An integer weight has 16 bits, and lies in the half of its word that __dp2a pairs with its channel's byte.

constexpr int TILES = OUT_C / TILE;

__device__ __forceinline__ float accumulate(float x, int, float weight, float sum) { return fmaf(x, weight, sum); }
__device__ __forceinline__ int accumulate(int x, int lane, int weight, int sum) {
  return lane < 2 ? __dp2a_lo(weight, x, sum) : __dp2a_hi(weight, x, sum);
}

extern "C" __global__ void __launch_bounds__(128)
run(int pixels, const In* __restrict__ x, const Sum* __restrict__ weights, const Channel* __restrict__ channels,
    Out* __restrict__ y) {
  const int first = thread_index() % TILES * TILE, pixel = thread_index() / TILES * PIXELS;
  if (pixel >= pixels) return;
  Window windows[PIXELS];
#pragma unroll
  for (int p = 0; p < PIXELS; ++p) windows[p].place(min(pixel + p, pixels - 1));

  Sum sums[PIXELS][TILE] = {};
#pragma unroll(TAPS > 9 ? 1 : TAPS)
  for (int tap = 0; tap < TAPS; ++tap) {
    const Pack<Sum, TILE> ws = load<TILE>(weights + tap * OUT_C + first);
#pragma unroll
    for (int p = 0; p < PIXELS; ++p) {
      const Pack<Sum, TILE / LANES> xs = words_at<TILE / LANES>(x, windows[p].under(tap), first);
#pragma unroll
      for (int c = 0; c < TILE; ++c) {
        sums[p][c] = accumulate(made_signed(xs.at[c / LANES]), c % LANES, ws.at[c], sums[p][c]);
      }
    }
  }
  store_tile(sums, channels + first, pixel, pixels, first, TILE, y);
}
