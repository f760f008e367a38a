// Ahead of this file stand the node's constants, among them the element types In and Out.

template <class A, class B> struct Same { static constexpr bool value = false; };
template <class A> struct Same<A, A> { static constexpr bool value = true; };
template <bool first, class A, class B> struct Either { using type = A; };
template <class A, class B> struct Either<false, A, B> { using type = B; };

constexpr bool IS_FLOAT = Same<In, float>::value;
using Sum = Either<IS_FLOAT, float, int>::type;

// N elements that move in as few loads or stores as their size allows.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };

template <int N, class T> __device__ __forceinline__ Pack<T, N> load(const T* __restrict__ address) {
  return *reinterpret_cast<const Pack<T, N>*>(address);
}

__device__ __forceinline__ unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// NaN passes through, as it does on the other backends.
template <class T> __device__ __forceinline__ T clamped(T x, T low, T high) { return x < low ? low : x > high ? high : x; }
template <> __device__ __forceinline__ int clamped(int x, int low, int high) { return max(low, min(x, high)); }

// Multiplier.round_twice, with its exponent as a left and a right shift.
__device__ __forceinline__ int round_twice(int x, int mantissa, int left, int right, bool away = true) {
  const int high = int((static_cast<long long>(int(unsigned(x) << left)) * mantissa + (1 << 30)) >> 31);
  const int mask = int((1u << right) - 1);
  return (high >> right) + ((high & mask) > (mask >> 1) + (away && high < 0));
}
