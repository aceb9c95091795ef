// Threads run one after another, which serves functions with no barrier and no warp-level call.
#pragma once

#include "../kernel_operator.h"

#define __simt_vf__
#define __simt_callee__
#define __launch_bounds__(threads)

struct dim3 {
    dim3(uint32_t x = 1, uint32_t y = 1, uint32_t z = 1) : x(x), y(y), z(z) {}
    uint32_t x, y, z;
};
inline dim3 threadIdx, blockDim, blockIdx, gridDim;
using std::max;
using std::min;

template <auto FUNCTION, typename... Arguments>
void asc_vf_call(dim3 threads, Arguments... arguments)
{
    REQUIRE(host::REGISTERS && host::chip->localMemory > 0 && threads.x * threads.y * threads.z <= 2048);
    blockDim = threads;
    blockIdx = dim3(AscendC::GetBlockIdx(), 0, 0);
    gridDim = dim3(AscendC::GetBlockNum());
    for (uint32_t i = 0; i < threads.x * threads.y * threads.z; ++i) {
        threadIdx = dim3(i % threads.x, i / threads.x % threads.y, i / threads.x / threads.y);
        FUNCTION(arguments...);
    }
}
