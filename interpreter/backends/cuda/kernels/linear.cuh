// What the dense and the depthwise product share. A thread computes PIXELS pixels by TILE channels.
// 8-bit activations are made signed and meet the weights four to a word. Padding holds the input's zero point, whose
// share in each sum the host has taken out of the bias.

struct alignas(16) Channel {
  Sum bias;
  int weight_offset;  // what was taken off this channel's weights to make them fit 8 bits
  union {
    double real;
    float single;
    struct { int mantissa; short exponent, rounds_away; } fixed;
  };
};

constexpr int LANES = IS_FLOAT ? 1 : 4;
constexpr int SIGN_BITS = Same<In, unsigned char>::value ? int(0x80808080) : 0;

// N words that follow one another in one pixel.
template <int N> __device__ __forceinline__ Pack<Sum, N> words_at(const In* __restrict__ x, int pixel, int channel) {
  Pack<Sum, N> words;
  if (!PADDED || pixel >= 0) {
    words = load<N>(reinterpret_cast<const Sum*>(x + pixel * IN_C + channel));
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) words.at[i] = IS_FLOAT ? 0 : int((IN_ZERO & 255) * 0x01010101u);
  }
  return words;
}

template <class T> __device__ __forceinline__ T made_signed(T word) {
  if constexpr (IS_FLOAT) return word; else return word ^ SIGN_BITS;
}

template <class T> __device__ __forceinline__ Out finished(T sum, const Channel& channel) {
  if constexpr (IS_FLOAT) {
    return clamped<T>(sum + channel.bias, LOW, HIGH);
  } else if constexpr (ROUNDS_IN_FLOAT64) {
    const double scaled = round(__dmul_rn(double(sum + channel.bias), channel.real));
    return Out(int(clamped<double>(scaled, LOW - OUT_ZERO, HIGH - OUT_ZERO)) + OUT_ZERO);
  } else if constexpr (ROUNDS_IN_FLOAT32) {
    const float scaled = rintf(__fmul_rn(float(sum + channel.bias), channel.single));
    return Out(int(clamped<float>(scaled, LOW - OUT_ZERO, HIGH - OUT_ZERO)) + OUT_ZERO);
  } else {
    const int exponent = channel.fixed.exponent;
    const int scaled = round_twice(sum + channel.bias, channel.fixed.mantissa, max(exponent, 0), max(-exponent, 0),
                                   channel.fixed.rounds_away);
    return Out(clamped<int>(scaled, LOW - OUT_ZERO, HIGH - OUT_ZERO) + OUT_ZERO);
  }
}

// Stores the first `width` channels of a tile that starts at output channel `first`.
__device__ __forceinline__ void store_tile(const Sum (&sums)[PIXELS][TILE], const Channel* __restrict__ channels,
                                           int pixel, int pixels, int first, int width, Out* __restrict__ y) {
  Pack<Out, TILE> results[PIXELS];
#pragma unroll
  for (int c = 0; c < TILE; ++c) {
    const Channel channel = channels[c];
#pragma unroll
    for (int p = 0; p < PIXELS; ++p) results[p].at[c] = finished(sums[p][c], channel);
  }
#pragma unroll
  for (int p = 0; p < PIXELS; ++p) {
    if (pixel + p >= pixels) break;
    Out* target = y + (pixel + p) * OUT_C + first;
    if (WHOLE_TILES) {
      *reinterpret_cast<Pack<Out, TILE>*>(target) = results[p];
    } else {
#pragma unroll
      for (int c = 0; c < TILE; ++c) if (c < width) target[c] = results[p].at[c];
    }
  }
}
