/* The work on flat arrays: adding gradients, their norm, and the optimizer. */
#include "kernels/cpu/cpu.h"

typedef struct {
    Cpu *cpu;
    float *const *arrays;
    int count;
    size_t n;
} Sum;

static int spans(size_t n) { return (int)((n + SPAN - 1) / SPAN); }

void add_in_pairs(const Cpu *cpu, float *const *arrays, int count, size_t first, size_t n) {
    for (int apart = 1; apart < count; apart *= 2)
        for (int i = 0; i + apart < count; i += 2 * apart)
            cpu->kernels->add(arrays[i] + first, arrays[i + apart] + first, n);
}

static void add_task(const void *context, int span, int worker) {
    (void)worker;
    const Sum *sum = context;
    const size_t first = (size_t)span * SPAN;
    add_in_pairs(sum->cpu, sum->arrays, sum->count, first, min_size(SPAN, sum->n - first));
}

void pool_add(Cpu *cpu, float *const *arrays, int count, size_t n) {
    if (count > 1) pool_run(&cpu->pool, spans(n), add_task, &(Sum){cpu, arrays, count, n});
}

static void squares_task(const void *context, int span, int worker) {
    (void)worker;
    const Cpu *cpu = context;
    const size_t first = (size_t)span * SPAN;
    cpu->span_squares[span] = cpu->kernels->sum_of_squares(
        cpu->slots[0] + first, min_size(SPAN, cpu->backend.plan.net.size - first));
}

/* The order of the additions depends on the number of parameters alone. */
static double gradient_norm(Cpu *cpu) {
    const int count = spans(cpu->backend.plan.net.size);
    pool_run(&cpu->pool, count, squares_task, cpu);
    double squares = 0;
    for (int span = 0; span < count; span++) squares += cpu->span_squares[span];
    return sqrt(squares);
}

/* A strip is the weights and biases of the fewest units that can be packed. */
static int strip_units(const Cpu *cpu, int layer, int unit) {
    return min_int(whole_tiles(cpu, PAD), cpu->backend.plan.net.layer[layer].out_pad - unit);
}

static int strips_in(const Cpu *cpu, int layer) {
    return ceil_div(cpu->backend.plan.net.layer[layer].out_pad, whole_tiles(cpu, PAD));
}

static void pack_strip(const Cpu *cpu, int layer, int unit) {
    if (cpu->bf16) round_weights(cpu, layer, unit, strip_units(cpu, layer, unit));
    if (cpu->packed)
        cpu->kernels->pack(cpu->packed, cpu->state[STATE_PARAMS],
                           &cpu->backend.plan.net.layer[layer], unit);
}

void pack_params(Cpu *cpu) {
    const Net *net = &cpu->backend.plan.net;
    for (int l = 0; l < net->layers; l++)
        for (int unit = 0; unit < net->layer[l].out_pad; unit += whole_tiles(cpu, PAD))
            pack_strip(cpu, l, unit);
}

static void update_range(const Cpu *cpu, size_t first, size_t n) {
    const Plan *plan = &cpu->backend.plan;
    const Coefs coefs = cpu->step->coefs;
    cpu->kernels->update(cpu->state, cpu->slots[0], first, n,
                         clip_factor(plan->rule.clip, cpu->result->norm), plan->rule, coefs,
                         decay_of(plan->rule, coefs, first >= plan->net.first_bias));
}

/* A strip is packed while it is still in the cache. */
static void update_task(const void *context, int strip, int worker) {
    (void)worker;
    const Cpu *cpu = context;
    const Layer *layers = cpu->backend.plan.net.layer;
    int l = 0;
    for (; strip >= strips_in(cpu, l); l++) strip -= strips_in(cpu, l);
    const int unit = strip * whole_tiles(cpu, PAD);
    const size_t in = (size_t)layers[l].in_pad, units = (size_t)strip_units(cpu, l, unit);
    update_range(cpu, layers[l].weight + (size_t)unit * in, units * in);
    update_range(cpu, layers[l].bias + (size_t)unit, units);
    pack_strip(cpu, l, unit);
}

void pool_update(Cpu *cpu) {
    const Net *net = &cpu->backend.plan.net;
    *cpu->result = (StepResult){.norm = gradient_norm(cpu), .loss = cpu->slots[0][net->size]};
    int strips = 0;
    for (int l = 0; l < net->layers; l++) strips += strips_in(cpu, l);
    if (norm_is_finite(cpu->result->norm)) pool_run(&cpu->pool, strips, update_task, cpu);
}
