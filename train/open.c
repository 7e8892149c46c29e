/* Sets a run up, in the order that finds mistakes soonest: folder, data, net, device, ranks. */
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/grow.h"
#include "base/threads.h"
#include "data/encode/match.h"
#include "train/find.h"
#include "train/gpu.h"
#include "train/run.h"

/* What is only needed while opening. */
typedef struct {
    const Dataset *data[SPLITS];
    bool from_checkpoint;
    Text notes;
} Opening;

static Status check_call(const Settings *settings, const Opening *opening) {
    const bool elsewhere =
        settings->resume && settings->out && strcmp(settings->out, settings->resume) != 0;
    if (elsewhere || (settings->resume && settings->overwrite))
        return fail(STATUS_USAGE, "--resume writes to the run's own folder: drop --out and"
                                  " --overwrite");
    if (settings->val_labels && !settings->val && !settings->resume)
        return fail(STATUS_USAGE, "--val-labels needs --val");
    if ((settings->val || opening->data[SPLIT_VALIDATE]) && settings->columns.val_split > 0)
        return fail(STATUS_USAGE, "give validation data or --val-split, not both");
    if (settings->gpus > 1 && !settings->ranks)
        return fail(STATUS_USAGE,
                    "only the command starts ranks: join them with mlpc_join_sockets");
    return STATUS_OK;
}

static Status reopen_folder(Run *run, Opening *opening) {
    Checkpoint *state = &run->state;
    const Settings *settings = run->settings;
    const bool first = ranks_own(settings->ranks) == 0;
    if (first) TRY(folder_reopen(&run->folder, settings->resume, &state->settings));
    TRY(ranks_meet(settings->ranks)); /* the others read only what rank 0 has locked */
    if (!first) TRY(folder_peek(&run->folder, settings->resume, &state->settings));
    opening->from_checkpoint = !state->settings;
    if (opening->from_checkpoint) TRY(checkpoint_load(state, run->folder.checkpoint));
    const Status status = settings_restore(run->settings, state->settings);
    if (status != STATUS_USAGE) return status;
    return fail(status, "%s: drop it, or start a new run with --init %s", error_message(),
                run->folder.checkpoint);
}

static Status store_settings(Run *run) {
    json_decref(run->state.settings);
    return settings_store(run->settings, &run->state.settings);
}

static Status open_folder(Run *run, Opening *opening) {
    const Settings *settings = run->settings;
    if (settings->resume) return reopen_folder(run, opening);
    if (settings->out && ranks_own(settings->ranks) == 0) {
        TRY(store_settings(run));
        TRY(folder_create(&run->folder, settings->out, settings->overwrite, run->state.settings));
    }
    return ranks_meet(settings->ranks);
}

static Status load_split(Run *run, Opening *opening, Split split, const char *path,
                         const char *labels) {
    if (opening->data[split] || !path) return STATUS_OK;
    if (run->settings->ranks && (!strcmp(path, "-") || (labels && !strcmp(labels, "-"))))
        return fail(STATUS_USAGE, "ranks cannot share standard input: give them a file");
    const bool piped_again = run->settings->resume && !strcmp(path, "-");
    const Source source = {.path = path, .labels = labels, .dialect = run->settings->dialect};
    const Status status = piped_again && isatty(STDIN_FILENO)
                              ? fail(STATUS_DATA, "nothing is piped in")
                              : dataset_load_for(&run->loaded[split], &source,
                                                 run->state.model.encoding, &opening->notes);
    opening->data[split] = run->loaded[split];
    if (!status || !piped_again) return status;
    return fail(status, "this run's data came from standard input and must be supplied again (%s)",
                error_message());
}

/* A version 1 model goes by values alone, and its checkpoints hold the fingerprint of those. */
static int64_t fingerprint(const Dataset *dataset, const Encoding *encoding) {
    const bool spelled = !encoding || !encoding->version_1;
    return (int64_t)(dataset_fingerprint(dataset) ^
                     (spelled ? dataset_spelling_checksum(dataset) : 0));
}

static Status check_unchanged(const Run *run, const Opening *opening, Split split, int64_t *print) {
    const Settings *settings = run->settings;
    const Dataset *dataset = opening->data[split];
    const int64_t now = dataset ? fingerprint(dataset, run->state.model.encoding) : 0;
    if (!opening->from_checkpoint) *print = now;
    if (*print == now) return STATUS_OK;
    if (!run->loaded[split])
        return fail(STATUS_DATA, "the %s data is not what this run started with",
                    split == SPLIT_TRAIN ? "training" : "validation");
    const char *path = split == SPLIT_TRAIN ? settings->data : settings->val;
    const char *labels = split == SPLIT_TRAIN ? settings->labels : settings->val_labels;
    return fail(STATUS_DATA,
                "%s%s%s has changed since this run started: restore it, or start a new"
                " run",
                strcmp(path, "-") ? path : "standard input", labels ? " or " : "",
                labels ? labels : "");
}

static Status load_data(Run *run, Opening *opening) {
    const Settings *settings = run->settings;
    TRY(load_split(run, opening, SPLIT_TRAIN, settings->data, settings->labels));
    if (!opening->data[SPLIT_TRAIN]) return fail(STATUS_USAGE, "no training data was given");
    TRY(load_split(run, opening, SPLIT_VALIDATE, settings->val, settings->val_labels));
    if (!run->folder.path && !settings->ranks) return STATUS_OK;
    TRY(check_unchanged(run, opening, SPLIT_TRAIN, &run->state.at.data_print));
    return check_unchanged(run, opening, SPLIT_VALIDATE, &run->state.at.val_print);
}

static Status encode_data(Run *run, Opening *opening) {
    const Settings *settings = run->settings;
    Model *model = &run->state.model;
    const bool bare = model->params && !model->encoding;
    DataOptions options = settings->columns;
    options.unscaled = bare || !settings->scale;
    options.outputs = bare ? model->net.layer[model->net.layers - 1].out : 0;
    options.seed = (uint64_t)settings->seed;
    if (settings_has(settings, "bins") && !options.bins) options.bins = -1;
    if (!settings_has(settings, "val-split")) options.val_split = -1;

    Training *training = &run->training;
    TRY(training_prepare(training, opening->data[SPLIT_TRAIN], opening->data[SPLIT_VALIDATE],
                         model->encoding, &options, &opening->notes));
    encoding_free(model->encoding);
    model->encoding = training->encoding;
    run->rows[SPLIT_TRAIN] = examples_rows(training->train).count;
    if (training->validate) run->rows[SPLIT_VALIDATE] = examples_rows(training->validate).count;
    return STATUS_OK;
}

static void *start_driver(void *unused) {
    gpu_start_driver();
    return unused;
}

/* A GPU takes about as long to start as a large file takes to read, so both go at once. */
static Status read_data(Run *run, Opening *opening) {
    const Settings *settings = run->settings;
    struct stat info;
    const bool sized = settings->data && stat(settings->data, &info) == 0;
    const bool wanted = engine_expects_gpu(settings, sized ? info.st_size : 0);
    pthread_t driver;
    const bool started = wanted && pthread_create(&driver, NULL, start_driver, NULL) == 0;
    Status status = load_data(run, opening);
    if (!status) status = encode_data(run, opening);
    if (started) pthread_join(driver, NULL);
    return settings_say(settings, &opening->notes, status);
}

static Status plan_length(Run *run, const Defaults *defaults) {
    Settings *settings = run->settings;
    Position *at = &run->state.at;
    settings->batch = (int)fmin(settings->batch, run->rows[SPLIT_TRAIN]);
    at->steps_per_epoch = (run->rows[SPLIT_TRAIN] - 1) / settings->batch + 1;
    if (!settings->optim.steps) TRY(settings_default_number(settings, "epochs", defaults->epochs));
    at->steps = settings->optim.steps ? settings->optim.steps : INT64_MAX;
    if (settings->epochs && settings->epochs * at->steps_per_epoch < at->steps)
        at->steps = settings->epochs * at->steps_per_epoch;
    settings->optim.steps = at->steps;

    enum { LOGGED_STEPS = 500 };
    const int64_t log_every = at->steps / LOGGED_STEPS + 1;
    TRY(settings_default_number(settings, "log-every", fmin((double)log_every, 1e9)));
    return settings_default_number(settings, "warmup",
                                   fmin(floor(defaults->warmup * (double)at->steps), 1e9));
}

static Status plan_stopping(Run *run) {
    Settings *settings = run->settings;
    const bool classify = run->state.model.encoding->task == TASK_CLASSIFY;
    if (settings->keep == KEEP_ACCURACY && !classify)
        return fail(STATUS_USAGE, "--keep accuracy needs --task classify");
    if (run->rows[SPLIT_VALIDATE]) {
        TRY(settings_default(settings, "keep", classify ? "accuracy" : "loss"));
        return settings_default(settings, "patience", "0");
    }
    TRY(settings_default(settings, "keep", "last"));
    if (settings->patience || settings->keep != KEEP_LAST)
        return fail(STATUS_USAGE, "--patience and --keep need validation rows: set --val or"
                                  " --val-split");
    return STATUS_OK;
}

static Status plan_run(Run *run) {
    Settings *settings = run->settings;
    Model *model = &run->state.model;
    const Defaults defaults = defaults_choose(model->encoding, run->rows[SPLIT_TRAIN],
                                              (int)fmin(settings->batch, run->rows[SPLIT_TRAIN]));
    TRY(engine_net(model, settings, &defaults));
    TRY(engine_defaults(settings, &defaults, model->encoding->task));
    TRY(plan_length(run, &defaults));
    return plan_stopping(run);
}

static Status open_device(Run *run) {
    Settings *settings = run->settings;
    const Checkpoint *state = &run->state;
    if (settings->class_weights)
        TRY(training_weigh_classes(&run->training, settings->class_weights));
    const Examples *train = run->training.train;
    TRY(untrained_loss(train, settings->batch, &run->untrained_loss));
    TRY(engine_open(&run->backend, settings, &state->model, examples_objective(train).weighted,
                    state->at.steps));

    Backend *backend = run->backend;
    if (state->mean) TRY(backend->ops.write(backend, 0, STATE_MEAN, state->mean));
    if (state->square) TRY(backend->ops.write(backend, 0, STATE_SQUARE, state->square));
    const Examples *examples[SPLITS] = {run->training.train, run->training.validate};
    for (Split split = 0; split < SPLITS && examples[split]; split++) {
        const Rows rows = examples_rows(examples[split]);
        TRY(backend->ops.attach(backend, split, &rows));
    }
    return STATUS_OK;
}

static Status connect_ranks(Run *run) {
    const Settings *settings = run->settings;
    if (!settings->ranks) return STATUS_OK;
    TRY(run_check_ranks_agree(run));
    TRY(reducer_open(&run->reducer, settings->ranks, run->backend, settings->reduce));
    return ranks_meet(settings->ranks); /* no older run is replaced until all are ready */
}

static Status announce(const Run *run, Opening *opening) {
    Text *notes = &opening->notes;
    const Position *at = &run->state.at;
    if (run->folder.cannot_lock)
        text_add(notes, "%s is on a file system with no locks: keep other runs out of it\n",
                 run->folder.path);
    folder_describe_pending(&run->folder, notes);
    text_add(notes, "net: ");
    net_describe(&run->state.model.net, notes);
    text_add(notes, "\n");
    settings_describe(run->settings, notes);
    text_add(notes, "%d training rows, %d validation rows, %lld steps", run->rows[SPLIT_TRAIN],
             run->rows[SPLIT_VALIDATE], (long long)at->steps);
    if (run->settings->resume) text_add(notes, "; resuming after step %lld", (long long)at->step);
    text_add(notes, "\n");
    return settings_say(run->settings, notes, STATUS_OK);
}

static Status open_run(Run *run, Opening *opening) {
    Settings *settings = run->settings;
    Checkpoint *state = &run->state;
    TRY(check_call(settings, opening));
    TRY(open_folder(run, opening));
    if (state->at.finished)
        return access(run->folder.model, F_OK) == 0 ? STATUS_OK : run_save_model(run);
    TRY(settings_fill(settings));
    if (settings->init && !opening->from_checkpoint)
        TRY(model_find(&state->model, settings->init, settings));
    TRY(read_data(run, opening));
    TRY(plan_run(run));
    TRY(open_device(run));
    TRY(connect_ranks(run));
    if (run->folder.path) {
        TRY(store_settings(run));
        if (!opening->from_checkpoint) TRY(run_save_checkpoint(run));
        TRY(folder_begin(&run->folder, state->at.metrics_bytes));
    }
    run->call_steps[SPLIT_TRAIN] = run->call_steps[SPLIT_VALIDATE] = 1;
    run->saved_step = state->at.step;
    run->next_save = clock_now() + SECONDS_BETWEEN_SAVES;
    return announce(run, opening);
}

Status run_open(Run **run, const Dataset *data, const Dataset *validation,
                const Settings *settings) {
    Opening opening = {.data = {data, validation}};
    const int threads = threads_swap(threads_wanted(settings));
    Status status = NEW(*run, 1);
    if (!status) status = settings_copy(&(*run)->settings, settings);
    if (!status) status = open_run(*run, &opening);
    status = ranks_settle(settings->ranks, status);
    threads_swap(threads);
    if (status) {
        run_free(*run);
        *run = NULL;
    }
    return status;
}

void run_free(Run *run) {
    if (!run) return;
    const Ranks *ranks = run->reducer ? run->reducer->ranks : NULL;
    if (ranks) ranks_watch(ranks, "closing the device");
    if (!engine_lost(run->backend)) reducer_close(run->reducer);
    engine_close(run->backend);
    if (ranks) ranks_watch(ranks, NULL);
    run->training.encoding = NULL;
    training_free(&run->training);
    checkpoint_free(&run->state);
    for (Split split = 0; split < SPLITS; split++) dataset_free(run->loaded[split]);
    folder_close(&run->folder);
    settings_free(run->settings);
    free(run);
}
