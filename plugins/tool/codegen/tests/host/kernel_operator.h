// The Ascend C calls that emitted kernels make, on the host, as the vendor's documentation describes them.
// Calls run in program order, so it shows wrong addresses and values but no races: those are the simulator's.
#pragma once

#include "numbers.h"
#include "cores.h"
#include "tensors.h"
#include "copies.h"
#include "vector.h"
#include "registers.h"
#include "cube.h"
