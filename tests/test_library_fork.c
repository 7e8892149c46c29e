/* libmlpc in a process that forks. */
#include <omp.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "tests/library_rows.h"

/* What a process holds when it forks, and the answers that it got. */
typedef struct {
    mlpc_settings *settings;
    mlpc_model *model;
    mlpc_run *run;
    mlpc_data *data;
    float y[ROWS][OUTPUTS];
} Parent;

/* All the rows take OpenMP's threads, and one row the model's own. */
static bool predicts_as(const Parent *parent, const mlpc_model *model) {
    static float y[ROWS][OUTPUTS];
    return !mlpc_predict(model, *y, *x, ROWS) && !mlpc_predict(model, y[1], x[1], 1) &&
           !memcmp((const char *)y, (const char *)parent->y, sizeof y);
}

static bool trains_as(const Parent *parent, mlpc_run *run) {
    mlpc_model *model = NULL;
    const bool same =
        !mlpc_train(run, NULL, NULL) && !mlpc_run_model(run, &model) && predicts_as(parent, model);
    mlpc_model_free(model);
    mlpc_run_free(run);
    return same;
}

static bool frees_all(void *context) {
    const Parent *parent = context;
    mlpc_model_free(parent->model);
    mlpc_run_free(parent->run);
    return true;
}

static bool does_all(void *context) {
    const Parent *parent = context;
    mlpc_model *loaded = NULL;
    mlpc_run *opened = NULL;
    const bool same =
        predicts_as(parent, parent->model) && trains_as(parent, parent->run) &&
        !mlpc_model_load(&loaded, "run", parent->settings) && predicts_as(parent, loaded) &&
        !mlpc_run_open(&opened, parent->data, NULL, parent->settings) && trains_as(parent, opened);
    mlpc_model_free(loaded);
    mlpc_model_free(parent->model);
    return same;
}

#define THREADED "steps 3 hidden 250,330,200 threads 3"

static void test_a_forked_child_predicts_trains_and_frees(void **state) {
    (void)state;
    const int threads = omp_get_max_threads();
    omp_set_num_threads(3);
    mlpc_model_free(trained(array_data(true), THREADED " out run", NULL, NULL));
    static Parent parent;
    parent = (Parent){.settings = settings_of(THREADED), .data = array_data(true)};
    OK(mlpc_model_load(&parent.model, "run", parent.settings));
    OK(mlpc_run_open(&parent.run, parent.data, NULL, parent.settings));
    OK(mlpc_predict(parent.model, *parent.y, *x, ROWS));
    assert_in_child(frees_all, &parent);
    assert_in_child(does_all, &parent);
    assert_true(does_all(&parent));
    mlpc_data_free(parent.data);
    mlpc_settings_free(parent.settings);
    omp_set_num_threads(threads);
}

static void test_a_folder_stays_the_parents(void **state) {
    (void)state;
    mlpc_data *data = array_data(true);
    mlpc_settings *settings = settings_of("steps 3 out run overwrite yes");
    mlpc_run *run = NULL, *rival = NULL;
    OK(mlpc_run_open(&run, data, NULL, settings));
    assert_in_child(frees_all, &(Parent){.run = run});
    assert_int_equal(mlpc_run_open(&rival, data, NULL, settings), MLPC_IO);
    OK(mlpc_train(run, NULL, NULL));
    expect(0, "\"step\": 3", "cat run/metrics.jsonl");

    const pid_t idle = fork(); /* as a worker in a pool would be */
    if (idle == 0) _exit(pause());
    mlpc_run_free(run);
    const mlpc_status status = mlpc_run_open(&rival, data, NULL, settings);
    assert_true(idle > 0 && kill(idle, SIGKILL) == 0 && shell_wait(idle) == 128 + SIGKILL);
    OK(status);
    mlpc_run_free(rival);
    mlpc_data_free(data);
    mlpc_settings_free(settings);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        shell_test(test_a_forked_child_predicts_trains_and_frees),
        shell_test(test_a_folder_stays_the_parents),
    };
    return cmocka_run_group_tests(tests, make_rows, NULL);
}
