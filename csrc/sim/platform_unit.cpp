// One translation unit for platform/, which keeps the system's headers out of the others.
#include "sim/platform/posix.cpp"
#if defined(__linux__) && !defined(DEVCHECK_PORTABLE)
#include "sim/platform/elf.cpp"
#include "sim/platform/linux.cpp"
#else
#include "sim/platform/portable.cpp"
#endif
