// Device time between two events on the default stream.
#pragma once

#include "dev/harness/bench.cuh"

// One run, as a first estimate.
double time_once(const std::function<void()> &run);

// Runs back to back, with whatever the last run left in the cache. `estimate` sets how many.
TimeSummary time_hot(const Bench &, const std::function<void()> &run, double estimate, int samples);

// Single runs, each after the L2 cache has been filled with something else.
TimeSummary time_cold(const Bench &, const std::function<void()> &run, int samples);

// The best that a library does on this card, measured once in a process.
struct Ceiling {
    const char *name;
    bool arithmetic; // TFLOP/s rather than GB/s
    double (*measure)();
};

extern const Ceiling COPY_CEILING, FP32_CEILING, BF16_CEILING;

const cudaDeviceProp &card();
