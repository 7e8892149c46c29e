/* The general path: a layer at a time, with OpenBLAS for the products. */
#include <cblas.h>
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "base/threads.h"
#include "kernels/cpu/cpu.h"

#define OPENBLAS_FILE "libopenblas.so.0"

static __typeof__(cblas_sgemm) *sgemm;

/* Loading OpenBLAS starts a thread for each core, which no other path or command should wait for.
 * Its own threads would also make the bits depend on their number, so it gets one. */
static void load_openblas(void) {
    void *library = dlopen(OPENBLAS_FILE, RTLD_NOW);
    if (!library) return;
    __typeof__(openblas_set_num_threads) *set_threads = dlsym(library, "openblas_set_num_threads");
    if (!set_threads) return;
    const int threads = threads_swap(1);
    set_threads(1); /* in the OpenMP build, this sets the calling thread's OpenMP count too */
    threads_swap(threads);
    sgemm = dlsym(library, "cblas_sgemm");
}

static void blas_multiply(const Product *product) {
    const Matrix c = product->c;
    const Matrix start = product->start;
    if (start.at && start.at != c.at)
        for (int r = 0; r < product->rows; r++)
            memcpy(matrix_from(c, r, 0).at, matrix_from(start, r, 0).at,
                   (size_t)product->columns * sizeof(float));

    const Operand a = product->a;
    const Operand b = product->b;
    const bool a_by_rows = a.depth == 1;
    const bool b_by_rows = b.outer == 1;
    /* The OpenMP build forgets its own setting, and takes OpenMP's count in every call. */
    const int threads = threads_swap(1);
    sgemm(CblasRowMajor, a_by_rows ? CblasNoTrans : CblasTrans,
          b_by_rows ? CblasNoTrans : CblasTrans, product->rows, product->columns, product->depth, 1,
          a.at, (int)(a_by_rows ? a.outer : a.depth), b.at, (int)(b_by_rows ? b.depth : b.outer),
          start.at ? 1 : 0, c.at, (int)c.stride);
    threads_swap(threads);
}

static void gather(Backend *backend, Pass pass) {
    const Work work = pass_work((Cpu *)backend, pass);
    pool_gather(&work);
}

static void forward(Backend *backend, Pass pass, int layer) {
    const Work work = pass_work((Cpu *)backend, pass);
    pool_forward(&work, layer);
}

static void loss(Backend *backend, Pass pass) {
    const Work work = pass_work((Cpu *)backend, pass);
    Score score = {0};
    pool_score(&work);
    add_scores(&work, &score);
    finish_pass(&work, score);
}

/* All the weights' gradients wait for the last call, where they make one round of tasks. */
static void backward(Backend *backend, Pass pass, int layer) {
    const Work work = pass_work((Cpu *)backend, pass);
    if (layer > 0)
        pool_backward(&work, layer);
    else
        pool_gradients(&work);
}

Status general_open(Cpu *cpu) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, load_openblas);
    if (!sgemm)
        return fail(STATUS_DEVICE, "the general CPU path cannot load " OPENBLAS_FILE
                                   ": install OpenBLAS, or use the fused path");
    Ops *ops = &cpu->backend.ops;
    ops->gather = gather;
    ops->forward = forward;
    ops->loss = loss;
    ops->backward = backward;
    cpu->multiply = blas_multiply;
    allocate_spaces(cpu, 1, cpu->backend.plan.micro_batch);
    return STATUS_OK;
}
