#include "model/tree.h"

#include <stdbool.h>

#include "base/integers.h"

Span tree_share(int parts, int rank, int ranks) {
    const int64_t each = (parts - 1) / ranks + 1;
    return (Span){(int)min_int64(rank * each, parts), (int)min_int64((rank + 1) * each, parts)};
}

/* A subtree's size divides its first part's number. Only the tree's end may cut one short. */
Span tree_subtree(int parts, Span span) {
    int64_t size = span.first ? span.first & -span.first : INT64_C(1) << 31;
    while ((int)min_int64(span.first + size, parts) > span.end) size /= 2;
    return (Span){span.first, (int)min_int64(span.first + size, parts)};
}

int tree_closes(int parts, int floor, Span subtree) {
    int closes = 0;
    for (int first = subtree.first; first > floor; closes++) {
        const int sibling = first & -first; /* the size of the subtree to the left */
        const int whole = subtree.end - first == sibling || subtree.end == parts;
        if (!whole || first - sibling < floor) break;
        first -= sibling;
    }
    return closes;
}

int tree_slots(int parts, Span share) {
    int slots = 1;
    for (int k = share.first, depth = 0; k < share.end; k++) {
        if (++depth > slots) slots = depth;
        depth -= tree_closes(parts, share.first, (Span){k, k + 1});
    }
    return slots;
}

void tree_push(SumOrder *order, int closes) {
    const int last = order->count++;
    order->closes[last] = (uint8_t)closes;
    for (int first = last - 1; first >= 0 && last - first < MAX_TERM_RUN; first--) {
        const int parts = last - first + 1;
        bool alike = closes >= tree_closes(parts, 0, (Span){parts - 1, parts});
        for (int k = 0; k < parts - 1; k++)
            alike &= order->closes[first + k] == tree_closes(parts, 0, (Span){k, k + 1});
        if (alike) order->run[first] = (uint8_t)(last - first);
    }
}

SumOrder tree_order(SlotSum sum) {
    SumOrder order = {.count = sum.below};
    for (int k = 0; k < sum.leaves; k++)
        tree_push(&order, tree_closes(sum.leaves, 0, (Span){k, k + 1}) +
                              (k == sum.leaves - 1 ? sum.below : 0));
    return order;
}
