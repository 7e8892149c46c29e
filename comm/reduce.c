#include "comm/reduce.h"

#include "base/grow.h"
#include "base/integers.h"
#include "comm/routes.h"

/* Below this, more messages cost more in latency than overlap or a sharded update saves. */
enum { BUCKET_FLOATS = 1 << 21 };

/* ---- The plan ---- */

/* From the last layer back, as the backward pass goes. The biases and the loss come last. */
static int list_buckets(Bucket *buckets, const Plan *plan) {
    const Net *net = &plan->net;
    const Chunks chunks = chunks_of(net);
    const int biases = (int)(net->first_bias / chunks.floats);
    int count = 0, end = biases;
    for (int l = net->layers - 1; plan->layer_by_layer && l > 0; l--) {
        const Span span = {ceil_div((int64_t)net->layer[l].weight, (int64_t)chunks.floats), end};
        if (span.first >= span.end || chunk_range(chunks, span).count < BUCKET_FLOATS) continue;
        buckets[count++] = (Bucket){span, l};
        end = span.first;
    }
    const bool several = count > 0;
    buckets[count++] = (Bucket){{0, several ? end : chunks.count}, 0};
    if (several) buckets[count++] = (Bucket){{biases, chunks.count}, 0};
    return count;
}

static bool tries_clique(const Ranks *ranks, Reduction reduction) {
    return reduction == REDUCE_CLIQUE ||
           (reduction == REDUCE_AUTO && ranks->count <= CLIQUE_RANKS &&
            ranks->local_count == ranks->count);
}

void reducer_plan(Plan *plan, const Ranks *ranks, Reduction reduction) {
    const int parts = tree_parts(plan->batch, plan->micro_batch);
    if (parts == 1 || ranks->count == 1) return;
    const Span share = tree_share(parts, ranks->rank, ranks->count);
    const bool clique = tries_clique(ranks, reduction), large = plan->net.size > BUCKET_FLOATS;
    plan->slots = tree_slots(parts, share);
    plan->parts_before = share.first;
    plan->parts_after = parts - share.end;
    plan->layer_by_layer = large && !clique;
    if (!clique && (!large || reduction == REDUCE_NCCL)) return;

    Bucket buckets[MAX_LAYERS + 1];
    plan->shard.count = list_buckets(buckets, plan);
    for (int i = 0; i < plan->shard.count; i++) {
        Range *range = &plan->shard.range[i];
        *range = chunk_range(chunks_of(&plan->net),
                             slice_of(buckets[i].chunks, ranks->rank, ranks->count));
        range->count = min_size(range->count, plan->net.size - range->first); /* less the loss */
    }
}

/* ---- Inside a step ---- */

/* The additions that the last pass left undone, so that they need not wait for its first layer. */
static Status close_own_subtrees(Reducer *reducer, Span chunks) {
    Backend *backend = reducer->backend;
    SlotSum sum = reducer->last;
    if (!sum.leaves) return STATUS_OK;
    if (reducer->transport.all_reduce) sum = (SlotSum){0, sum.first + sum.below, sum.leaves};
    const size_t first = chunk_start(reducer->chunks, chunks.first);
    SumTerms terms = {.order = tree_order(sum)};
    for (int t = 0; t < terms.order.count; t++)
        terms.at[t] = backend->ops.slot(backend, sum.first + t) + first;
    return reducer->transport.fold(reducer, (float *)terms.at[0], &terms, chunks, false);
}

static Status reduce(Reducer *reducer, Span chunks) {
    const Transport *transport = &reducer->transport;
    Backend *backend = reducer->backend;
    float *gradient = backend->ops.slot(backend, 0);
    const Range range = chunk_range(reducer->chunks, chunks);
    if (transport->fork) TRY(transport->fork(reducer));
    TRY(close_own_subtrees(reducer, chunks));
    if (transport->all_reduce) {
        TRY(transport->all_reduce(reducer, range));
        const SumTerms sum = {{.count = 1}, {gradient + range.first}};
        return transport->fold(reducer, gradient + range.first, &sum, chunks, true);
    }
    TRY(routes_scatter(reducer, chunks));
    const Spread sums[] = {{backend->sharded ? NULL : gradient, sizeof(float), range, false},
                           {reducer->squares, sizeof(double), {0, MAX_CHUNKS}, true}};
    return routes_gather(reducer, chunks, sums, transport->exchange);
}

void reducer_start(Reducer *reducer, int layer) {
    if (layer > 0 && !reducer->backend->layer_by_layer) return;
    for (; !reducer->transport.finish && reducer->sent < reducer->bucket_count; reducer->sent++) {
        const Bucket bucket = reducer->buckets[reducer->sent];
        if (bucket.layer < layer) return;
        if (!reducer->status) reducer->status = reduce(reducer, bucket.chunks);
    }
}

static Status end_reduction(Reducer *reducer) {
    reducer_start(reducer, 0);
    reducer->sent = 0;
    TRY(reducer->status);
    return reducer->transport.join ? reducer->transport.join(reducer) : STATUS_OK;
}

static Status gather_buckets(Reducer *reducer, Spread first, Spread second, Exchange exchange) {
    for (int i = 0; i < reducer->bucket_count; i++)
        TRY(routes_gather(reducer, reducer->buckets[i].chunks, (Spread[]){first, second},
                          exchange));
    return STATUS_OK;
}

/* In the precision that the kernels read, which for a bias is always fp32. */
static Status gather_weights(Reducer *reducer) {
    if (!reducer->backend->sharded) return STATUS_OK;
    const Net *net = &reducer->backend->plan.net;
    const size_t rounded = reducer->bf16_params ? net->first_bias : 0;
    return gather_buckets(
        reducer, (Spread){reducer->bf16_params, sizeof(uint16_t), {0, rounded}, false},
        (Spread){reducer->params, sizeof(float), {rounded, net->size - rounded}, false},
        reducer->transport.exchange);
}

static Status finish(Reducer *reducer) {
    if (reducer->transport.finish) return reducer->transport.finish(reducer);
    TRY(end_reduction(reducer));
    reducer->backend->ops.update(reducer->backend);
    return gather_weights(reducer);
}

void reducer_finish(Reducer *reducer) {
    if (!reducer->status) reducer->status = finish(reducer);
}

/* ---- Between calls ---- */

Status reducer_end_steps(Reducer *reducer) {
    const Transport *transport = &reducer->transport;
    TRY(reducer->status);
    if (!reducer->backend->sharded || !reducer->bf16_params) return STATUS_OK;
    const Spread weights = {
        reducer->params, sizeof(float), {0, reducer->backend->plan.net.first_bias}, false};
    TRY(transport->gather_params
            ? transport->gather_params(reducer)
            : gather_buckets(reducer, weights, (Spread){0}, transport->exchange));
    return transport->wait ? transport->wait(reducer) : STATUS_OK;
}

static Status exchange_on_hosts(Reducer *reducer, Message *messages, int n) {
    return ranks_exchange(reducer->ranks, messages, n);
}

static Status gather_moments(void *context, float *values) {
    Reducer *reducer = context;
    TRY(ranks_meet(reducer->ranks));
    const Spread moments = {values, sizeof *values, {0, reducer->chunks.size}, false};
    return gather_buckets(reducer, moments, (Spread){0}, exchange_on_hosts);
}

/* ---- Setting up ---- */

static Status connect_ranks(Reducer *reducer) {
    Backend *backend = reducer->backend;
    Ranks *ranks = reducer->ranks;
    reducer->bucket_count = list_buckets(reducer->buckets, &backend->plan);
    for (int i = 0; i < reducer->bucket_count; i++) {
        const Span chunks = reducer->buckets[i].chunks;
        const size_t most =
            ceil_div(chunks.end - chunks.first, ranks->count) * reducer->chunks.floats;
        if (most > reducer->longest_slice) reducer->longest_slice = most;
    }
    TRY(routes_plan(reducer));
    backend->waiter = reducer;
    if (backend->sharded) backend->gather_moments = gather_moments;
    reducer->transport.exchange = exchange_on_hosts;
    if (!backend->stream) return transport_host(reducer);
    TRY(transport_cuda(reducer));
    TRY(ranks_meet(ranks));
    ranks->entangled = true;
    if (reducer->transport.finish) return STATUS_OK;
    /* NCCL connects peers on first use, which must not happen while a step is being recorded. */
    TRY(end_reduction(reducer));
    TRY(gather_weights(reducer));
    return reducer->transport.wait(reducer);
}

Status reducer_open(Reducer **reducer, Ranks *ranks, Backend *backend, Reduction reduction) {
    if (reduction > REDUCE_ORDERED && !backend->stream)
        return fail(STATUS_USAGE, "ranks on CPUs take only --reduce ordered");
    if (reduction == REDUCE_AUTO && !(backend->stream && tries_clique(ranks, reduction)))
        reduction = REDUCE_ORDERED;
    TRY(NEW(*reducer, 1));
    const int parts = tree_parts(backend->plan.batch, backend->plan.micro_batch);
    **reducer = (Reducer){.ranks = ranks,
                          .backend = backend,
                          .reduction = reduction,
                          .parts = parts,
                          .share = tree_share(parts, ranks->rank, ranks->count),
                          .chunks = chunks_of(&backend->plan.net)};
    const Status status = parts > 1 && ranks->count > 1 ? connect_ranks(*reducer) : STATUS_OK;
    const bool fell_back = reduction == REDUCE_AUTO && *(*reducer)->why_no_clique;
    if (!status || !fell_back) return status;
    return fail(status, "%s. The run turned to NCCL as %s", error_message(),
                (*reducer)->why_no_clique);
}

void reducer_close(Reducer *reducer) {
    if (!reducer) return;
    if (reducer->transport.close) reducer->transport.close(reducer);
    reducer->backend->gather_moments = NULL;
    reducer->ranks->entangled = false;
    free(reducer);
}
