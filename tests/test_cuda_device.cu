// Device code that no training step can show by itself.
#include <cfloat>
#include <initializer_list>

#include "kernels/cuda/common/activation.cuh"
#include "kernels/cuda/rows/biases.cuh"
#include "kernels/cuda/sm80/mbarrier.cuh"

extern "C" {
#include "tests/reference.h"
#include "tests/unit.h"
}

#include "tests/gpu.h"

// Mapped host memory, which both sides can use.
template <class T>
static T *shared_with_gpu(size_t count) {
    T *data = nullptr;
    assert_int_equal(cudaMallocHost(&data, count * sizeof(T)), cudaSuccess);
    return data;
}

constexpr int BF16_VALUES = 1 << 16;

static __global__ void every_bf16(Activated *units, Activation activation) {
    const unsigned bits = blockIdx.x * BLOCK + threadIdx.x;
    with_activation(activation, [&](auto fast) {
        units[bits] = fast.of(gate_curve(activation), __uint_as_float(bits << 16));
    });
}

static void test_fast_activations_on_every_finite_bf16(void **) {
    need_gpu();
    Activated *units = shared_with_gpu<Activated>(BF16_VALUES);
    for (Activation activation : {EACH_ACTIVATION(LIST_CONSTANT)}) {
        every_bf16<<<BF16_VALUES / BLOCK, BLOCK>>>(units, activation);
        assert_int_equal(cudaDeviceSynchronize(), cudaSuccess);
        double worst_value = 0, worst_slope = 0;
        for (int bits = 0; bits < BF16_VALUES; bits++) {
            const double x = float(bf16(__nv_bfloat16_raw{uint16_t(bits)}));
            if (!isfinite(x)) continue;
            double exact_slope = 0;
            const double exact = reference_activation(activation, x, &exact_slope);
            const double value = fabs(units[bits].value - exact) / fmax(1, fabs(x));
            const double slope = fabs(units[bits].slope - exact_slope);
            assert_true(value <= 1e-3 && slope <= 4e-3);
            worst_value = fmax(worst_value, value), worst_slope = fmax(worst_slope, slope);
        }
        printf("%s: worst errors: value %.2e, slope %.2e\n", activation_name(activation),
               worst_value, worst_slope);
    }
    cudaFreeHost(units);
}

static __global__ void split_and_join(float *biases) {
    const FourBiases terms(*reinterpret_cast<float4 *>(biases));
    __nv_bfloat16_raw high[4], low[4];
    memcpy(high, &terms.high, sizeof high), memcpy(low, &terms.low, sizeof low);
    for (int i = 0; i < 4; i++) biases[i] = float(bf16(high[i])) + float(bf16(low[i]));
}

static void test_split_biases_keep_16_bits_and_stay_finite(void **) {
    need_gpu();
    const float given[4] = {-FLT_MAX, 0.1F, -1234.567F, FLT_MAX};
    float *biases = shared_with_gpu<float>(4);
    memcpy(biases, given, sizeof given);
    split_and_join<<<1, 1>>>(biases);
    assert_int_equal(cudaDeviceSynchronize(), cudaSuccess);
    for (int i = 0; i < 4; i++) assert_true(fabs(double(biases[i]) / given[i] - 1) < 0x1p-15);
    cudaFreeHost(biases);
}

static void test_norm_ignores_the_number_of_sms(void **) {
    need_gpu();
    const size_t count = 3'000'001;
    float *values = shared_with_gpu<float>(count);
    double *parts = shared_with_gpu<double>(2 * MAX_SQUARE_PARTS), exact = 0, sum = 0;
    for (size_t i = 0; i < count; i++) {
        values[i] = 1e20F * (random_unit(3, i) - 0.5F);
        exact += double(values[i]) * values[i];
    }
    Queue queue = {};
    queue.card.sms = 132;
    assert_int_equal(launch_squares(queue, parts, values, count, FORMAT_FP32), 0);
    for (int sms : {1, 7, 108}) {
        double *other = parts + MAX_SQUARE_PARTS;
        memset(other, 0xff, MAX_SQUARE_PARTS * sizeof *other);
        queue.card.sms = sms;
        assert_int_equal(launch_squares(queue, other, values, count, FORMAT_FP32), 0);
        assert_int_equal(cudaDeviceSynchronize(), cudaSuccess);
        assert_memory_equal(parts, other, square_parts(count) * sizeof *parts);
    }
    for (int i = 0; i < square_parts(count); i++) sum += parts[i];
    assert_true(fabs(sum / exact - 1) <= 1e-12);
    cudaFreeHost(values);
    cudaFreeHost(parts);
}

static __global__ void wait_for_nobody([[maybe_unused]] Watchdog watchdog) {
#if __CUDA_ARCH__ >= 900
    __shared__ uint64_t memory;
    const Mbarrier barrier = {shared_address(&memory)};
    barrier.init(1);
    barrier.wait(0, watchdog);
#endif
}

// Last, because the trap ends the process's use of the GPU.
static void test_stuck_barrier_says_where(void **) {
    need_gpu();
    cudaFuncAttributes kernel;
    assert_int_equal(cudaFuncGetAttributes(&kernel, wait_for_nobody), cudaSuccess);
    if (kernel.ptxVersion < 90) skip();
    int *stalled = shared_with_gpu<int>(1);
    *stalled = 0;
    wait_for_nobody<<<1, 1>>>({stalled, 7, 1'000'000});
    assert_int_not_equal(cudaDeviceSynchronize(), cudaSuccess);
    assert_int_equal(*stalled, 7);
}

int main() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(test_fast_activations_on_every_finite_bf16),
        cmocka_unit_test(test_split_biases_keep_16_bits_and_stay_finite),
        cmocka_unit_test(test_norm_ignores_the_number_of_sms),
        cmocka_unit_test(test_stuck_barrier_says_where),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr) != 0;
}
