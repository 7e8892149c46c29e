#include "tests/library.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "predict/loaded.h"
#include "tests/shell.h"

mlpc_settings *settings_of(const char *words) {
    mlpc_settings *settings = NULL;
    OK(mlpc_settings_new(&settings));
    char copy[512], *rest = copy;
    snprintf(copy, sizeof copy, "device cpu race no refit no hidden 19,8 %s", words);
    for (const char *name; (name = strsep(&rest, " "));)
        OK(mlpc_set(settings, name, strsep(&rest, " ")));
    return settings;
}

mlpc_model *trained(mlpc_data *data, const char *words, mlpc_callback callback, void *context) {
    mlpc_settings *settings = settings_of(words);
    mlpc_run *run = NULL;
    mlpc_model *model = NULL;
    OK(mlpc_run_open(&run, data, NULL, settings));
    mlpc_settings_free(settings);
    while (!mlpc_run_progress(run).finished) OK(mlpc_train(run, callback, context));
    OK(mlpc_run_model(run, &model));
    mlpc_run_free(run);
    mlpc_data_free(data);
    return model;
}

void assert_same_weights(mlpc_model *a, mlpc_model *b) {
    assert_int_equal(a->ensemble.members->net.size, b->ensemble.members->net.size);
    assert_true(!memcmp(a->ensemble.members->params, b->ensemble.members->params,
                        a->ensemble.members->net.size * sizeof(float)));
    mlpc_model_free(a);
    mlpc_model_free(b);
}

void assert_gradient_matches(const mlpc_model *model, const float *x, int numbers) {
    enum { MOST = 16 };
    const mlpc_shape shape = mlpc_model_shape(model);
    float dy[MOST], dx[MOST];
    for (int i = 0; i < MOST; i++) dy[i] = (float)(i * i % 5) - 1.5F;
    OK(mlpc_input_gradient(model, dx, x, dy, 1));
    for (int input = 0; input < numbers; input++) {
        const double step = 1e-3 * fabsf(x[input]);
        double slope = 0, size = 0, moved[MOST], up[MOST], down[MOST];
        for (int i = 0; i < shape.inputs; i++) moved[i] = x[i];
        moved[input] += step;
        OK(mlpc_predict_double(model, up, moved, 1));
        moved[input] -= 2 * step;
        OK(mlpc_predict_double(model, down, moved, 1));
        for (int i = 0; i < shape.outputs; i++) {
            slope += dy[i] * (up[i] - down[i]) / (2 * step);
            size += fabs(dy[i] * (up[i] - down[i]) / (2 * step));
        }
        assert_true(size > 0 && fabs(dx[input] - slope) <= 0.01 * size);
    }
}

void assert_in_child(bool (*work)(void *), void *context) {
    enum { GIVE_UP_SECONDS = 120 };
    const pid_t child = fork();
    if (child == 0) {
        signal(SIGSEGV, SIG_DFL); /* cmocka's handler would go on with the tests */
        alarm(GIVE_UP_SECONDS);
        _exit(!work(context));
    }
    assert_true(child > 0);
    assert_int_equal(shell_wait(child), 0);
}

static bool card_takes(const char *recipe) {
    mlpc_settings *settings = settings_of(recipe);
    mlpc_learner *learner = NULL;
    const bool refused = mlpc_learner_open(&learner, 1, 1, settings) == MLPC_USAGE &&
                         (strstr(mlpc_error(), "H100") || strstr(mlpc_error(), "need bf16") ||
                          strstr(mlpc_error(), "CARDS"));
    mlpc_learner_free(learner);
    mlpc_settings_free(settings);
    return !refused;
}

/* Those that need the most of a card come first. */
const char *const *gpu_recipes(void) {
    static const char *const recipes[] = {"device cuda path cluster",
                                          "device cuda path rows",
                                          "device cuda path layers",
                                          "device cuda path layers micro-batch 70",
                                          "device cuda path general",
                                          "device cuda precision fp32 micro-batch 70",
                                          NULL};
    const char *const *first = recipes;
    while (!card_takes(*first)) first++;
    return first;
}
