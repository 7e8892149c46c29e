#include "comm/reduce.h"

#include "base/grow.h"

/* Smaller messages cost more in latency than overlapping them saves. */
enum { BUCKET_FLOATS = 1 << 21 };

void reducer_plan(Plan *plan, const Ranks *ranks) {
    const int parts = tree_parts(plan->batch, plan->micro_batch);
    const Span share = tree_share(parts, ranks->rank, ranks->count);
    plan->slots = tree_slots(parts, share);
    plan->parts_before = parts > 1 ? share.first : 0;
    plan->parts_after = parts > 1 ? parts - share.end : 0;
    plan->layer_by_layer = parts > 1 && plan->net.size > BUCKET_FLOATS;
}

static float *slot_at(const Reducer *reducer, int slot, size_t first) {
    return reducer->backend->ops.slot(reducer->backend, slot) + first;
}

/* ---- One bucket ---- */

/* The additions that the last pass left undone, so that they need not wait for its first layer. */
static Status close_own_subtrees(Reducer *reducer, Bucket bucket) {
    if (reducer->bottom == reducer->top) return STATUS_OK;
    Terms terms = {0};
    for (int slot = reducer->bottom; slot <= reducer->top; slot++)
        terms.at[terms.count++] = slot_at(reducer, slot, bucket.first);
    terms.closes[terms.count - 1] = (uint8_t)(terms.count - 1);
    return reducer->transport.fold(reducer, slot_at(reducer, reducer->bottom, bucket.first), &terms,
                                   bucket.count);
}

static Bucket slice_of(const Reducer *reducer, Bucket bucket, int rank) {
    const Span span = tree_share((int)(bucket.count / PAD), rank, reducer->ranks->count);
    return (Bucket){.first = bucket.first + (size_t)span.first * PAD,
                    .count = (size_t)(span.end - span.first) * PAD};
}

static Message slice_message(const Reducer *reducer, int peer, bool send, int slot, Bucket slice) {
    return (Message){peer, send, slot_at(reducer, slot, slice.first), slice.count * sizeof(float)};
}

/* Sends each rank its slice of our subtrees, and points the terms at our slice of all of them. */
static Status scatter(Reducer *reducer, Bucket bucket, Bucket ours) {
    const int rank = reducer->ranks->rank;
    Message *next = reducer->messages;
    for (int t = 0; t < reducer->terms.count; t++) {
        const int owner = reducer->owner[t].rank, slot = reducer->owner[t].slot;
        float *at = owner == rank ? slot_at(reducer, slot, ours.first)
                                  : reducer->inbox + t * reducer->longest_slice;
        reducer->terms.at[t] = at;
        if (owner != rank) *next++ = (Message){owner, false, at, ours.count * sizeof(float)};
        for (int peer = 0; owner == rank && peer < reducer->ranks->count; peer++)
            if (peer != rank)
                *next++ = slice_message(reducer, peer, true, slot, slice_of(reducer, bucket, peer));
    }
    return reducer->transport.exchange(reducer, reducer->messages, (int)(next - reducer->messages));
}

static Status all_gather(Reducer *reducer, Bucket bucket, Bucket ours) {
    Message *next = reducer->messages;
    for (int peer = 0; peer < reducer->ranks->count; peer++) {
        if (peer == reducer->ranks->rank) continue;
        *next++ = slice_message(reducer, peer, false, 0, slice_of(reducer, bucket, peer));
        *next++ = slice_message(reducer, peer, true, 0, ours);
    }
    return reducer->transport.exchange(reducer, reducer->messages, (int)(next - reducer->messages));
}

static Status reduce(Reducer *reducer, Bucket bucket) {
    const Transport *transport = &reducer->transport;
    if (transport->fork) TRY(transport->fork(reducer));
    TRY(close_own_subtrees(reducer, bucket));
    if (transport->all_reduce) return transport->all_reduce(reducer, bucket);

    const Bucket ours = slice_of(reducer, bucket, reducer->ranks->rank);
    TRY(scatter(reducer, bucket, ours));
    if (ours.count)
        TRY(transport->fold(reducer, slot_at(reducer, 0, ours.first), &reducer->terms, ours.count));
    return all_gather(reducer, bucket, ours);
}

void reducer_start(Reducer *reducer, int layer) {
    for (; reducer->sent < reducer->bucket_count; reducer->sent++) {
        const Bucket bucket = reducer->buckets[reducer->sent];
        if (bucket.layer < layer) return;
        if (!reducer->status) reducer->status = reduce(reducer, bucket);
    }
}

void reducer_finish(Reducer *reducer) {
    reducer_start(reducer, 0);
    reducer->sent = 0;
    if (!reducer->status && reducer->transport.join)
        reducer->status = reducer->transport.join(reducer);
}

/* ---- Setting up ---- */

static Status list_terms(Reducer *reducer) {
    const Ranks *ranks = reducer->ranks;
    Terms *terms = &reducer->terms;
    int own = 0;
    for (int rank = 0; rank < ranks->count; rank++) {
        Span left = tree_share(reducer->parts, rank, ranks->count);
        for (int slot = 0; left.first < left.end; slot++, terms->count++) {
            if (terms->count == MAX_TERMS || (slot + 1) * ranks->count > MAX_MESSAGES - MAX_TERMS)
                return fail(STATUS_USAGE,
                            "%d micro-batches split unevenly over %d ranks: choose a --micro-batch"
                            " that gives each rank 1, 2, 4, 8... of them",
                            reducer->parts, ranks->count);
            const Span subtree = tree_subtree(reducer->parts, left);
            terms->closes[terms->count] = (uint8_t)tree_closes(reducer->parts, 0, subtree);
            reducer->owner[terms->count].rank = rank;
            reducer->owner[terms->count].slot = slot;
            own += rank == ranks->rank;
            left.first = subtree.end;
        }
    }
    if (!own) return STATUS_OK;
    const Span last = {reducer->share.end - 1, reducer->share.end};
    reducer->top = own - 1 + tree_closes(reducer->parts, reducer->share.first, last);
    reducer->bottom = reducer->reduction == REDUCE_NCCL ? 0 : own - 1; /* NCCL takes one array */
    return STATUS_OK;
}

/* From the last layer back, as the backward pass goes. The biases and the loss follow at the end.
 */
static void list_buckets(Reducer *reducer) {
    const Backend *backend = reducer->backend;
    const Net *net = &backend->plan.net;
    Bucket *next = reducer->buckets;
    size_t end = net->first_bias;
    const bool overlap = backend->plan.layer_by_layer && backend->layer_by_layer;
    for (int l = net->layers - 1; overlap && l > 0; l--) {
        const size_t first = net->layer[l].weight;
        if (end - first < BUCKET_FLOATS) continue;
        *next++ = (Bucket){first, end - first, l};
        end = first;
    }
    if (next == reducer->buckets)
        end = slot_size(net);
    else
        *next++ = (Bucket){net->first_bias, slot_size(net) - net->first_bias, 0};
    *next++ = (Bucket){0, end, 0};
    reducer->bucket_count = (int)(next - reducer->buckets);
    for (const Bucket *bucket = reducer->buckets; bucket < next; bucket++)
        if (slice_of(reducer, *bucket, 0).count > reducer->longest_slice)
            reducer->longest_slice = slice_of(reducer, *bucket, 0).count;
}

static Status connect_ranks(Reducer *reducer) {
    TRY(list_terms(reducer));
    list_buckets(reducer);
    if (!reducer->backend->stream) return transport_host(reducer);
    TRY(transport_cuda(reducer));
    /* NCCL connects peers on first use, which must not happen while a step is being recorded. */
    TRY(ranks_meet(reducer->ranks));
    reducer->ranks->entangled = true;
    reducer_finish(reducer);
    TRY(reducer->status);
    return reducer->transport.wait(reducer);
}

Status reducer_open(Reducer **reducer, Ranks *ranks, Backend *backend, Reduction reduction) {
    if (reduction != REDUCE_ORDERED && !backend->stream)
        return fail(STATUS_USAGE, "ranks on CPUs take only --reduce ordered");
    TRY(NEW(*reducer, 1));
    const int parts = tree_parts(backend->plan.batch, backend->plan.micro_batch);
    **reducer = (Reducer){.ranks = ranks,
                          .backend = backend,
                          .reduction = reduction,
                          .parts = parts,
                          .share = tree_share(parts, ranks->rank, ranks->count)};
    return parts > 1 ? connect_ranks(*reducer) : STATUS_OK;
}

void reducer_close(Reducer *reducer) {
    if (!reducer) return;
    if (reducer->transport.close) reducer->transport.close(reducer);
    reducer->ranks->entangled = false;
    free(reducer);
}
