#include "base/threads.h"

#include <math.h>
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

int threads_swap(int threads) {
    const int before = omp_get_max_threads();
    omp_set_num_threads(threads);
    return before;
}

Status threads_for_each_on(int threads, int count, IndexedWork work, void *context) {
    if (threads == 1) {
        for (int i = 0; i < count; i++) TRY(work(i, context));
        return STATUS_OK;
    }
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    atomic_int failed = count;
    Status first = STATUS_OK;
    char message[MESSAGE_BYTES];
#pragma omp parallel for schedule(dynamic) num_threads(threads)
    for (int i = 0; i < count; i++) {
        const Status status = i < failed ? work(i, context) : STATUS_OK;
        if (!status) continue;
        pthread_mutex_lock(&lock);
        if (i < failed) {
            failed = i;
            first = status;
            snprintf(message, sizeof message, "%s", error_message());
        }
        pthread_mutex_unlock(&lock);
    }
    return first ? fail(first, "%s", message) : STATUS_OK;
}

Status threads_for_each(int count, bool at_once, IndexedWork work, void *context) {
    return threads_for_each_on(at_once ? omp_get_max_threads() : 1, count, work, context);
}

/* A container may see every core and be allowed the time of a few. More threads than that would
 * spend the allowance waiting for each other. */
int cores_allowed(int cores) {
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
    if (!file) return cores;
    char line[64] = "", *end = line;
    const double quota = fgets(line, sizeof line, file) ? (double)strtol(line, &end, 10) : 0;
    const double period = (double)strtol(end, NULL, 10);
    fclose(file);
    return quota > 0 && period > 0 ? (int)fmin(cores, ceil(quota / period)) : cores;
}
