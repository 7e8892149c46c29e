// Asynchronous stores into distributed shared memory.
#pragma once

#include "kernels/cuda/sm80/mbarrier.cuh"

// Stores at address `to` of another block of the cluster, and counts the bytes on that block's
// mbarrier `done`.
#define SEND(TYPE, VALUES, ...)                                                                    \
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes" TYPE                 \
                 " [%0], " VALUES ", [%1];" ::"r"(map_to_block(to, block)),                        \
                 "r"(map_to_block(done.address, block)), __VA_ARGS__                               \
                 : "memory")
__device__ inline void st_async(int block, uint32_t to, uint32_t bits, Mbarrier done) {
    SEND(".b32", "%2", "r"(bits));
}
__device__ inline void st_async(int block, uint32_t to, uint2 bits, Mbarrier done) {
    SEND(".v2.b32", "{%2, %3}", "r"(bits.x), "r"(bits.y));
}
__device__ inline void st_async(int block, uint32_t to, float value, Mbarrier done) {
    SEND(".f32", "%2", "f"(value));
}
__device__ inline void st_async(int block, uint32_t to, double value, Mbarrier done) {
    SEND(".f64", "%2", "d"(value));
}
__device__ inline void st_async(int block, uint32_t to, float4 v, Mbarrier done) {
    SEND(".v4.f32", "{%2, %3, %4, %5}", "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w));
}
#undef SEND
