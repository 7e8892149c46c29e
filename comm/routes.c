#include "comm/routes.h"

#include "base/integers.h"

/* A smaller gradient would take longer over a relay's extra exchange than over the network. */
enum { RELAYED_FLOATS = 1 << 17 };

static int length(Span span) { return span.end - span.first; }

static bool contains(Span span, int item) { return item >= span.first && item < span.end; }

/* Between equal machines, a slice goes to and from the same place in each. */
static int relay_in(Span machine, int owner) {
    return contains(machine, owner) ? owner : machine.first + owner % length(machine);
}

/* ---- Planning ---- */

/* Only neighbouring ranks have neighbouring micro-batches, so only they count as a machine. */
static void list_machines(Reducer *reducer) {
    const Ranks *ranks = reducer->ranks;
    const bool relayed = reducer->chunks.size >= RELAYED_FLOATS;
    for (Span run = {0, 1}; run.first < ranks->count; run = (Span){run.end, run.end + 1}) {
        while (relayed && run.end < ranks->count && ranks->host[run.end] == ranks->host[run.first])
            run.end++;
        for (int rank = run.first; rank < run.end; rank++) reducer->routes.machine[rank] = run;
    }
}

/* Lists the ranks' subtrees that make up one of a machine's. Returns false if they are too many. */
static bool list_terms(Reducer *reducer, Span parts) {
    Routes *routes = &reducer->routes;
    const int ranks = reducer->ranks->count, each = tree_share(reducer->parts, 0, ranks).end;
    MachineTerm whole = {.terms.first = routes->order.count,
                         .closes = tree_closes(reducer->parts, 0, parts)};
    while (parts.first < parts.end) {
        const int t = routes->order.count, rank = parts.first / each;
        if (t == MAX_TERMS) return false;
        const Span subtree = tree_subtree(
            reducer->parts, (Span){parts.first, tree_share(reducer->parts, rank, ranks).end});
        routes->holder[t].rank = rank;
        routes->holder[t].slot = parts.first % each ? routes->holder[t - 1].slot + 1 : 0;
        tree_push(&routes->order, tree_closes(reducer->parts, 0, subtree));
        parts.first = subtree.end;
    }
    whole.terms.end = routes->order.count;
    routes->machine_term[routes->machine_terms++] = whole;
    return true;
}

Status routes_plan(Reducer *reducer) {
    Routes *routes = &reducer->routes;
    const int ranks = reducer->ranks->count, parts = reducer->parts, own = reducer->ranks->rank;
    list_machines(reducer);
    bool fits = true;
    for (int rank = 0; rank < ranks; rank = routes->machine[rank].end) {
        const int first = routes->order.count;
        Span left = {tree_share(parts, rank, ranks).first,
                     tree_share(parts, routes->machine[rank].end - 1, ranks).end};
        for (; fits && left.first < left.end; left.first = tree_subtree(parts, left).end)
            fits = list_terms(reducer, tree_subtree(parts, left));
        if (contains(routes->machine[rank], own))
            routes->local_terms = (Span){first, routes->order.count};
    }
    const int local = length(routes->machine[own]);
    const int relayed = local > 1 && local < ranks ? ceil_div(ranks, local) : 0;
    routes->inboxes = routes->order.count + relayed * length(routes->local_terms);
    int sent = 0;
    for (int t = 0; t < routes->order.count; t++) sent += routes->holder[t].rank == own ? ranks : 0;
    if (fits && routes->inboxes + sent <= MAX_MESSAGES) return STATUS_OK;
    return fail(STATUS_USAGE,
                "%d micro-batches split unevenly over %d ranks: choose a --micro-batch"
                " that gives each rank 1, 2, 4, 8... of them",
                parts, ranks);
}

/* ---- Messages. Every rank goes through all of them in one order, and posts its own. ---- */

static bool concerns_us(const Reducer *reducer, int from, int to) {
    return from != to && (from == reducer->ranks->rank || to == reducer->ranks->rank);
}

static void post(Reducer *reducer, int from, int to, void *data, size_t bytes) {
    const bool send = from == reducer->ranks->rank;
    if (bytes)
        reducer->messages[reducer->posted++] = (Message){send ? to : from, send, data, bytes};
}

static Status flush(Reducer *reducer, Exchange exchange) {
    const int count = reducer->posted;
    reducer->posted = 0;
    return count ? exchange(reducer, reducer->messages, count) : STATUS_OK;
}

/* ---- The scatter ---- */

typedef struct {
    int owner;
    Span chunks;
    Range floats;
} Slice;

static Slice slice_for(const Reducer *reducer, Span bucket, int owner) {
    const Span chunks = slice_of(bucket, owner, reducer->ranks->count);
    return (Slice){owner, chunks, chunk_range(reducer->chunks, chunks)};
}

/* A rank has an inbox for every term of its own slice, then for local terms of those it relays. */
static float *inbox_of(const Reducer *reducer, int t, Slice slice) {
    const Routes *routes = &reducer->routes;
    const int own = reducer->ranks->rank, turn = slice.owner / length(routes->machine[own]);
    if (slice.owner != own)
        t += routes->order.count + turn * length(routes->local_terms) - routes->local_terms.first;
    return reducer->inbox + t * reducer->longest_slice;
}

/* Where this rank has a term's slice, or will get it. */
static float *term_at(const Reducer *reducer, int t, Slice slice) {
    if (reducer->routes.holder[t].rank != reducer->ranks->rank) return inbox_of(reducer, t, slice);
    Backend *backend = reducer->backend;
    return backend->ops.slot(backend, reducer->routes.holder[t].slot) + slice.floats.first;
}

/* The rank that adds up a machine's subtree in this slice. A lone term needs no relay. */
static int adder_of(const Routes *routes, const MachineTerm *whole, Slice slice) {
    if (length(whole->terms) == 1) return slice.owner;
    return relay_in(routes->machine[routes->holder[whole->terms.first].rank], slice.owner);
}

/* Posts the terms' ways to rank `to`, which appends them to `sum`. */
static void bring_terms(Reducer *reducer, Span terms, Slice slice, int to, SumTerms *sum) {
    const Routes *routes = &reducer->routes;
    for (int t = terms.first; t < terms.end; t++) {
        if (concerns_us(reducer, routes->holder[t].rank, to))
            post(reducer, routes->holder[t].rank, to, term_at(reducer, t, slice),
                 slice.floats.count * sizeof(float));
        if (to != reducer->ranks->rank || !sum) continue;
        sum->at[sum->order.count] = term_at(reducer, t, slice);
        tree_push(&sum->order, routes->order.closes[t]);
    }
}

/* The result is in the inbox of the subtree's first term. */
static Status sum_as_relay(Reducer *reducer, const MachineTerm *whole, Slice slice) {
    SumTerms sum = {0};
    for (int t = whole->terms.first; t < whole->terms.end; t++) {
        const int outside = t == whole->terms.end - 1 ? whole->closes : 0;
        sum.at[sum.order.count] = term_at(reducer, t, slice);
        tree_push(&sum.order, reducer->routes.order.closes[t] - outside);
    }
    return reducer->transport.fold(reducer, inbox_of(reducer, whole->terms.first, slice), &sum,
                                   slice.chunks, false);
}

typedef enum { TO_RELAYS, RELAYS_SUM, TO_OWNERS } Leg;

/* One leg of a machine's subtree on its way to the slice's owner, which appends it to `sum`. */
static Status travel(Reducer *reducer, Leg leg, const MachineTerm *whole, Slice slice,
                     SumTerms *sum) {
    const int own = reducer->ranks->rank, adder = adder_of(&reducer->routes, whole, slice);
    if (adder == slice.owner) {
        if (leg == TO_OWNERS) bring_terms(reducer, whole->terms, slice, adder, sum);
    } else if (leg == TO_RELAYS) {
        bring_terms(reducer, whole->terms, slice, adder, NULL);
    } else if (leg == RELAYS_SUM) {
        if (adder == own) return sum_as_relay(reducer, whole, slice);
    } else if (concerns_us(reducer, adder, slice.owner)) {
        float *at = inbox_of(reducer, whole->terms.first, slice);
        post(reducer, adder, slice.owner, at, slice.floats.count * sizeof(float));
        if (slice.owner != own) return STATUS_OK;
        sum->at[sum->order.count] = at;
        tree_push(&sum->order, whole->closes);
    }
    return STATUS_OK;
}

Status routes_scatter(Reducer *reducer, Span bucket) {
    const Routes *routes = &reducer->routes;
    SumTerms sum = {0};
    for (Leg leg = TO_RELAYS; leg <= TO_OWNERS; leg++) {
        for (int owner = 0; owner < reducer->ranks->count; owner++) {
            const Slice slice = slice_for(reducer, bucket, owner);
            for (int i = 0; slice.floats.count && i < routes->machine_terms; i++)
                TRY(travel(reducer, leg, &routes->machine_term[i], slice, &sum));
        }
        TRY(flush(reducer, reducer->transport.exchange));
    }
    const Slice ours = slice_for(reducer, bucket, reducer->ranks->rank);
    float *out = reducer->backend->ops.slot(reducer->backend, 0) + ours.floats.first;
    return ours.floats.count ? reducer->transport.fold(reducer, out, &sum, ours.chunks, true)
                             : STATUS_OK;
}

/* ---- The gather ---- */

static void post_slice(Reducer *reducer, int from, int to, const Spread arrays[2], Slice slice) {
    for (const Spread *array = arrays; concerns_us(reducer, from, to) && array < arrays + 2;
         array++) {
        const Range all =
            array->by_chunk ? (Range){slice.chunks.first, length(slice.chunks)} : slice.floats;
        const size_t first = all.first > array->items.first ? all.first : array->items.first;
        const size_t end = min_size(all.first + all.count, array->items.first + array->items.count);
        if (array->data && first < end)
            post(reducer, from, to, (char *)array->data + first * array->item_bytes,
                 (end - first) * array->item_bytes);
    }
}

Status routes_gather(Reducer *reducer, Span bucket, const Spread arrays[2], Exchange exchange) {
    const int ranks = reducer->ranks->count;
    const Span *machine = reducer->routes.machine, ours = machine[reducer->ranks->rank];
    for (int owner = 0; owner < ranks; owner++) {
        const Slice slice = slice_for(reducer, bucket, owner);
        for (int rank = 0; rank < ranks; rank = machine[rank].end)
            post_slice(reducer, owner, relay_in(machine[rank], owner), arrays, slice);
    }
    TRY(flush(reducer, exchange));
    for (int owner = 0; owner < ranks; owner++) {
        const Slice slice = slice_for(reducer, bucket, owner);
        for (int rank = ours.first; rank < ours.end; rank++)
            post_slice(reducer, relay_in(ours, owner), rank, arrays, slice);
    }
    return flush(reducer, exchange);
}
