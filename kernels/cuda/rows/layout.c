/* Lays a small net out in a block's shared memory and registers. */
#include "kernels/cuda/rows/rows.h"

#include "kernels/cuda/fused/shared_memory.h"

static int bf16_cells(int rows, int columns) { return rows * columns * 2 / CELL; }

static void place_net(RowsNet *net) {
    net->second_weights = bf16_cells(net->width, net->layer[0].in_pad);
    net->end = weights_at(net, net->layers - 1) + bf16_cells(net->last_units, net->width);
    net->biases = take(&net->end, bf16_cells(2 * net->layers, net->width));
    /* A BiasProduct reads six cells past the biases, and must find finite values there. */
    net->selectors = take(&net->end, MAX_WGRAD_TILES * SELECTOR_CELLS);
}

static void place_buffers(Segment *segment, const RowsPlan *plan, int target_bytes) {
    const RowsNet *net = &plan->net;
    const int last = net->layers - 1;
    const int hidden = bf16_cells(TILE, net->width);
    int end = net->end;
    /* x comes first, because a wgrad reads a whole tile of it and so may read past its end. The
     * results from there are dropped. */
    segment->x_cells = bf16_cells(TILE, net->layer[0].in_pad);
    segment->x = take(&end, 2 * segment->x_cells);
    segment->y_cells = segment->top == last ? TILE * target_bytes / CELL : hidden;
    segment->y = take(&end, 2 * segment->y_cells);
    segment->last_delta = take(&end, segment->top == last ? bf16_cells(TILE, net->last_units) : 0);
    segment->saved = end - (2 * max_int(segment->lowest, 1) - 1) * hidden;
    end = saved_delta(segment, net->width, segment->top);
    segment->consumer_cells = end - net->end;
    segment->shared_bytes = (net->end + plan->row_consumers * segment->consumer_cells) * CELL;
}

static bool list_wgrad_tiles(Segment *segment, const RowsNet *net) {
    const bool narrow = segment->top == net->layers - 1 && net->last_units == PAD;
    segment->wgrad_tiles = narrow ? 0 : 1;
    for (int l = segment->top; l >= segment->lowest; l--) {
        const Layer *layer = &net->layer[l];
        const bool last = l == net->layers - 1;
        const int top_deltas = last ? segment->last_delta : segment->y;
        const int deltas = l == segment->top ? top_deltas : saved_delta(segment, net->width, l);
        const int inputs = l == 0 ? segment->x : saved_input(segment, net->width, l);
        for (int across = 0; across < (last ? TILE : layer->in_pad); across += TILE) {
            if (segment->wgrad_tiles == MAX_WGRAD_TILES) return false;
            segment->wgrad[segment->wgrad_tiles++] =
                (WgradTile){.layer = l,
                            .across = across,
                            .columns = last ? net->last_units : TILE,
                            .deltas = deltas,
                            .inputs = inputs + bf16_cells(TILE, across),
                            .in_pad = layer->in_pad,
                            .out_pad = layer->out_pad,
                            .first_weight = (int)layer->weight,
                            .first_bias = (int)layer->bias};
        }
    }
    return true;
}

/* Each segment takes as many layers as fit. */
static bool cut_segments(RowsPlan *plan, const Card *card, int target_bytes) {
    for (int top = plan->net.layers - 1; top >= 0;
         top = plan->segment[plan->segments++].lowest - 1) {
        Segment *fitting = &plan->segment[plan->segments];
        for (int lowest = top; lowest >= 0; lowest--) {
            Segment segment = {.lowest = lowest, .top = top};
            place_buffers(&segment, plan, target_bytes);
            if (segment.shared_bytes <= card->shared_bytes &&
                list_wgrad_tiles(&segment, &plan->net))
                *fitting = segment;
        }
        if (!fitting->wgrad_tiles) return false;
    }
    return true;
}

const char *lay_out_rows(RowsPlan *plan, const Plan *run, const Card *card, int row_consumers) {
    const Net *net = &run->net;
    if (net->layers == 1) return "there is no hidden layer";
    if (net->layers > ROWS_MAX_LAYERS) return "more than 10 layers";
    const int outputs = net->layer[net->layers - 1].out;
    if (outputs > TILE) return "more than 64 outputs";
    if (net->layer[0].in > (MAX_WGRAD_TILES - 1) * TILE) return "more than 256 inputs";
    int widest = 0;
    for (int l = 1; l < net->layers; l++) widest = max_int(widest, net->layer[l].in);
    if (!has_wgmma(card) && (widest > TILE || row_consumers > 1)) return "a layer is wider than 64";
    if (widest > 2 * TILE / row_consumers) return "a layer is wider than 128";

    *plan = (RowsPlan){.net = {.width = ceil_div(widest, TILE) * TILE,
                               .last_units = outputs > PAD ? TILE : PAD,
                               .layers = net->layers,
                               .first_bias = (int)net->first_bias,
                               .size = (int)net->size},
                       .row_consumers = row_consumers};
    for (int l = 0; l < net->layers; l++) plan->net.layer[l] = net->layer[l];
    place_net(&plan->net);
    return cut_segments(plan, card, target_bytes(&run->objective))
               ? NULL
               : "the net does not fit in shared memory";
}
