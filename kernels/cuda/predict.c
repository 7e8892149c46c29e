/* Prediction on a GPU, through cuBLASLt. Every GEMM has the same number of rows, however many are
 * in use, so that cuBLASLt always picks the same algorithm and a row gives the same bits alone and
 * among others. */
#include "kernels/gpu_predict.h"

#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>

#include "base/grow.h"
#include "kernels/cuda/general/blas.h"
#include "kernels/cuda/runtime/device.h"

enum { WORKSPACES = 16, PINNED_FLOATS = 1 << 20, HIDDEN_FLOATS = 1 << 24, ROW_MULTIPLE = 128 };

typedef struct Pool Pool;

/* Each is set up on first use, since pinning memory is slow. */
typedef struct {
    GpuWorkspace workspace;
    Pool *pool;
    atomic_bool busy;
    cudaStream_t stream;
    float *device; /* x, a hidden layer's outputs, a GEMM's result, and cuBLASLt's workspace */
} OwnWorkspace;

typedef struct {
    Net net;
    float *params;    /* on the device */
    float *last_bias; /* on the host */
    BlasGemm gemm[MAX_LAYERS];
} DeviceNet;

struct Pool {
    GpuPredictor predictor;
    DeviceNet *nets;
    int count, gpu;
    size_t x_floats, out_pad; /* the first is room for any net's inputs */
    size_t matrix_floats;     /* room for any layer's outputs */
    Blas blas;
    sem_t idle;
    OwnWorkspace workspace[WORKSPACES];
};

static Status allocate(float **data, size_t bytes) {
    const Status status = cuda_status(cudaMalloc((void **)data, bytes));
    if (status != STATUS_MEMORY) return status;
    size_t left = 0, total = 0;
    TRY(cuda_status(cudaMemGetInfo(&left, &total)));
    return fail(STATUS_MEMORY,
                "out of GPU memory: predicting needs %zu MiB more and %zu MiB are free; "
                "try fewer --threads, or the CPU",
                (bytes >> 20) + 1, left >> 20);
}

static Status queue_layers(const OwnWorkspace *own, const DeviceNet *net, float *values,
                           float *sums) {
    const Pool *pool = own->pool;
    Blas blas = pool->blas;
    blas.workspace = sums + pool->matrix_floats;
    for (int l = 0;; l++) {
        const Layer *layer = &net->net.layer[l];
        TRY(blas_gemm(&net->gemm[l], &blas, own->stream, sums, l ? values : own->device,
                      net->params + layer->weight));
        if (l == net->net.layers - 1) return STATUS_OK;
        const DeviceMatrix out = {values, pool->predictor.rows, layer->out_pad, FORMAT_FP32};
        TRY(cuda_status(
            launch_activate((Queue){.stream = own->stream}, out, sums, net->params + layer->bias,
                            (UnitOptions){.activation = net->net.activation}, l, (Batch){0})));
    }
}

static Status forward(GpuWorkspace *workspace, int index, int rows, bool new_inputs) {
    const OwnWorkspace *own = (OwnWorkspace *)workspace;
    const Pool *pool = own->pool;
    const DeviceNet *net = &pool->nets[index];
    const size_t in = (size_t)net->net.layer->in_pad, out = pool->out_pad;
    float *values = own->device + pool->x_floats, *sums = values + pool->matrix_floats;
    if (new_inputs)
        TRY(cuda_status(cudaMemcpyAsync(own->device, workspace->x, rows * in * sizeof(float),
                                        cudaMemcpyHostToDevice, own->stream)));
    TRY(queue_layers(own, net, values, sums));
    TRY(cuda_status(cudaMemcpyAsync(workspace->y, sums, rows * out * sizeof(float),
                                    cudaMemcpyDeviceToHost, own->stream)));
    TRY(cuda_status(cudaStreamSynchronize(own->stream)));
    for (float *y = workspace->y; y < workspace->y + rows * out; y += out) {
#pragma omp simd
        for (size_t i = 0; i < out; i++) y[i] += net->last_bias[i];
    }
    return STATUS_OK;
}

/* Goes on from wherever an earlier attempt failed. */
static Status set_up(OwnWorkspace *own) {
    const Pool *pool = own->pool;
    TRY(cuda_status(cudaSetDevice(pool->gpu)));
    if (own->workspace.y) return STATUS_OK;
    const size_t x_floats = pool->x_floats;
    const size_t y_floats = pool->predictor.rows * pool->out_pad;
    const size_t device_bytes =
        (x_floats + 2 * pool->matrix_floats) * sizeof(float) + BLAS_WORKSPACE_BYTES;
    if (!own->stream)
        TRY(cuda_status(cudaStreamCreateWithFlags(&own->stream, cudaStreamNonBlocking)));
    if (!own->device) TRY(allocate(&own->device, device_bytes));
    TRY(cuda_status(cudaMemsetAsync(own->device, 0, device_bytes, own->stream)));
    TRY(cuda_status(
        cudaMallocHost((void **)&own->workspace.x, (x_floats + y_floats) * sizeof(float))));
    memset(own->workspace.x, 0, x_floats * sizeof(float));
    own->workspace.y = own->workspace.x + x_floats;
    return STATUS_OK;
}

static void release(GpuWorkspace *workspace) {
    OwnWorkspace *own = (OwnWorkspace *)workspace;
    own->busy = false;
    sem_post(&own->pool->idle);
}

static Status acquire(GpuWorkspace **workspace, GpuPredictor *predictor) {
    Pool *pool = (Pool *)predictor;
    while (sem_wait(&pool->idle) != 0) continue; /* a signal interrupted the wait */
    int i = 0;
    while (atomic_exchange(&pool->workspace[i].busy, true)) i = (i + 1) % WORKSPACES;
    *workspace = &pool->workspace[i].workspace;
    const Status status = set_up(&pool->workspace[i]);
    if (status) release(*workspace);
    return status;
}

static void close_pool(GpuPredictor *predictor) {
    Pool *pool = (Pool *)predictor;
    (void)cudaSetDevice(pool->gpu);
    for (OwnWorkspace *own = pool->workspace; own < pool->workspace + WORKSPACES; own++) {
        if (!own->stream) continue;
        (void)cudaFree(own->device);
        (void)cudaFreeHost(own->workspace.x);
        (void)cudaStreamDestroy(own->stream);
    }
    for (int i = 0; i < pool->count; i++) {
        DeviceNet *net = &pool->nets[i];
        for (int l = 0; l < net->net.layers; l++) blas_free(&net->gemm[l]);
        (void)cudaFree(net->params);
        free(net->last_bias);
    }
    blas_close(&pool->blas);
    sem_destroy(&pool->idle);
    free(pool->nets);
    free(pool);
}

static void choose_rows(Pool *pool, const TrainedNet *nets, int count) {
    int in_pad = PAD, widest = PAD;
    for (int i = 0; i < count; i++) {
        const Net *net = nets[i].net;
        in_pad = max_int(in_pad, net->layer->in_pad);
        for (int l = 0; l < net->layers; l++) widest = max_int(widest, net->layer[l].out_pad);
    }
    const int out_pad = nets->net->layer[nets->net->layers - 1].out_pad;
    const int most = min_int(PINNED_FLOATS / (in_pad + out_pad),
                             min_int(HIDDEN_FLOATS / widest, MAX_WORKSPACE_ROWS));
    const int multiple = most < ROW_MULTIPLE ? PAD : ROW_MULTIPLE;
    pool->predictor.rows = max_int(1, most / multiple) * multiple;
    pool->out_pad = (size_t)out_pad;
    pool->x_floats = (size_t)pool->predictor.rows * (size_t)in_pad;
    pool->matrix_floats = (size_t)pool->predictor.rows * (size_t)widest;
}

static Status load_net(const Pool *pool, DeviceNet *loaded, TrainedNet given) {
    const Net *net = given.net;
    loaded->net = *net;
    TRY(NEW(loaded->last_bias, pool->out_pad));
    memcpy(loaded->last_bias, given.params + net->layer[net->layers - 1].bias,
           pool->out_pad * sizeof(float));
    const size_t bytes = net->size * sizeof(float);
    TRY(allocate(&loaded->params, bytes));
    TRY(cuda_status(cudaMemcpyAsync(loaded->params, given.params, bytes, cudaMemcpyHostToDevice,
                                    cudaStreamPerThread)));
    for (int l = 0; l < net->layers; l++) {
        const Layer *layer = &net->layer[l];
        TRY(blas_plan(&loaded->gemm[l], &pool->blas,
                      (BlasOperand){pool->predictor.rows, layer->in_pad, false},
                      (BlasOperand){layer->out_pad, layer->in_pad, true}, true));
    }
    return STATUS_OK;
}

static Status load_nets(Pool *pool, const TrainedNet *nets, int count) {
    choose_rows(pool, nets, count);
    TRY(NEW(pool->nets, count));
    pool->count = count;
    TRY(blas_open(&pool->blas, NULL, PRECISION_FP32));
    for (int i = 0; i < count; i++) TRY(load_net(pool, &pool->nets[i], nets[i]));
    return cuda_status(cudaStreamSynchronize(cudaStreamPerThread));
}

Status gpu_predictor_open(GpuPredictor **predictor, const TrainedNet *nets, int count, int gpu) {
    *predictor = NULL;
    TRY(cuda_start(gpu));
    Pool *pool = NULL;
    TRY(NEW(pool, 1));
    pool->predictor = (GpuPredictor){0, acquire, forward, release, close_pool};
    pool->gpu = gpu;
    sem_init(&pool->idle, 0, WORKSPACES);
    for (int i = 0; i < WORKSPACES; i++) pool->workspace[i].pool = pool;
    const Status status = load_nets(pool, nets, count);
    if (status) close_pool(&pool->predictor);
    if (!status) *predictor = &pool->predictor;
    return status;
}
