/* Sets a run up, in the order that finds mistakes soonest: folder, data, net, device, ranks. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/grow.h"
#include "base/threads.h"
#include "data/encode/match.h"
#include "train/find.h"
#include "train/gpu.h"
#include "train/plan.h"
#include "train/race.h"
#include "train/settings/sweep.h"
#include "train/start.h"

/* What is only needed while opening. */
typedef struct {
    bool from_checkpoint;
    int members;
    Model start; /* from --init */
    Text notes;
} Opening;

static Status check_call(const Run *run) {
    const Settings *settings = run->settings;
    const bool elsewhere =
        settings->resume && settings->out && strcmp(settings->out, settings->resume) != 0;
    if (elsewhere || (settings->resume && settings->overwrite))
        return fail(STATUS_USAGE, "--resume writes to the run's own folder: drop --out and"
                                  " --overwrite");
    if (settings->val_labels && !settings->val && !settings->resume)
        return fail(STATUS_USAGE, "--val-labels needs --val");
    const bool validated = settings->val || run->data[SPLIT_VALIDATE];
    if (validated && settings->columns.val_split > 0)
        return fail(STATUS_USAGE, "give validation data or --val-split, not both");
    if ((settings->folds || settings->ensemble) && validated)
        return fail(STATUS_USAGE, "--%s scores every row in turn: drop --val",
                    settings->ensemble ? "ensemble" : "folds");
    if (validated && (settings->refit || names_column(settings->columns.time)))
        return fail(STATUS_USAGE, "--val takes the place of a split: drop --%s",
                    settings->refit ? "refit" : "time");
    if (settings->ensemble && (settings->sweep || settings->init || settings->plain))
        return fail(STATUS_USAGE, "--ensemble chooses its own nets: drop --%s",
                    settings->sweep  ? "sweep"
                    : settings->init ? "init"
                                     : "plain");
    if (settings->init && settings->refit)
        return fail(STATUS_USAGE, "--refit starts from new weights: drop it, or drop --init");
    if (settings->race && !race_allowed(settings))
        return fail(STATUS_USAGE, "--race does not go with --ensemble, --folds, --sweep, --init, "
                                  "--fourier, --scale no or --plain");
    if ((settings->race || settings->refit) && settings_forbid_split(settings) && !validated &&
        !settings->folds && !settings->ensemble)
        return fail(STATUS_USAGE, "--race and --refit need held-out rows: drop --val-split 0");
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

static Status open_folder(Run *run, Opening *opening) {
    const Settings *settings = run->settings;
    if (settings->resume) return reopen_folder(run, opening);
    if (settings->out && ranks_own(settings->ranks) == 0) {
        TRY(run_store_settings(run));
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
    if (run->data[split] || !path) return STATUS_OK;
    if (run->settings->ranks && (!strcmp(path, "-") || (labels && !strcmp(labels, "-"))))
        return fail(STATUS_USAGE, "ranks cannot share standard input: give them a file");
    const bool piped_again = run->settings->resume && !strcmp(path, "-");
    const Source source = {.path = path, .labels = labels, .dialect = run->settings->dialect};
    const Status status = piped_again && isatty(STDIN_FILENO)
                              ? fail(STATUS_DATA, "nothing is piped in")
                              : dataset_load_for(&run->loaded[split], &source,
                                                 known_encoding(run, opening), &opening->notes);
    run->data[split] = run->loaded[split];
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
    const Dataset *dataset = run->data[split];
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
    if (!run->data[SPLIT_TRAIN]) return fail(STATUS_USAGE, "no training data was given");
    TRY(load_split(run, opening, SPLIT_VALIDATE, settings->val, settings->val_labels));
    if (!run->folder.path && !settings->ranks) return STATUS_OK;
    TRY(check_unchanged(run, opening, SPLIT_TRAIN, &run->state.at.data_print));
    return check_unchanged(run, opening, SPLIT_VALIDATE, &run->state.at.val_print);
}

/* The data is looked at first for its recipes. Those notes are dropped if it is prepared again. */
static Status plan_new(Run *run, Opening *opening) {
    Text looked = {0};
    Status status = STATUS_OK;
    if (run->settings->ensemble || race_allowed(run->settings)) status = plan_recipes(run, &looked);
    const bool has_recipes = run->state.candidates;
    if (!status && has_recipes) status = plan_rows(run, &opening->start, NULL);
    if (!status && has_recipes) status = plan_members(run, &opening->start);
    const bool settled = status || (has_recipes && (!run_is_racing(run) || race_is_short(run)));
    if ((settled || run->prepared.train) && looked.length)
        text_add(&opening->notes, "%s", looked.chars);
    text_free(&looked);
    if (settled) return status;
    if (has_recipes)
        text_add(&opening->notes, "no race, as it would take long (--race yes runs one)\n");
    return plan_without_a_race(run, &opening->start, &opening->notes);
}

static Status plan(Run *run, Opening *opening) {
    if (!opening->from_checkpoint) return plan_new(run, opening);
    TRY(plan_rows(run, &opening->start, &opening->notes));
    return plan_members(run, &opening->start);
}

/* A GPU takes about as long to start as a large file takes to read, so both go at once. */
static Status read_data(Run *run, Opening *opening) {
    const Settings *settings = run->settings;
    struct stat info;
    const bool sized = settings->data && stat(settings->data, &info) == 0;
    const bool wanted = engine_expects_gpu(settings, sized ? info.st_size : 0, opening->members);
    WarmUp warm_up = {0};
    if (wanted) gpu_begin_warm_up(&warm_up, settings);
    Status status = load_data(run, opening);
    if (!status) status = plan(run, opening);
    gpu_end_warm_up(&warm_up);
    if (!status && !run_is_racing(run))
        encoding_describe(run->state.encodings[0], false, &opening->notes);
    return settings_say(settings, &opening->notes, status);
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
    TRY(check_call(run));
    TRY(plan_count_members(run, &opening->members));
    TRY(open_folder(run, opening));
    if (state->at.finished) TRY(reopen_finished(run));
    if (state->at.finished) return STATUS_OK;
    TRY(settings_fill(settings));
    if (settings->ensemble) { /* each net validates on its own fold, and trains on all the others */
        TRY(settings_default(settings, "folds", "5"));
        TRY(settings_default(settings, "val-split", "0"));
        opening->members *= 50; /* about, until the data has been seen */
    }
    if (settings->init && !opening->from_checkpoint)
        TRY(model_find(&opening->start, settings->init, settings));
    TRY(read_data(run, opening));
    model_free(&opening->start);
    if (opening->from_checkpoint && !run_is_lone(run))
        TRY(checkpoint_load_weights(state, run->folder.checkpoint));
    return run_start(run, opening->from_checkpoint);
}

Status run_open(Run **run, const Dataset *data, const Dataset *validation,
                const Settings *settings) {
    Opening opening = {0};
    const int threads = threads_swap(threads_wanted(settings));
    Status status = NEW(*run, 1);
    if (!status) **run = (Run){.data = {data, validation}};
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
    run_close_device(run);
    plan_free(run);
    training_free(&run->prepared);
    free(run->records.record);
    free(run->history.record);
    checkpoint_free(&run->state);
    for (Split split = 0; split < SPLITS; split++) dataset_free(run->loaded[split]);
    folder_close(&run->folder);
    settings_free(run->settings);
    free(run);
}
