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
    float *device; /* a layer's inputs, its GEMM's result, and cuBLASLt's workspace */
} OwnWorkspace;

struct Pool {
    GpuPredictor predictor;
    Net net;
    int gpu;
    size_t matrix_floats; /* room for any layer's inputs or outputs */
    float *params;        /* on the device */
    float *last_bias;     /* on the host */
    Blas blas;
    BlasGemm gemm[MAX_LAYERS];
    sem_t idle;
    OwnWorkspace workspace[WORKSPACES];
};

static size_t in_pad(const Net *net) { return (size_t)net->layer[0].in_pad; }
static size_t out_pad(const Net *net) { return (size_t)net->layer[net->layers - 1].out_pad; }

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

static Status queue_layers(const OwnWorkspace *own, float *values, float *sums) {
    const Pool *pool = own->pool;
    Blas blas = pool->blas;
    blas.workspace = sums + pool->matrix_floats;
    for (int l = 0;; l++) {
        const Layer *layer = &pool->net.layer[l];
        TRY(blas_gemm(&pool->gemm[l], &blas, own->stream, sums, values,
                      pool->params + layer->weight));
        if (l == pool->net.layers - 1) return STATUS_OK;
        const DeviceMatrix out = {values, pool->predictor.rows, layer->out_pad, FORMAT_FP32};
        TRY(cuda_status(
            launch_activate((Queue){.stream = own->stream}, out, sums, pool->params + layer->bias,
                            (UnitOptions){.activation = pool->net.activation}, l, (Batch){0})));
    }
}

static Status forward(GpuWorkspace *workspace, int rows) {
    const OwnWorkspace *own = (OwnWorkspace *)workspace;
    const Pool *pool = own->pool;
    const size_t in = in_pad(&pool->net), out = out_pad(&pool->net);
    float *values = own->device, *sums = values + pool->matrix_floats;
    TRY(cuda_status(cudaMemcpyAsync(values, workspace->x, rows * in * sizeof(float),
                                    cudaMemcpyHostToDevice, own->stream)));
    TRY(queue_layers(own, values, sums));
    TRY(cuda_status(cudaMemcpyAsync(workspace->y, sums, rows * out * sizeof(float),
                                    cudaMemcpyDeviceToHost, own->stream)));
    TRY(cuda_status(cudaStreamSynchronize(own->stream)));
    for (float *y = workspace->y; y < workspace->y + rows * out; y += out) {
#pragma omp simd
        for (size_t i = 0; i < out; i++) y[i] += pool->last_bias[i];
    }
    return STATUS_OK;
}

/* Goes on from wherever an earlier attempt failed. */
static Status set_up(OwnWorkspace *own) {
    const Pool *pool = own->pool;
    TRY(cuda_status(cudaSetDevice(pool->gpu)));
    if (own->workspace.y) return STATUS_OK;
    const size_t x_floats = pool->predictor.rows * in_pad(&pool->net);
    const size_t y_floats = pool->predictor.rows * out_pad(&pool->net);
    const size_t device_bytes = 2 * pool->matrix_floats * sizeof(float) + BLAS_WORKSPACE_BYTES;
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
    for (int l = 0; l < pool->net.layers; l++) blas_free(&pool->gemm[l]);
    blas_close(&pool->blas);
    (void)cudaFree(pool->params);
    sem_destroy(&pool->idle);
    free(pool->last_bias);
    free(pool);
}

static void choose_rows(Pool *pool) {
    const Net *net = &pool->net;
    int widest = (int)in_pad(net);
    for (int l = 0; l < net->layers; l++) widest = max_int(widest, net->layer[l].out_pad);
    const int most = min_int(PINNED_FLOATS / (int)(in_pad(net) + out_pad(net)),
                             min_int(HIDDEN_FLOATS / widest, MAX_WORKSPACE_ROWS));
    const int multiple = most < ROW_MULTIPLE ? PAD : ROW_MULTIPLE;
    pool->predictor.rows = max_int(1, most / multiple) * multiple;
    pool->matrix_floats = (size_t)pool->predictor.rows * (size_t)widest;
}

static Status load_net(Pool *pool, const float *params) {
    const Net *net = &pool->net;
    TRY(NEW(pool->last_bias, out_pad(net)));
    memcpy(pool->last_bias, params + net->layer[net->layers - 1].bias,
           out_pad(net) * sizeof(float));
    const size_t bytes = net->size * sizeof(float);
    TRY(allocate(&pool->params, bytes));
    TRY(cuda_status(
        cudaMemcpyAsync(pool->params, params, bytes, cudaMemcpyHostToDevice, cudaStreamPerThread)));
    TRY(cuda_status(cudaStreamSynchronize(cudaStreamPerThread)));
    TRY(blas_open(&pool->blas, NULL, PRECISION_FP32));
    for (int l = 0; l < net->layers; l++) {
        const Layer *layer = &net->layer[l];
        TRY(blas_plan(&pool->gemm[l], &pool->blas,
                      (BlasOperand){pool->predictor.rows, layer->in_pad, false},
                      (BlasOperand){layer->out_pad, layer->in_pad, true}, true));
    }
    return STATUS_OK;
}

Status gpu_predictor_open(GpuPredictor **predictor, const Net *net, const float *params, int gpu) {
    *predictor = NULL;
    TRY(cuda_start(gpu));
    Pool *pool = NULL;
    TRY(NEW(pool, 1));
    pool->predictor = (GpuPredictor){0, acquire, forward, release, close_pool};
    pool->net = *net;
    pool->gpu = gpu;
    sem_init(&pool->idle, 0, WORKSPACES);
    for (int i = 0; i < WORKSPACES; i++) pool->workspace[i].pool = pool;
    choose_rows(pool);
    const Status status = load_net(pool, params);
    if (status) close_pool(&pool->predictor);
    if (!status) *predictor = &pool->predictor;
    return status;
}
