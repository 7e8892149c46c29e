/* The general path: cuBLASLt does the GEMMs and our kernels the rest. It takes any shape, any
 * precision and any card from sm_80 on. Each arrow is a kernel, and each name is in global memory.
 *
 *   data     --gather-->  input[0]
 *   input[l] --GEMM-->    z  --activate-->  input[l + 1], slope[l]       for each layer, upwards
 *   outputs  --loss-->    delta
 *   delta    --backward-> delta x slope[l], bias gradient                for each layer, downwards
 *   delta    --GEMM-->    weight gradient (with input[l])
 *   delta    --GEMM-->    delta of the layer below (with the weights)
 *   gradient --squares--> norm  --update-->  weights, moments
 */
#include "kernels/cuda/general/blas.h"
#include "kernels/cuda/runtime/memory.h"

typedef struct {
    void *input; /* [rows, in_pad] */
    void *slope; /* [rows, out_pad]: z, then its slope; the last layer's holds fp32 outputs */
    BlasGemm forward, backward, gradient;
} GeneralLayer;

typedef struct {
    Blas blas;
    GeneralLayer layer[MAX_LAYERS];
    void *delta[2]; /* the loss's gradient by the outputs of even and odd layers */
    float *bias_sums;
    LossParts losses;
} GeneralPath;

static size_t value_bytes(const Cuda *cuda) { return cuda_format(cuda) == FORMAT_FP32 ? 4 : 2; }

static DeviceMatrix matrix(const Cuda *cuda, void *data, int width) {
    return (DeviceMatrix){data, cuda->backend.plan.micro_batch, width, cuda_format(cuda)};
}

static const void *weights(const Cuda *cuda, const Layer *layer) {
    const char *all = cuda->bf16_params ? cuda->bf16_params : (void *)cuda->state[STATE_PARAMS];
    return all + layer->weight * value_bytes(cuda);
}

static void queue_gemm(Cuda *cuda, const BlasGemm *gemm, void *out, const void *a, const void *b) {
    const GeneralPath *general = cuda->own;
    if (!cuda->status)
        cuda->status = blas_gemm(gemm, &general->blas, cuda->queue.stream, out, a, b);
}

static void gather(Backend *backend, Pass pass) {
    Cuda *cuda = cuda_of(backend);
    const GeneralPath *general = cuda->own;
    const DeviceMatrix x = matrix(cuda, general->layer[0].input, backend->plan.net.layer[0].in_pad);
    cuda_check(cuda, launch_gather(cuda->queue, x, cuda_batch(cuda, pass)));
}

static void forward(Backend *backend, Pass pass, int l) {
    Cuda *cuda = cuda_of(backend);
    const GeneralPath *general = cuda->own;
    const GeneralLayer *own = &general->layer[l];
    const Layer *layer = &backend->plan.net.layer[l];
    queue_gemm(cuda, &own->forward, own->slope, own->input, weights(cuda, layer));
    if (l == backend->plan.net.layers - 1) return;
    cuda_check(cuda, launch_activate(cuda->queue, matrix(cuda, own[1].input, layer->out_pad),
                                     own->slope, cuda->state[STATE_PARAMS] + layer->bias,
                                     cuda_units(cuda, pass.split), l, cuda_batch(cuda, pass)));
}

static void loss(Backend *backend, Pass pass) {
    Cuda *cuda = cuda_of(backend);
    const GeneralPath *general = cuda->own;
    const int l = backend->plan.net.layers - 1;
    const Layer *layer = &backend->plan.net.layer[l];
    cuda_check(cuda, launch_loss(cuda->queue, matrix(cuda, general->delta[l % 2], layer->out_pad),
                                 general->losses.part, general->layer[l].slope,
                                 cuda->state[STATE_PARAMS] + layer->bias,
                                 cuda_objective(cuda, pass.split), cuda_batch(cuda, pass)));
    cuda_finish_pass(cuda, pass, general->losses);
}

static void backward(Backend *backend, Pass pass, int l) {
    Cuda *cuda = cuda_of(backend);
    const GeneralPath *general = cuda->own;
    const GeneralLayer *own = &general->layer[l];
    const Layer *layer = &backend->plan.net.layer[l];
    const DeviceMatrix delta = matrix(cuda, general->delta[l % 2], layer->out_pad);
    float *slot = cuda_slot(backend, pass.slot);

    const int parts = bias_parts(delta.rows);
    cuda_check(cuda, launch_backward(cuda->queue, delta,
                                     parts > 1 ? general->bias_sums : slot + layer->bias,
                                     l == backend->plan.net.layers - 1 ? NULL : own->slope));
    if (parts > 1)
        cuda_check(cuda, launch_sum(cuda->queue, slot + layer->bias, NULL, general->bias_sums,
                                    (size_t)layer->out_pad, parts, 0));
    queue_gemm(cuda, &own->gradient, slot + layer->weight, delta.data, own->input);
    if (l > 0)
        queue_gemm(cuda, &own->backward, general->delta[(l - 1) % 2], delta.data,
                   weights(cuda, layer));
}

static Status plan_gemms(GeneralPath *general, const Net *net, int rows) {
    for (int l = 0; l < net->layers; l++) {
        GeneralLayer *own = &general->layer[l];
        const int in = net->layer[l].in_pad;
        const int out = net->layer[l].out_pad;
        TRY(blas_plan(&own->forward, &general->blas, (BlasOperand){rows, in, false},
                      (BlasOperand){out, in, true}, l == net->layers - 1));
        TRY(blas_plan(&own->gradient, &general->blas, (BlasOperand){rows, out, true},
                      (BlasOperand){rows, in, false}, true));
        if (l > 0)
            TRY(blas_plan(&own->backward, &general->blas, (BlasOperand){rows, out, false},
                          (BlasOperand){out, in, false}, false));
    }
    return STATUS_OK;
}

static Status open_general(Cuda *cuda) {
    GeneralPath *general = cuda->own;
    const Plan *plan = &cuda->backend.plan;
    const int last = plan->net.layers - 1;
    const size_t rows = (size_t)plan->micro_batch;
    size_t widest = 0;
    for (int l = 0; l <= last; l++) {
        const size_t in = (size_t)plan->net.layer[l].in_pad;
        const size_t out = (size_t)plan->net.layer[l].out_pad;
        general->layer[l].input = cuda_scratch(cuda, rows * in * value_bytes(cuda));
        general->layer[l].slope =
            cuda_scratch(cuda, rows * out * (l == last ? sizeof(float) : value_bytes(cuda)));
        if (out > widest) widest = out;
    }
    for (int i = 0; i < 2; i++)
        general->delta[i] = cuda_scratch(cuda, rows * widest * value_bytes(cuda));
    general->bias_sums =
        cuda_scratch(cuda, (size_t)bias_parts(plan->micro_batch) * widest * sizeof(float));
    general->losses.count = loss_parts(matrix(cuda, NULL, plan->net.layer[last].out_pad));
    general->losses.part = cuda_scratch(cuda, (size_t)general->losses.count * sizeof(LossPart));
    void *workspace = cuda_scratch(cuda, BLAS_WORKSPACE_BYTES);
    TRY(cuda_allocated(cuda));

    Ops *ops = &cuda->backend.ops;
    ops->gather = gather;
    ops->forward = forward;
    ops->loss = loss;
    ops->backward = backward;
    cuda->backend.layer_by_layer = true;
    TRY(blas_open(&general->blas, workspace, plan->precision));
    return plan_gemms(general, &plan->net, plan->micro_batch);
}

static void close_general(Cuda *cuda) {
    GeneralPath *general = cuda->own;
    for (int l = 0; l < cuda->backend.plan.net.layers; l++) {
        blas_free(&general->layer[l].forward);
        blas_free(&general->layer[l].backward);
        blas_free(&general->layer[l].gradient);
    }
    blas_close(&general->blas);
}

const Path general_path = {NULL, open_general, close_general, sizeof(GeneralPath), NULL};
