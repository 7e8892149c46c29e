#include "comm/tree.h"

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
