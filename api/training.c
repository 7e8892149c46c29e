/* Runs and learners. */
#include "api/api.h"
#include "train.h"
#include "train/learner.h"
#include "train/results.h"

mlpc_status mlpc_run_open(Run **run, const mlpc_data *data, const mlpc_data *validation,
                          const Settings *settings) {
    REQUIRE_EMPTIED(run);
    return (mlpc_status)run_open(run, DATASET(data), DATASET(validation),
                                 settings_or_none(settings));
}

void mlpc_run_free(Run *run) { run_free(run); }

mlpc_status mlpc_train(Run *run, mlpc_callback callback, void *context) {
    REQUIRE(run);
    return (mlpc_status)run_train(run, callback, context);
}

mlpc_progress mlpc_run_progress(const Run *run) { return run_progress(run); }

mlpc_status mlpc_run_model(const Run *run, mlpc_model **model) {
    REQUIRE_EMPTIED(model);
    REQUIRE(run);
    return (mlpc_status)run_model(run, model);
}

mlpc_status mlpc_run_score(const Run *run, const mlpc_model *model, mlpc_summary *summary,
                           mlpc_sink sink, void *context) {
    REQUIRE(run);
    REQUIRE(model);
    REQUIRE(summary);
    return (mlpc_status)run_score(run, model, summary, sink, context);
}

mlpc_status mlpc_run_member(const Run *run, int index, mlpc_member *member) {
    REQUIRE(run);
    REQUIRE(member);
    return (mlpc_status)run_member(run, index, member);
}

mlpc_status mlpc_run_candidate(const Run *run, int index, mlpc_candidate *candidate) {
    REQUIRE(run);
    REQUIRE(candidate);
    return (mlpc_status)run_candidate(run, index, candidate);
}

const char *mlpc_run_get(const Run *run, const char *name) {
    if (!run || !name) return NULL;
    return settings_get(run->chosen ? run->chosen->settings : run->settings, name);
}

bool mlpc_run_record(const Run *run, size_t index, mlpc_record *record) {
    if (!run || !record || index >= run->history.count) return false;
    *record = metrics_describe(&run->history.record[index], run->state.members);
    return true;
}

mlpc_status mlpc_learner_open(Learner **learner, int inputs, int outputs,
                              const Settings *settings) {
    REQUIRE_EMPTIED(learner);
    return (mlpc_status)learner_open(learner, inputs, outputs, false, settings);
}

mlpc_status mlpc_learner_open_weighted(Learner **learner, int inputs, int outputs,
                                       const Settings *settings) {
    REQUIRE_EMPTIED(learner);
    return (mlpc_status)learner_open(learner, inputs, outputs, true, settings);
}

void mlpc_learner_free(Learner *learner) { learner_free(learner); }

static mlpc_status step_and_wait(Learner *learner, CallerRows batch, int rows, float *loss) {
    const Status status = learner_start_step(learner, batch, rows);
    return (mlpc_status)(status ? status : learner_finish_steps(learner, loss));
}

mlpc_status mlpc_learner_step(Learner *learner, const float *x, const void *y, int rows,
                              float *loss) {
    REQUIRE(learner);
    REQUIRE(x);
    REQUIRE(y);
    return step_and_wait(learner, (CallerRows){.x = x, .y = y}, rows, loss);
}

mlpc_status mlpc_learner_step_weighted(Learner *learner, const float *x, const void *y,
                                       const float *weights, int rows, float *loss) {
    REQUIRE(learner);
    REQUIRE(x);
    REQUIRE(y);
    REQUIRE(weights);
    return step_and_wait(learner, (CallerRows){x, y, .weights = weights}, rows, loss);
}

mlpc_status mlpc_learner_queue(Learner *learner, const float *x, const void *y, int rows,
                               void *stream) {
    REQUIRE(learner);
    REQUIRE(x);
    REQUIRE(y);
    return (mlpc_status)learner_start_step(
        learner, (CallerRows){x, y, .on_device = true, .stream = stream}, rows);
}

mlpc_status mlpc_learner_queue_weighted(Learner *learner, const float *x, const void *y,
                                        const float *weights, int rows, void *stream) {
    REQUIRE(learner);
    REQUIRE(x);
    REQUIRE(y);
    REQUIRE(weights);
    return (mlpc_status)learner_start_step(
        learner, (CallerRows){x, y, .weights = weights, .on_device = true, .stream = stream}, rows);
}

mlpc_status mlpc_learner_wait(Learner *learner, float *loss) {
    REQUIRE(learner);
    return (mlpc_status)learner_finish_steps(learner, loss);
}

mlpc_status mlpc_learner_model(Learner *learner, mlpc_model **model) {
    REQUIRE_EMPTIED(model);
    REQUIRE(learner);
    return (mlpc_status)learner_model(learner, model);
}
