/* Gradients in host memory, which travel over the ranks' own link. */
#include <string.h>

#include "base/grow.h"
#include "comm/reduce.h"

enum { BLOCK = 512 }; /* floats; the stack stays in the first-level cache */

static void fold_block(float *out, const SumTerms *terms, size_t first, size_t count) {
    float sums[MAX_TREE_DEPTH][BLOCK];
    const float *stack[MAX_TREE_DEPTH] = {0};
    int depth = 0;
    for (int t = 0; t < terms->order.count; t++) {
        const float *top = (const float *)terms->at[t] + first;
        for (int closes = terms->order.closes[t]; closes > 0 && depth > 0; closes--) {
            const float *left = stack[--depth];
#pragma omp simd
            for (size_t i = 0; i < count; i++) sums[depth][i] = left[i] + top[i];
            top = sums[depth];
        }
        stack[depth++] = top;
    }
    if (stack[0] && stack[0] != out + first) memmove(out + first, stack[0], count * sizeof *out);
}

static Status fold(Reducer *reducer, float *out, const SumTerms *terms, Span chunks, bool whole) {
    (void)whole;
    const size_t count = chunk_range(reducer->chunks, chunks).count;
    for (size_t first = 0; first < count; first += BLOCK)
        fold_block(out, terms, first, count - first < BLOCK ? count - first : BLOCK);
    return STATUS_OK;
}

static void close_host(Reducer *reducer) { free(reducer->inbox); }

Status transport_host(Reducer *reducer) {
    reducer->transport.fold = fold;
    reducer->transport.close = close_host;
    return NEW(reducer->inbox, reducer->routes.inboxes * reducer->longest_slice);
}
