#include "dev/harness/timing.cuh"

#include <algorithm>

const cudaDeviceProp &card() {
    static cudaDeviceProp properties;
    if (!properties.multiProcessorCount) must(cudaGetDeviceProperties(&properties, 0));
    return properties;
}

double time_once(const std::function<void()> &run) {
    static cudaEvent_t start, stop;
    if (!stop) must(cudaEventCreate(&start)), must(cudaEventCreate(&stop));
    must(cudaEventRecord(start));
    run();
    must(cudaEventRecord(stop));
    must(cudaEventSynchronize(stop));
    must(cudaGetLastError());
    float milliseconds;
    must(cudaEventElapsedTime(&milliseconds, start, stop));
    return std::max(milliseconds * 1e-3, 1e-9);
}

TimeSummary time_hot(const Bench &bench, const std::function<void()> &run, double estimate,
                     int samples) {
    // Two events cost a few microseconds, which a batch of runs shares out.
    const int runs = std::clamp(int(1e-3 / estimate), 1, 16);
    std::vector<double> seconds(samples);
    for (double &sample : seconds) {
        bench.restore();
        if (estimate < 5e-3) run(); // warms the cache, and lets the host get ahead of the card
        sample = time_once([&] {
            for (int i = 0; i < runs; i++) run();
        });
        sample /= runs * bench.steps;
    }
    return summarise(seconds);
}

// By reading: writing would leave dirty lines, and the timed kernel would pay to evict them.
static void flush_cache() {
    const size_t count = 4 * size_t(card().l2CacheSize) / sizeof(uint4);
    static uint4 *zeros;
    if (!zeros) {
        must(cudaMalloc(&zeros, count * sizeof *zeros));
        must(cudaMemset(zeros, 0, count * sizeof *zeros));
    }
    for_each_index(count, [data = zeros] __device__(size_t i) {
        if (data[i].x) data[i].y = 0; // never, but the load must be made
    });
}

TimeSummary time_cold(const Bench &bench, const std::function<void()> &run, int samples) {
    std::vector<double> seconds(samples);
    for (double &sample : seconds) {
        bench.restore();
        flush_cache();
        sample = time_once(run) / bench.steps;
    }
    return summarise(seconds);
}

static double copy_rate() {
    constexpr size_t COUNT = 1 << 28, BYTES = COUNT * sizeof(float);
    Bench bench;
    const float *from = bench.input<float>(COUNT, Uniform{1});
    float *to = bench.scratch<float>(COUNT);
    const auto copy = [&] { must(cudaMemcpyAsync(to, from, BYTES, cudaMemcpyDeviceToDevice)); };
    return 2e-9 * BYTES / time_hot(bench, copy, time_once(copy), 31).seconds;
}

const Ceiling COPY_CEILING = {"a 1 GiB cudaMemcpy, reads and writes counted", false, copy_rate};
