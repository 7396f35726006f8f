// The intrinsics take a second to parse. The build does that once for each instruction set.
#include "cpu/vector.h"
