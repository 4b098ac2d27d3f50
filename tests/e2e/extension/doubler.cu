#include <Python.h>

#include <ATen/core/Tensor.h>
#include <ATen/cuda/CUDAContext.h>
#include <torch/library.h>

#include "factor.h"

__global__ void double_kernel(float* values, int64_t count) {
  const int64_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) values[i] *= FACTOR;
}

at::Tensor twice(const at::Tensor& input) {
  at::Tensor output = input.clone();
  const int64_t count = output.numel();
  double_kernel<<<(count + 255) / 256, 256, 0, at::cuda::getCurrentCUDAStream()>>>(
      output.data_ptr<float>(), count);
  return output;
}

TORCH_LIBRARY(doubler, library) { library.def("twice", &twice); }

PyMODINIT_FUNC PyInit_doubler() {
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "doubler", nullptr, -1, nullptr};
  return PyModule_Create(&module);
}
