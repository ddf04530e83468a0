// One translation unit for the folder: parsing PyTorch's headers is most of the build time.
#include "sim/python/door_bindings.cpp"
#include "sim/python/error_watch.cpp"
#include "sim/python/exit_hooks.cpp"
#include "sim/python/graph_bindings.cpp"
#include "sim/python/module.cpp"
#include "sim/python/race_bindings.cpp"
#include "sim/python/reports.cpp"
#include "sim/python/work.cpp"
