/* The CPU back end: opening it, choosing a path, and running steps. */
#include "kernels/cpu/cpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* With fewer products of a weight and a row than this, a worker costs more than it saves. */
enum { PRODUCTS_A_WORKER = 1 << 18, UPDATE_AS_ROWS = 16, GATHER_AS_WEIGHTS = 2048 };

const char *const cpu_paths[] = {"fused", "general", NULL};

static void cpu_close(Backend *backend) {
    pool_stop(&((Cpu *)backend)->pool);
    memory_free(&((Cpu *)backend)->memory);
    free(backend);
}

/* Only a run that validates needs the copy. */
static Status allocate_kept(Cpu *cpu, State state) {
    if (cpu->state[state]) return STATUS_OK;
    cpu->state[state] = memory_zeros(&cpu->memory, cpu->backend.plan.net.size, sizeof(float));
    return memory_check(&cpu->memory);
}

static Status cpu_write(Backend *backend, int seat, State state, const float *from) {
    (void)seat;
    Cpu *cpu = (Cpu *)backend;
    TRY(allocate_kept(cpu, state));
    memcpy(cpu->state[state], from, backend->plan.net.size * sizeof *from);
    if (state == STATE_PARAMS) pack_params(cpu);
    return STATUS_OK;
}

static Status cpu_read(Backend *backend, int seat, State state, float *to) {
    (void)seat;
    Cpu *cpu = (Cpu *)backend;
    TRY(allocate_kept(cpu, state));
    memcpy(to, cpu->state[state], backend->plan.net.size * sizeof *to);
    return memory_check(&cpu->memory);
}

static Status cpu_keep(Backend *backend, const bool *marked) {
    const float *params = ((Cpu *)backend)->state[STATE_PARAMS];
    return *marked ? cpu_write(backend, 0, STATE_KEPT, params) : STATUS_OK;
}

static Status cpu_assign(Backend *backend, int seat, const SeatPlan *given) {
    (void)seat;
    backend->plan.rule = given->rule;
    backend->plan.dropout = given->dropout;
    for (int split = 0; split < SPLITS && given->rows; split++)
        ((Cpu *)backend)->rows[split] = *given->rows;
    return STATUS_OK;
}

static Status cpu_attach(Backend *backend, Split split, const Rows *rows) {
    ((Cpu *)backend)->rows[split] = *rows;
    return STATUS_OK;
}

static Status cpu_run(Backend *backend, Split split, const Step *steps, StepResult *results, int n,
                      StepBody body, void *context) {
    Cpu *cpu = (Cpu *)backend;
    if (!cpu->rows[split].fill) return fail(STATUS_USAGE, "attach rows before running steps");
    const unsigned mode = denormals_off();
    for (int i = 0; i < n; i++) {
        cpu->step = &steps[i];
        cpu->result = &results[i];
        if (steps[i].rows) body(backend, split, context);
    }
    denormals_restore(mode);
    return STATUS_OK;
}

static float *cpu_slot(Backend *backend, int slot) { return ((Cpu *)backend)->slots[slot]; }

static void cpu_add_slot(Backend *backend, int into, int from) {
    Cpu *cpu = (Cpu *)backend;
    pool_add(cpu, (float *[]){cpu->slots[into], cpu->slots[from]}, 2,
             slot_size(&backend->plan.net));
}

static void cpu_update(Backend *backend) { pool_update((Cpu *)backend); }

/* What both paths need. */
static void allocate(Cpu *cpu) {
    Plan *plan = &cpu->backend.plan;
    const Net *net = &plan->net;
    Memory *memory = &cpu->memory;
    const size_t workers = (size_t)cpu->pool.workers;
    cpu->pool.shares = memory_zeros(memory, workers, sizeof(TaskRange));
    cpu->scratch =
        memory_scratch(memory, 2 * workers * BLOCK_ROWS * stride_for(BLOCK_COLUMNS), sizeof(float));
    cpu->span_squares = memory_scratch(memory, net->size / SPAN + 1, sizeof(double));
    for (int state = 0; state < STATES; state++)
        cpu->state[state] = memory_zeros(memory, net->size, sizeof(float));
    cpu->slots = memory_zeros(memory, (size_t)plan->slots, sizeof(float *));
    for (int slot = 0; slot < plan->slots && cpu->slots; slot++)
        cpu->slots[slot] = memory_scratch(memory, slot_size(net), sizeof(float));
    const float **quantiles = &plan->objective.quantiles;
    if (!*quantiles) return;
    const size_t outputs = (size_t)net->layer[net->layers - 1].out_pad;
    float *copy = memory_scratch(memory, outputs, sizeof(float));
    *quantiles = copy ? memcpy(copy, *quantiles, outputs * sizeof(float)) : NULL;
}

static int count_workers(const Plan *plan) {
    const size_t products =
        (plan->net.size + GATHER_AS_WEIGHTS) * ((size_t)plan->micro_batch + UPDATE_AS_ROWS);
    const size_t useful = products / PRODUCTS_A_WORKER;
    return max_int(1, useful < (size_t)plan->threads ? (int)useful : plan->threads);
}

bool cpu_has_bf16(void) { return choose_bf16_kernels() != NULL; }

/* bf16 costs a classifier of noisy data nothing, but blurs a regression on exact data. The shape
 * plays no part, so that a member of a sweep gets what it would get alone. */
static bool bf16_by_default(const Plan *plan) {
    return target_is_label(&plan->objective) && (!plan->path || strcmp(plan->path, "fused") == 0) &&
           bf16_beats_fp32();
}

static Status choose_precision(Cpu *cpu) {
    Plan *plan = &cpu->backend.plan;
    if (plan->or_fp32 && !bf16_by_default(plan)) plan->precision = PRECISION_FP32;
    if (plan->precision == PRECISION_FP32) return STATUS_OK;
    if (plan->precision == PRECISION_TF32)
        return fail(STATUS_USAGE, "tf32 needs a GPU: on the CPU, use --precision fp32");
    cpu->bf16 = choose_bf16_kernels();
    if (cpu->bf16) return STATUS_OK;
    return fail(STATUS_USAGE, "for bf16 this CPU lacks AVX512-BF16 or AMX: use --precision fp32");
}

static Status choose_path(Cpu *cpu, bool *fused) {
    Backend *backend = &cpu->backend;
    const char *forced = backend->plan.path;
    *fused = forced ? strcmp(forced, "fused") == 0 : cpu->bf16 || cpu->kernels != &portable_kernels;
    backend->path = cpu_paths[!*fused];
    backend->plan.path = forced ? backend->path : NULL; /* the caller's text may not last */
    if (forced && strcmp(forced, backend->path) != 0)
        return fail(STATUS_USAGE, "the CPU has no path \"%s\": use fused or general", forced);
    if (cpu->bf16 && !*fused)
        return fail(STATUS_USAGE, "the general CPU path trains in fp32 only: use the fused path");
    if (!forced && !*fused)
        (void)snprintf(backend->declined, sizeof backend->declined,
                       "fused: without AVX2 or NEON its products are slower than OpenBLAS's");
    return STATUS_OK;
}

static Status open_path(Cpu *cpu) {
    const Plan *plan = &cpu->backend.plan;
    bool fused = false;
    TRY(choose_precision(cpu));
    TRY(choose_path(cpu, &fused));
    (void)snprintf(cpu->backend.device, sizeof cpu->backend.device, "CPU, %d thread%s, %s",
                   cpu->pool.workers, cpu->pool.workers == 1 ? "" : "s",
                   cpu->bf16 ? cpu->bf16->name : cpu->kernels->name);
    /* Allocating fills the flat arrays, so they are counted first, with the caller's weights. */
    const size_t flat_arrays = STATES + (size_t)plan->slots + fused + 1;
    TRY(memory_fits(flat_arrays * plan->net.size * sizeof(float)));
    allocate(cpu);
    if (fused)
        fused_open(cpu);
    else
        TRY(general_open(cpu));
    TRY(memory_fits(cpu->memory.bytes));
    TRY(memory_check(&cpu->memory));
    if (cpu->bf16) pack_params(cpu); /* the rounded weights start as zeros too */
    return pool_start(&cpu->pool);
}

Status cpu_open(Backend **backend, const Plan *plan) {
    *backend = NULL;
    Cpu *cpu = aligned_alloc(_Alignof(Cpu), sizeof *cpu);
    if (!cpu) return fail(STATUS_MEMORY, "out of memory");
    *cpu = (Cpu){.backend = {.ops = {.close = cpu_close,
                                     .write = cpu_write,
                                     .read = cpu_read,
                                     .keep = cpu_keep,
                                     .assign = cpu_assign,
                                     .attach = cpu_attach,
                                     .run = cpu_run,
                                     .slot = cpu_slot,
                                     .add_slot = cpu_add_slot,
                                     .update = cpu_update},
                             .plan = *plan,
                             .seats = 1},
                 .pool = {.workers = count_workers(plan)},
                 .kernels = choose_kernels()};
    const Status status = open_path(cpu);
    if (status == STATUS_OK)
        *backend = &cpu->backend;
    else
        cpu_close(&cpu->backend);
    return status;
}
