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
#include "train/plan.h"
#include "train/settings/sweep.h"

/* What is only needed while opening. */
typedef struct {
    const Dataset *data[SPLITS];
    bool from_checkpoint;
    int members;
    Model start; /* from --init */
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
    if (settings->folds && (settings->val || opening->data[SPLIT_VALIDATE]))
        return fail(STATUS_USAGE, "--folds scores every row in turn: drop --val");
    if (!settings->resume) TRY(sweep_check_given(settings));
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

/* The encoding that tells the readers what to expect, or NULL. A sweep may have several, and then
 * reads the data as it did when it began. */
static const Encoding *known_encoding(const Run *run, const Opening *opening) {
    if (!opening->from_checkpoint) return opening->start.encoding;
    return run->state.encoding_count == 1 || run->settings->init ? run->state.encodings[0] : NULL;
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
                                                 known_encoding(run, opening), &opening->notes);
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
    const int64_t now = dataset ? fingerprint(dataset, known_encoding(run, opening)) : 0;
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

static void *start_driver(void *unused) {
    gpu_start_driver();
    return unused;
}

/* A GPU takes about as long to start as a large file takes to read, so both go at once. */
static Status read_data(Run *run, Opening *opening) {
    const Settings *settings = run->settings;
    struct stat info;
    const bool sized = settings->data && stat(settings->data, &info) == 0;
    const bool wanted = engine_expects_gpu(settings, sized ? info.st_size : 0, opening->members);
    pthread_t driver;
    const bool started = wanted && pthread_create(&driver, NULL, start_driver, NULL) == 0;
    Status status = load_data(run, opening);
    if (!status) status = plan_rows(run, opening->data, &opening->start, &opening->notes);
    if (started) pthread_join(driver, NULL);
    return settings_say(settings, &opening->notes, status);
}

static Workload run_workload(const Run *run) {
    Workload all = {0};
    for (int i = 0; i < run->state.count; i++) {
        const Member *member = &run->state.members[i];
        const Workload own = workload_of(&member->candidate->plan, member->at.steps);
        all = (Workload){all.steps + own.steps, all.products + own.products};
    }
    return all;
}

static void describe_shares(const Run *run, Text *notes) {
    const Plan *plan = &run->candidates->plan;
    const int ranks = run->settings->ranks->count,
              parts = tree_parts(plan->batch, plan->micro_batch);
    const int each = tree_share(parts, 0, ranks).end, busy = tree_parts(parts, each);
    if (!run_is_lone(run)) {
        text_add(notes, "%d ranks share out the members%s\n", ranks,
                 ranks > run->state.count ? ", and some will have none" : "");
        return;
    }
    text_add(notes, "%d ranks, each with up to %d of a step's %d micro-batches of %d rows\n", ranks,
             each, parts, plan->micro_batch);
    if (busy < ranks)
        text_add(notes, "%d of them would be as fast: a step has too few micro-batches\n", busy);
}

/* A CPU's back end names only its own threads, and several members have a back end each. */
static void name_device(Run *run, const Backend *backend, int threads) {
    const char *kind = strrchr(backend->device, ',');
    if (run_is_lone(run) || run->settings->device == DEVICE_CUDA || !kind)
        memcpy(run->device, backend->device, sizeof run->device);
    else
        snprintf(run->device, sizeof run->device, "CPU, %d thread%s%s", threads,
                 threads == 1 ? "" : "s", kind);
    memcpy(run->declined, backend->declined, sizeof run->declined);
    run->path = backend->path;
}

static Status open_device(Run *run, Text *notes) {
    Settings *settings = run->settings;
    const int threads = threads_wanted(settings);
    TRY(crew_plan(&run->crew, run->state.members, run->state.count, run_dealing_ranks(run)));
    const Plan plan = crew_first_plan(&run->crew, threads);
    Backend *first = NULL;
    const Status status = engine_start(&first, settings, &plan, run_workload(run), notes);
    if (status) engine_close(first);
    TRY(status);
    name_device(run, first, threads);
    engine_describe(first, run->device, settings, notes);
    if (settings->ranks) describe_shares(run, notes);
    return crew_start(&run->crew, first, settings->device == DEVICE_CUDA, threads);
}

static Status connect_ranks(Run *run) {
    const Settings *settings = run->settings;
    int has_folder = run->folder.path != NULL;
    TRY(ranks_broadcast(settings->ranks, 0, &has_folder, sizeof has_folder));
    run->has_folder = has_folder;
    if (!settings->ranks) return STATUS_OK;
    TRY(run_check_ranks_agree(run));
    if (run_is_lone(run))
        TRY(reducer_open(&run->reducer, settings->ranks, run->crew.workers->backend,
                         settings->reduce));
    return ranks_meet(settings->ranks); /* no older run is replaced until all are ready */
}

/* The settings in which all candidates agree. */
static void describe_settings(const Run *run, Text *notes) {
    Settings common = *run->candidates->settings;
    common.text = json_copy(common.text);
    for (int i = 1; i < run->candidate_count; i++) {
        const char *name = NULL;
        json_t *value = NULL;
        json_object_foreach(run->candidates[i].settings->text, name, value) {
            if (!json_equal(value, json_object_get(common.text, name)))
                json_object_del(common.text, name);
        }
    }
    settings_describe(&common, notes);
    json_decref(common.text);
    if (common.sweep) text_add(notes, "sweep: %s\n", common.sweep);
}

static Status announce(const Run *run, Opening *opening) {
    Text *notes = &opening->notes;
    const mlpc_progress progress = run_progress(run);
    if (run->folder.cannot_lock)
        text_add(notes, "%s is on a file system with no locks: keep other runs out of it\n",
                 run->folder.path);
    folder_describe_pending(&run->folder, notes);
    text_add(notes, run->crew.group_count > 1 ? "first net: " : "net: ");
    net_describe(&run->state.members->net, notes);
    text_add(notes, "\n");
    describe_settings(run, notes);
    if (!run_is_lone(run)) text_add(notes, "%d members, each with ", run->state.count);
    text_add(notes, "%lld training rows, %lld validation rows, %lld steps",
             (long long)progress.train_rows, (long long)progress.val_rows,
             (long long)progress.steps);
    if (run->settings->resume)
        text_add(notes, "; resuming after step %lld", (long long)progress.step);
    text_add(notes, "\n");
    return settings_say(run->settings, notes, STATUS_OK);
}

/* A lone net's model comes from its checkpoint. That of several is chosen again, from the data. */
static Status reopen_finished(Run *run) {
    int has_model = access(run->folder.model, F_OK) == 0;
    TRY(ranks_broadcast(run->settings->ranks, 0, &has_model, sizeof has_model));
    if (has_model) return STATUS_OK;
    if (run_is_lone(run)) return run_save_model(run);
    run->state.at.finished = 0;
    return STATUS_OK;
}

static Status open_run(Run *run, Opening *opening) {
    Settings *settings = run->settings;
    Checkpoint *state = &run->state;
    TRY(check_call(settings, opening));
    TRY(plan_count_members(settings, &opening->members));
    TRY(open_folder(run, opening));
    if (state->at.finished) TRY(reopen_finished(run));
    if (state->at.finished) return STATUS_OK;
    TRY(settings_fill(settings));
    if (settings->init && !opening->from_checkpoint)
        TRY(model_find(&opening->start, settings->init, settings));
    TRY(read_data(run, opening));
    TRY(plan_members(run, &opening->start));
    model_free(&opening->start);
    if (opening->from_checkpoint && !run_is_lone(run))
        TRY(checkpoint_load_weights(state, run->folder.checkpoint));
    TRY(settings_say(settings, &opening->notes, open_device(run, &opening->notes)));
    TRY(connect_ranks(run));
    if (run->folder.path) TRY(store_settings(run));
    if (run->folder.path && !opening->from_checkpoint)
        TRY(checkpoint_save(state, run->folder.checkpoint));
    if (run->folder.path) TRY(folder_begin(&run->folder, state->at.metrics_bytes));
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
    model_free(&opening.start);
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
    if (ranks && !engine_lost(run->reducer->backend)) reducer_close(run->reducer);
    crew_close(&run->crew);
    if (ranks) ranks_watch(ranks, NULL);
    plan_free(run);
    free(run->records.record);
    free(run->history.record);
    checkpoint_free(&run->state);
    for (Split split = 0; split < SPLITS; split++) dataset_free(run->loaded[split]);
    folder_close(&run->folder);
    settings_free(run->settings);
    free(run);
}
