// Convolutions, grouped or not, and dense layers as 1 x 1 convolutions. Weights are [word][tile][TILE].

constexpr int GROUP_IN = IN_C / GROUPS, GROUP_OUT = OUT_C / GROUPS;
constexpr int GROUP_TILES = (GROUP_OUT + TILE - 1) / TILE, TILES = GROUPS * GROUP_TILES;
constexpr int DEPTH = TAPS * GROUP_IN, WORDS = (DEPTH + LANES - 1) / LANES;
constexpr bool WHOLE_WORDS = GROUP_IN % LANES == 0;
constexpr int STEP = GROUP_IN % (4 * LANES) == 0 ? 4 : GROUP_IN % (2 * LANES) == 0 ? 2 : 1;

// With few channels, a word is gathered from several taps. Bytes past the end of the sum are zero.
__device__ __forceinline__ int gathered_word(const In* __restrict__ x, const Window& window, int word, int first) {
  unsigned bytes = 0;
#pragma unroll
  for (int lane = 0; lane < 4; ++lane) {
    const int k = 4 * word + lane;
    if (k >= DEPTH) break;
    const int pixel = window.under(k / GROUP_IN);
    const int code = PADDED && pixel < 0 ? IN_ZERO : int(x[pixel * IN_C + first + k % GROUP_IN]);
    bytes |= unsigned((code ^ SIGN_BITS) & 255) << 8 * lane;
  }
  return int(bytes);
}

__device__ __forceinline__ float accumulate(float x, float weight, float sum) { return fmaf(x, weight, sum); }
__device__ __forceinline__ int accumulate(int x, int weights, int sum) { return __dp4a(x, weights, sum); }

extern "C" __global__ void __launch_bounds__(128)
run(int pixels, const In* __restrict__ x, const Sum* __restrict__ weights, const Channel* __restrict__ channels,
    Out* __restrict__ y) {
  const int tile = thread_index() % TILES, pixel = thread_index() / TILES * PIXELS;
  if (pixel >= pixels) return;
  const int group = tile / GROUP_TILES, within = tile % GROUP_TILES * TILE;
  Window windows[PIXELS];
#pragma unroll
  for (int p = 0; p < PIXELS; ++p) windows[p].place(min(pixel + p, pixels - 1));

  Sum sums[PIXELS][TILE] = {}, totals[PIXELS] = {};
#pragma unroll(WHOLE_WORDS || WORDS > 16 ? 1 : WORDS)
  for (int word = 0; word < WORDS; word += STEP) {
    Pack<Sum, STEP> xs[PIXELS];
#pragma unroll
    for (int p = 0; p < PIXELS; ++p) {
      if (WHOLE_WORDS) {
        const int k = word * LANES;
        xs[p] = words_at<STEP>(x, windows[p].under(k / GROUP_IN), group * GROUP_IN + k % GROUP_IN);
      } else {
        xs[p].at[0] = gathered_word(x, windows[p], word, group * GROUP_IN);
      }
    }
#pragma unroll
    for (int i = 0; i < STEP; ++i) {
      const Pack<Sum, TILE> ws = load<TILE>(weights + ((word + i) * TILES + tile) * TILE);
#pragma unroll
      for (int p = 0; p < PIXELS; ++p) {
        const Sum operand = WHOLE_WORDS ? made_signed(xs[p].at[i]) : xs[p].at[i];
        if (WEIGHTS_OFFSET) totals[p] = accumulate(operand, Sum(0x01010101), totals[p]);
#pragma unroll
        for (int c = 0; c < TILE; ++c) sums[p][c] = accumulate(operand, ws.at[c], sums[p][c]);
      }
    }
  }

  channels += tile * TILE;
  if (WEIGHTS_OFFSET) {
#pragma unroll
    for (int c = 0; c < TILE; ++c) {
#pragma unroll
      for (int p = 0; p < PIXELS; ++p) sums[p][c] += totals[p] * channels[c].weight_offset;
    }
  }
  store_tile(sums, channels, pixel, pixels, group * GROUP_OUT + within, GROUP_OUT - within, y);
}
