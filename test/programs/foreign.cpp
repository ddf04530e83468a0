// With -DRUNTIME, a libcudart on a machine with no driver; without, a library that calls one.
#include <cstddef>

struct Dim3 {
  unsigned x, y, z;
};

struct Pair {
  float *from, *to;
};
static void scale_kernel(const float*, float*) {}
template <typename Arguments>
void gather_kernel(Arguments) {}

// clang-format off
#ifdef RUNTIME
#define BODY {return 35;}
#else
#define BODY ;
#endif

extern "C" {
int cudaGetDevice(int*) BODY
int cudaDeviceGetAttribute(int*, int, int) BODY
int cudaMemcpy(void*, const void*, size_t, int) BODY
int cudaLaunchKernel(const void*, Dim3, Dim3, void**, size_t, void*) BODY
int cudaGraphLaunch(void*, void*) BODY
// clang-format on

#ifndef RUNTIME
    int describe(int* device, int* major) {
  return cudaGetDevice(device) | cudaDeviceGetAttribute(major, 75, *device);
}
int copy(void* to, const void* from, size_t bytes) {
  return cudaMemcpy(to, from, bytes, 4);
}
void launch() {
  cudaLaunchKernel(nullptr, {1, 1, 1}, {1, 1, 1}, nullptr, 0, nullptr);
}
// Their names give the kernels' parameters, as do those of the host functions that nvcc writes.
void scale(void* from, void* to, unsigned threads, void* stream) {
  void* arguments[] = {&from, &to};
  cudaLaunchKernel((void*)scale_kernel, {1, 1, 1}, {threads, 1, 1}, arguments, 0, stream);
}
void gather(float* from, float* to) {
  Pair pair{from, to};
  void* arguments[] = {&pair};
  cudaLaunchKernel((void*)gather_kernel<Pair>, {1, 1, 1}, {1, 1, 1}, arguments, 0, nullptr);
}
void replay() {
  cudaGraphLaunch(nullptr, nullptr);
}
#endif
}
