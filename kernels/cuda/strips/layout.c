/* Lays the top of a net out in a block's shared memory. */
#include "kernels/cuda/strips/strips.h"

#include "kernels/cuda/fused/shared_memory.h"

static int tiles_of(const StripLayer *layer) { return layer->down * layer->across; }

/* Places everything but the weights, from `end` on. Returns the new end. */
static int place_buffers(StripPlan *plan, int end) {
    const int tile_bytes = plan->rows * TILE * 2, last = plan->layers - 1;
    /* A layer's input is done with once the next one's is written, so two buffers take turns. */
    int bytes[2] = {0};
    bytes[plan->layers % 2] =
        plan->rows * (plan->layer[last].down * TILE + STRIP_SKEW) * (int)sizeof(float);
    for (int i = 0; i <= last; i++)
        bytes[i % 2] = max_int(bytes[i % 2], plan->layer[i].across * tile_bytes);
    const int values[2] = {end, end + ceil_div(bytes[0], 128) * 128};
    end = values[1] + ceil_div(bytes[1], 128) * 128;
    for (int i = 0; i <= last; i++) {
        StripLayer *layer = &plan->layer[i];
        layer->input = values[i % 2];
        layer->output = values[(i + 1) % 2];
        layer->delta = take(&end, layer->down * tile_bytes);
        layer->below = i ? layer[-1].delta : 0;
    }
    for (int i = 0; i <= last; i++)
        plan->layer[i].bias = take(&end, plan->layer[i].units * (int)sizeof(float));
    plan->targets = take(&end, plan->rows * plan->target_bytes);
    return end;
}

/* Each GEMM starts with the consumer that has been idle longest, so that it is already waiting when
 * its input is ready. */
static void assign_consumers(StripPlan *plan) {
    int tiles = 0;
    for (int i = 0; i < plan->layers; i++)
        plan->layer[i].first_consumer[FORWARD] =
            take(&tiles, plan->layer[i].down) % STRIP_CONSUMERS;
    tiles = STRIP_LOSS_PARTS(plan->rows) / 4; /* the consumers that compute the loss */
    for (int i = plan->layers - 1; i > 0; i--)
        plan->layer[i].first_consumer[BACKWARD] =
            take(&tiles, plan->layer[i].across) % STRIP_CONSUMERS;
}

bool plan_strips(StripPlan *plan, const Plan *run, const Card *card, int lowest, int rows,
                 int splits) {
    const Net *net = &run->net;
    const int most_slots = card->shared_bytes / TILE_BYTES;
    const int layers = net->layers - lowest;
    *plan = (StripPlan){.rows = rows, .lowest = lowest, .layers = layers, .splits = splits};
    int largest = 0;
    for (int i = 0; i < layers; i++) {
        const Layer *whole = &net->layer[lowest + i];
        StripLayer *layer = &plan->layer[i];
        *layer = (StripLayer){.units = whole->out_pad,
                              .down = ceil_div(whole->out_pad, TILE),
                              .across = i == 0 && splits ? 0 : ceil_div(whole->in_pad, TILE),
                              .first_tile = plan->tiles};
        if (layer->down > most_slots || layer->across > most_slots) return false;
        plan->tiles += tiles_of(layer);
        largest = max_int(largest, tiles_of(layer));
    }
    plan->target_bytes = target_bytes(&run->objective);
    const int spare = card->shared_bytes - place_buffers(plan, sizeof(StripHeader));
    plan->slots = min_int(plan->tiles, spare / TILE_BYTES);
    if (plan->slots < largest) return false;
    plan->shared_bytes = place_buffers(plan, (int)sizeof(StripHeader) + plan->slots * TILE_BYTES);
    assign_consumers(plan);
    for (int i = 0; i < layers; i++)
        plan->layer[i].first_slot = plan->layer[i].first_tile % plan->slots;
    return true;
}
