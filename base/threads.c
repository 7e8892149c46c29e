#include "base/threads.h"

#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

int threads_swap(int threads) {
    const int before = omp_get_max_threads();
    omp_set_num_threads(threads);
    return before;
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
