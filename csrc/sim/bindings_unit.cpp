// One translation unit for the bindings: parsing PyTorch's headers is most of the build time.
#include "sim/distributed.cpp"
#include "sim/module.cpp"
