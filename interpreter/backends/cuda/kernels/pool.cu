// Average and maximum pooling; a thread for each result. Cells outside the image do not count.

extern "C" __global__ void run(int results, const In* __restrict__ x, Out* __restrict__ y) {
  const unsigned index = thread_index();
  if (index >= results) return;
  Window window;
  window.place(index / CHANNELS);
  Sum folded = AVERAGES ? Sum(0) : Sum(LOWEST);
  int cells = 0;
#pragma unroll 8
  for (int tap = 0; tap < TAPS; ++tap) {
    const int pixel = window.under(tap);
    if (PADDED && pixel < 0) continue;
    const Sum cell = x[pixel * CHANNELS + index % CHANNELS];
    folded = AVERAGES ? folded + cell : cell > folded ? cell : folded;
    ++cells;
  }
  // Integer division truncates, so adding half the divisor away from zero rounds halves away from zero.
  if (AVERAGES) folded = (folded + (IS_FLOAT ? 0 : folded > 0 ? cells / 2 : -(cells / 2))) / Sum(cells);
  y[index] = Out(clamped<Sum>(folded, LOW, HIGH));
}
