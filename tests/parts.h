/* Made-up gradients of micro-batches, and their sum by the tree's definition. */
#ifndef MLPC_TESTS_PARTS_H
#define MLPC_TESTS_PARTS_H

#include <sys/socket.h>

#include "base/random.h"

/* Signs and sizes vary, so that any other order of additions rounds differently. */
static inline float part_value(int part, size_t i) {
    const uint32_t bits = random_bits((uint32_t)part + 1, (uint32_t)i);
    return (float)(int32_t)bits / (float)(1U << (16 + bits % 8));
}

/* The left side takes the largest power of two that leaves something for the right. */
static inline float parts_sum(int first, int count, size_t i) {
    if (count == 1) return part_value(first, i);
    int left = 1;
    while (2 * left < count) left *= 2;
    return parts_sum(first, left, i) + parts_sum(first + left, count - left, i);
}

enum { TEST_RANKS = 9 };

/* sockets[r][peer] is rank r's end. Returns 0 if all went well. */
static inline int connect_all(int sockets[][TEST_RANKS], int ranks) {
    for (int rank = 0; rank < ranks; rank++)
        for (int peer = 0, ends[2]; peer < rank; peer++) {
            if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) return -1;
            sockets[rank][peer] = ends[0];
            sockets[peer][rank] = ends[1];
        }
    return 0;
}

#endif
