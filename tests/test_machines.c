/* Machines unlike this one: with other GPUs, more cores, or no file locks. The functions here
 * stand in for those of CUDA's back end and of the system. */
#include <errno.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/threads.h"
#include "kernels/backend.h"
#include "kernels/gpu_predict.h"
#include "tests/library.h"
#include "tests/shell.h"
#include "train/engine.h"
#include "train/gpu.h"

/* A letter for each GPU: g is good, o is too old, f fails to start, m has no free memory and u
 * refuses a setting. With no letters, the driver is too old. */
static const char *gpus = "";
static int gpus_closed, lock_error;
static _Atomic int opened_in[PRECISION_BF16 + 1];
enum { CORES = 12 };

static void (*close_cpu)(Backend *);

static void close_backend(Backend *backend) {
    gpus_closed++;
    close_cpu(backend);
}

static void close_predictor(GpuPredictor *predictor) {
    gpus_closed++;
    free(predictor);
}

const char *const cuda_paths[] = {"general", NULL};

int cuda_device_count(void) {
    if (!*gpus) error_set("the driver is too old");
    return (int)strlen(gpus);
}

Status cuda_check_gpu(int gpu) {
    if (gpu >= cuda_device_count()) return fail(STATUS_DEVICE, "no GPU: %s", error_message());
    return gpus[gpu] == 'o' ? fail(STATUS_DEVICE, "GPU %d is too old", gpu) : STATUS_OK;
}

Status cuda_start(int gpu) {
    TRY(cuda_check_gpu(gpu));
    if (gpus[gpu] == 'u') return fail(STATUS_USAGE, "MLPC_CARD is wrong");
    if (gpus[gpu] == 'm') return fail(STATUS_MEMORY, "GPU %d is full", gpu);
    return gpus[gpu] == 'f' ? fail(STATUS_DEVICE, "GPU %d did not start", gpu) : STATUS_OK;
}

/* The CPU does the work. */
Status cuda_open(Backend **backend, const Plan *plan) {
    *backend = NULL;
    TRY(cuda_start(plan->gpu));
    opened_in[plan->precision]++;
    Plan on_cpu = *plan;
    on_cpu.precision = PRECISION_FP32;
    TRY(cpu_open(backend, &on_cpu));
    snprintf((*backend)->device, sizeof(*backend)->device, "GPU %d", plan->gpu);
    (*backend)->plan.precision = plan->precision;
    (*backend)->stream = *backend;
    close_cpu = (*backend)->ops.close;
    (*backend)->ops.close = close_backend;
    return STATUS_OK;
}

Status gpu_predictor_open(GpuPredictor **predictor, const TrainedNet *nets, int count, int gpu) {
    (void)nets, (void)count;
    TRY(cuda_start(gpu));
    *predictor = calloc(1, sizeof **predictor);
    if (*predictor) **predictor = (GpuPredictor){.rows = 1, .close = close_predictor};
    return STATUS_OK;
}

/* With this, nothing is left for the linker to take from the real back end. */
Status transport_cuda(Reducer *reducer) {
    (void)reducer;
    return fail(STATUS_DEVICE, "these GPUs cannot be joined");
}

int omp_get_num_procs(void) { return CORES; }

int flock(int fd, int operation) {
    errno = lock_error;
    return lock_error ? -1 : (int)syscall(SYS_flock, fd, operation);
}

static int enter(void **state) {
    if (shell_enter(state)) return -1;
    write_table("t.csv", 100);
    lock_error = gpus_closed = 0;
    return 0;
}

static void keep_lines(const char *lines, void *text) { text_add(text, "%s", lines); }

/* Opens a run that is long enough to be worth a GPU. Its log, or its error, must hold `words`. */
static void expect_run(const char *options, mlpc_status status, const char *words) {
    char all[256];
    snprintf(all, sizeof all, "data t.csv steps 1000000 %s", options);
    mlpc_settings *settings = settings_of(all);
    Text said = {0};
    mlpc_set_log(settings, keep_lines, &said);
    mlpc_run *run = NULL;
    assert_int_equal(mlpc_run_open(&run, NULL, NULL, settings), status);
    const char *text = status ? mlpc_error() : said.chars;
    if (!strstr(text, words)) assert_string_equal(text, words);
    mlpc_run_free(run);
    mlpc_settings_free(settings);
    text_free(&said);
}

static void test_auto_takes_the_best_device_that_works(void **state) {
    (void)state;
    static const char *const machines[][2] = {
        {"gg", "device: GPU 0; precision: bf16"},
        {"ogg", "device: GPU 1; precision: bf16"},
        {"fomg", "using GPU 3, as GPU 0 failed: GPU 0 did not start\ndevice: GPU 3"},
        {"o", "running on the CPU: GPU 0 is too old\ndevice: CPU"},
        {"ofo", "running on the CPU: GPU 1 did not start\ndevice: CPU"},
        {"m", "running on the CPU: GPU 0 is full\ndevice: CPU"},
        {"", "running on the CPU: no GPU: the driver is too old\ndevice: CPU"},
        {"f", "; precision: fp32"},
    };
    for (size_t i = 0; i < sizeof machines / sizeof *machines; i++) {
        gpus = machines[i][0];
        expect_run("device auto", MLPC_OK, machines[i][1]);
    }
    gpus = "u";
    expect_run("device auto", MLPC_USAGE, "MLPC_CARD is wrong");
    expect_run("device auto path fused", MLPC_OK, "device: CPU");
}

static void test_every_stage_opens_the_gpu_in_bf16(void **state) {
    (void)state;
    gpus = "g";
    static const char *const stages[] = {"race yes", "refit yes"};
    for (int i = 0; i < 2; i++) {
        char words[64];
        snprintf(words, sizeof words, "data t.csv device cuda epochs 5 %s", stages[i]);
        opened_in[PRECISION_FP32] = opened_in[PRECISION_BF16] = 0;
        mlpc_model_free(trained(NULL, words, NULL, NULL));
        assert_true(opened_in[PRECISION_BF16] >= 2);
        assert_int_equal(opened_in[PRECISION_FP32], 0);
    }
}

static void test_a_gpu_that_was_asked_for_is_not_swapped(void **state) {
    (void)state;
    gpus = "og";
    expect_run("device cuda", MLPC_OK, "device: GPU 1");
    expect_run("device auto gpu 0", MLPC_DEVICE, "GPU 0 is too old");
    gpus = "of";
    expect_run("device cuda", MLPC_DEVICE, "GPU 1 did not start");
    setenv("MLPC_VECTORS", "avx2", 1);
    expect_run("device auto precision bf16", MLPC_DEVICE, "GPU 1 did not start; and for bf16");
    setenv("MLPC_VECTORS", "emulated", 1);
    expect_run("device auto precision bf16", MLPC_OK, "emulated bf16; precision: bf16");
    expect_run("device auto precision tf32", MLPC_DEVICE, "GPU 1 did not start");
    unsetenv("MLPC_VECTORS");
}

static void test_classifiers_train_in_bf16_where_it_is_faster(void **state) {
    (void)state;
    setenv("MLPC_VECTORS", "emulated", 1);
    expect_run("target side", MLPC_OK, "precision: bf16");
    expect_run("target side precision fp32", MLPC_OK, "precision: fp32");
    expect_run("target side path general", MLPC_OK, "precision: fp32");
    succeed("cut -d, -f1,2,4 t.csv > numbers.csv");
    expect_run("data numbers.csv target side scale no", MLPC_OK, "precision: fp32");
    expect_run("target level", MLPC_OK, "precision: fp32");
    expect_run("target side out run", MLPC_OK, "precision: bf16");
    setenv("MLPC_VECTORS", "avx512", 1);
#ifdef __x86_64__
    const bool faster = cpu_has_bf16() && __builtin_cpu_is("amd");
    expect_run("target side", MLPC_OK, faster ? "precision: bf16" : "precision: fp32");
#endif
    setenv("MLPC_VECTORS", "avx2", 1);
    expect_run("target side resume run", MLPC_OK, "precision: fp32");
    unsetenv("MLPC_VECTORS");
}

static Status note_gpu(int gpu, void *opened) {
    *(int *)opened = gpu;
    return STATUS_OK;
}

static void test_ranks_take_the_usable_gpus_in_turn(void **state) {
    (void)state;
    gpus = "ogog";
    int opened = -1;
    for (int rank = 0; rank < 3; rank++) {
        const Settings settings = {.ranks = &(Ranks){.local_rank = rank}};
        assert_int_equal(gpu_open(&settings, note_gpu, &opened, NULL), STATUS_OK);
        assert_int_equal(opened, rank == 1 ? 3 : 1);
    }
    const Settings three = {.ranks = &(Ranks){0}, .gpus = 3};
    assert_int_equal(gpu_open(&three, note_gpu, &opened, NULL), STATUS_DEVICE);
    assert_non_null(strstr(mlpc_error(), "has 2 that mlpc can use"));
}

typedef struct {
    mlpc_settings *settings;
    mlpc_model *model;
    mlpc_run *run;
    mlpc_learner *learner;
} OnGpu;

static bool blames_the_fork(mlpc_status status) {
    return status == MLPC_DEVICE && strstr(mlpc_error(), "after a fork");
}

static void free_all(OnGpu *held) {
    mlpc_model_free(held->model);
    mlpc_run_free(held->run);
    mlpc_learner_free(held->learner);
}

static bool is_refused_the_gpu(void *context) {
    OnGpu *held = context;
    const float x[8] = {0};
    float y[8];
    mlpc_model *model = NULL;
    mlpc_learner *on_cpu = NULL;
    const bool refused = blames_the_fork(mlpc_predict(held->model, y, x, 1)) &&
                         blames_the_fork(mlpc_train(held->run, NULL, NULL)) &&
                         blames_the_fork(mlpc_run_model(held->run, &model)) &&
                         blames_the_fork(mlpc_learner_step(held->learner, x, x, 1, NULL)) &&
                         blames_the_fork(mlpc_learner_wait(held->learner, NULL)) &&
                         blames_the_fork(mlpc_model_load(&model, "run", held->settings));
    free_all(held);
    return refused && !gpus_closed && !mlpc_set(held->settings, "device", "auto") &&
           !mlpc_set(held->settings, "hidden", "1000,1000") &&
           !mlpc_learner_open(&on_cpu, 1, 1, held->settings) &&
           !mlpc_learner_step(on_cpu, x, x, 1, NULL);
}

static void test_a_forked_child_leaves_its_parents_gpu_alone(void **state) {
    (void)state;
    gpus = "og";
    mlpc_model_free(trained(NULL, "data t.csv steps 1 out run", NULL, NULL));
    OnGpu held = {.settings = settings_of("device cuda data t.csv")};
    OK(mlpc_model_load(&held.model, "run", held.settings));
    OK(mlpc_run_open(&held.run, NULL, NULL, held.settings));
    OK(mlpc_learner_open(&held.learner, 1, 1, held.settings));
    assert_in_child(is_refused_the_gpu, &held);
    free_all(&held);
    assert_int_equal(gpus_closed, 3);
    mlpc_settings_free(held.settings);
}

static void test_ranks_divide_the_cores_that_they_may_use(void **state) {
    (void)state;
    if (cores_allowed(2 * CORES) < 2 * CORES) skip(); /* a container's quota is lower */
    const int before = threads_swap(64);
    Ranks ranks = {.local_count = 2, .sharing_cores = 2};
    assert_int_equal(threads_wanted(&(Settings){.ranks = &ranks}), CORES / 2);
    ranks.sharing_cores = 1; /* a launcher has bound each to cores of its own */
    assert_int_equal(threads_wanted(&(Settings){.ranks = &ranks}), CORES);
    threads_swap(before);
}

static void test_trains_where_there_are_no_locks(void **state) {
    (void)state;
    static const int errors[] = {ENOSYS, ENOLCK, EOPNOTSUPP, 524};
    mlpc_model_free(trained(NULL, "data t.csv steps 5 out locked", NULL, NULL));
    for (size_t i = 0; i < sizeof errors / sizeof *errors; i++) {
        lock_error = errors[i];
        expect_run("out run overwrite yes", MLPC_OK, "no locks");
        expect_run("resume run", MLPC_OK, "resuming");
        expect_run("out run", MLPC_IO, "holds a run");
        mlpc_model_free(trained(NULL, "data t.csv steps 5 out run overwrite yes", NULL, NULL));
        succeed("diff -r locked run");
    }
    lock_error = EIO;
    expect_run("out other", MLPC_IO, "cannot lock");
}

#define machine_test(test) cmocka_unit_test_setup_teardown(test, enter, shell_leave)

int main(void) {
    const struct CMUnitTest tests[] = {
        machine_test(test_auto_takes_the_best_device_that_works),
        machine_test(test_every_stage_opens_the_gpu_in_bf16),
        machine_test(test_classifiers_train_in_bf16_where_it_is_faster),
        machine_test(test_a_gpu_that_was_asked_for_is_not_swapped),
        machine_test(test_ranks_take_the_usable_gpus_in_turn),
        machine_test(test_a_forked_child_leaves_its_parents_gpu_alone),
        machine_test(test_ranks_divide_the_cores_that_they_may_use),
        machine_test(test_trains_where_there_are_no_locks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
