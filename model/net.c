#include "model/net.h"

#include "base/integers.h"
#include "base/random.h"

#include <string.h>

Status net_layout(Net *net, const int *widths, int layers, Activation activation) {
    if (layers < 1 || layers > MAX_LAYERS)
        return fail(STATUS_USAGE, "a net has 1 to %d layers, not %d", MAX_LAYERS, layers);
    for (int l = 0; l <= layers; l++)
        if (widths[l] < 1 || widths[l] > MAX_WIDTH)
            return fail(STATUS_USAGE, "a layer is 1 to %d wide, not %d", MAX_WIDTH, widths[l]);

    if (activate(activation, 0).value != 0)
        return fail(STATUS_USAGE, "%s must give 0 at 0: see model/activation.h",
                    activation_name(activation));

    *net = (Net){.layers = layers, .activation = activation};
    for (int l = 0; l < layers; l++) {
        Layer *layer = &net->layer[l];
        *layer = (Layer){.in = widths[l],
                         .out = widths[l + 1],
                         .in_pad = round_up(widths[l], PAD),
                         .out_pad = round_up(widths[l + 1], PAD),
                         .weight = net->size};
        net->size += (size_t)layer->in_pad * (size_t)layer->out_pad;
    }
    net->first_bias = net->size;
    for (int l = 0; l < layers; l++) {
        net->layer[l].bias = net->size;
        net->size += (size_t)net->layer[l].out_pad;
    }
    if (net->size > MAX_PARAMS)
        return fail(STATUS_USAGE, "this net has %zu parameters, and the limit is %d", net->size,
                    MAX_PARAMS);
    return STATUS_OK;
}

void net_init(const Net *net, float *params, uint64_t seed) {
    memset(params, 0, net->size * sizeof *params);
    for (int l = 0; l < net->layers; l++) {
        const Layer *layer = &net->layer[l];
        const uint32_t layer_key = random_bits(random_key(seed, STREAM_INIT), (uint32_t)l);
        const float bound = 1 / sqrtf((float)layer->in);
        for (int unit = 0; unit < layer->out; unit++) {
            const uint32_t key = random_bits(layer_key, (uint32_t)unit);
            float *weights = params + layer->weight + (size_t)unit * (size_t)layer->in_pad;
            for (int i = 0; i < layer->in; i++)
                weights[i] = bound * (2 * random_unit(key, (uint32_t)i) - 1);
            params[layer->bias + (size_t)unit] =
                bound * (2 * random_unit(key, (uint32_t)layer->in) - 1);
        }
    }
}

size_t net_param_count(const Net *net) {
    size_t count = 0;
    for (int l = 0; l < net->layers; l++)
        count += (size_t)(net->layer[l].in + 1) * (size_t)net->layer[l].out;
    return count;
}
