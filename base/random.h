/* Counter-based random numbers: each is a pure function of a key and a position, so any thread,
 * block or rank draws the same one, and a checkpoint has no generator state to keep. */
#ifndef MLPC_BASE_RANDOM_H
#define MLPC_BASE_RANDOM_H

#include <stdint.h>

#include "base/portable.h"

/* A bijection in which every input bit reaches every output bit (MurmurHash3's constants). */
FORMULA uint32_t random_mix(uint32_t bits) {
    bits = (bits ^ (bits >> 16)) * 0x85ebca6bU;
    bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
    return bits ^ (bits >> 16);
}

/* The key of the stream that starts `count` numbers further on. */
FORMULA uint32_t random_skip(uint32_t key, uint32_t count) { return key + count * 0x9e3779b9U; }

/* Number `counter` of the stream `key`. The result serves as the key of a sub-stream. */
FORMULA uint32_t random_bits(uint32_t key, uint32_t counter) {
    return random_mix(random_skip(key, counter));
}

typedef enum { STREAM_INIT, STREAM_SHUFFLE, STREAM_DROPOUT, STREAM_SPLIT, STREAM_DATA } Stream;

FORMULA uint32_t random_key(uint64_t seed, Stream stream) {
    return random_bits(random_mix((uint32_t)seed ^ random_bits(1, (uint32_t)(seed >> 32))), stream);
}

/* Uniform in [0, 1). */
FORMULA float random_unit(uint32_t key, uint32_t counter) {
    return (float)(random_bits(key, counter) >> 8) * 0x1p-24F;
}

/* Where a random permutation of [0, count) sends `index`; count is below 2^31. A GPU consumes
 * rows faster than a host can shuffle an array, so this is a Feistel network over a near-square
 * grid of at least `count` cells, repeated in the rare case that it lands past the end. */
FORMULA uint32_t random_permute(uint32_t key, uint32_t index, uint32_t count) {
#ifdef __CUDA_ARCH__
    const int low_bits = (32 - __clz((int)count)) / 2;
#else
    const int low_bits = (32 - __builtin_clz(count)) / 2;
#endif
    const uint32_t low_mask = (1U << low_bits) - 1;
    const uint32_t highs = (count + low_mask) >> low_bits;
    do {
        uint32_t high = index >> low_bits;
        uint32_t low = index & low_mask;
        for (uint32_t round = 0; round < 4; round += 2) {
            high += (uint32_t)((uint64_t)random_bits(key, 4 * low + round) * highs >> 32);
            if (high >= highs) high -= highs;
            low = (low + random_bits(key, 4 * high + round + 1)) & low_mask;
        }
        index = high << low_bits | low;
    } while (index >= count);
    return index;
}

#endif
