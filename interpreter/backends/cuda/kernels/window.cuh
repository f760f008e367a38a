// Where an output pixel's window lies. Pixels are numbered on through all the images of all rows.
struct Window {
  int origin, top, left;

  __device__ __forceinline__ void place(unsigned pixel) {
    top = int(pixel / OUT_W % OUT_H) * STRIDE_H - BEFORE_H;
    left = int(pixel % OUT_W) * STRIDE_W - BEFORE_W;
    origin = (int(pixel / (OUT_H * OUT_W)) * IN_H + top) * IN_W + left;
  }

  // The input pixel under a tap, or -1 in the padding.
  __device__ __forceinline__ int under(int tap) const {
    const int down = tap / KERNEL_W * DILATION_H, across = tap % KERNEL_W * DILATION_W;
    if (PADDED && (unsigned(top + down) >= IN_H || unsigned(left + across) >= IN_W)) return -1;
    return origin + down * IN_W + across;
  }
};

constexpr int TAPS = KERNEL_H * KERNEL_W;
