// One translation unit for the folder: parsing PyTorch's headers is most of the build time.
#include "sim/device/address_space.cpp"
#include "sim/device/faults.cpp"
#include "sim/device/generator.cpp"
#include "sim/device/hooks.cpp"
#include "sim/device/memory.cpp"
#include "sim/device/pinned.cpp"
#include "sim/device/runtime.cpp"
#include "sim/device/syncs.cpp"
