// One translation unit for the folder: parsing PyTorch's headers is most of the build time.
#include "sim/kernels/attention.cpp"
#include "sim/kernels/attention_choice.cpp"
#include "sim/kernels/attention_math.cpp"
#include "sim/kernels/dropout.cpp"
