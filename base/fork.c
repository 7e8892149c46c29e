#include "base/fork.h"

#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>

static unsigned generation;
static atomic_bool cuda_started;
static bool cuda_lost;

/* omp_pause_resource_all. It is looked up because libgomp only has it from GCC 9 on. */
static int (*pause_openmp)(int kind);
static _Thread_local bool openmp_paused;

/* libgomp keeps idle workers for each thread, and in a child would wait for them for ever. So the
 * forking thread's are ended first, and both processes start new ones when they next need them. */
static void before_fork(void) {
    enum { PAUSE_SOFT = 1 };
    openmp_paused = pause_openmp && pause_openmp(PAUSE_SOFT) == 0;
}

static void in_child(void) {
    generation++;
    cuda_lost = cuda_started;
    if (!openmp_paused) omp_set_max_active_levels(0); /* no region will ask for a worker */
}

__attribute__((constructor)) static void watch_forks(void) {
    *(void **)&pause_openmp = dlsym(RTLD_DEFAULT, "omp_pause_resource_all");
    pthread_atfork(before_fork, NULL, in_child);
}

unsigned fork_generation(void) { return generation; }
void fork_note_cuda(void) { cuda_started = true; }
bool fork_lost_cuda(void) { return cuda_lost; }

Status fork_check_cuda(void) {
    if (!cuda_lost) return STATUS_OK;
    return fail(STATUS_DEVICE, "a GPU cannot be used after a fork from a process that had used one:"
                               " use the CPU, or start a new process (\"spawn\" in Python)");
}
