#include "train/plan.h"

#include <string.h>

#include "base/grow.h"
#include "data/encode/baseline.h"
#include "train/settings/sweep.h"

static int members_each(const Settings *settings) {
    return max_int(settings->members, 1) * max_int(settings->folds, 1);
}

Status plan_count_members(const Settings *settings, int *count) {
    int points = 0;
    TRY(sweep_count(settings, &points));
    const int64_t members = (int64_t)points * members_each(settings);
    if (members > MAX_MEMBERS)
        return fail(STATUS_USAGE, "this run would have %lld members, and the limit is %d",
                    (long long)members, MAX_MEMBERS);
    *count = (int)members;
    return STATUS_OK;
}

static Status mismatch(const Run *run) {
    return fail(STATUS_DATA, "%s: its members do not fit its settings", run->folder.checkpoint);
}

/* ---- Candidates and their rows ---- */

/* Returns `status`, and puts the candidate's flags before the message of a failure. */
static Status name_if_failed(const Candidate *candidate, Status status) {
    if (!status || !candidate->flags.length) return status;
    return fail(status, "with %s: %s", candidate->flags.chars, error_message());
}

static Status make_candidate(Run *run, Candidate *candidate, int index, bool lone) {
    const Settings *settings = run->settings;
    candidate->settings = run->settings;
    if (!lone) TRY(settings_copy(&candidate->settings, settings));
    TRY(sweep_apply(candidate->settings, &candidate->flags, settings, index));
    if (!lone && candidate->settings->seed != settings->seed &&
        !settings_has(settings, "split-seed")) {
        const char *seed = settings_get(settings, "seed");
        settings_add_flag(&candidate->flags, "split-seed", seed);
        TRY(settings_set(candidate->settings, "split-seed", seed));
    }
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(json_array_get(run->state.candidates, (size_t)index), name, value) {
        if (settings_default(candidate->settings, name, json_string_value(value)))
            return mismatch(run);
    }
    return candidate->flags.failed ? fail(STATUS_MEMORY, "out of memory for the sweep") : STATUS_OK;
}

static DataOptions data_options(const Settings *settings, const Model *start) {
    const bool bare = start->params && !start->encoding;
    DataOptions options = settings->columns;
    options.unscaled = bare || !settings->scale;
    options.outputs = bare ? start->net.layer[start->net.layers - 1].out : 0;
    options.seed =
        (uint64_t)(settings_has(settings, "split-seed") ? settings->split_seed : settings->seed);
    if (settings_has(settings, "bins") && !options.bins) options.bins = -1;
    if (!settings_has(settings, "val-split")) options.val_split = -1;
    return options;
}

/* `encoding` is the run's place for the set's. It starts as a checkpoint's, or as NULL. */
static Status make_rows(RowSet *set, Encoding **encoding, const Settings *settings,
                        const Dataset *const data[SPLITS], const Model *start, Text *notes) {
    DataOptions options = data_options(settings, start);
    const FoldOptions folds = {settings->folds, options.seed, options.val_split,
                               !options.unscaled && !settings->init, settings->class_weights};
    if (folds.count) options.val_split = 0;
    Training *training = &set->training;
    TRY(training_prepare(training, data[SPLIT_TRAIN], data[SPLIT_VALIDATE],
                         *encoding ? *encoding : start->encoding, &options, notes));
    encoding_free(*encoding);
    *encoding = training->encoding;
    if (settings->class_weights) TRY(training_weigh_classes(training, settings->class_weights));
    set->rows[SPLIT_TRAIN] = examples_rows(training->train).count;
    if (training->validate) set->rows[SPLIT_VALIDATE] = examples_rows(training->validate).count;
    if (!folds.count) return STATUS_OK;

    TRY(folds_make(&set->folds, training, data[SPLIT_TRAIN], &folds));
    const Fold *largest = set->folds.fold;
    set->rows[SPLIT_TRAIN] -= largest->gap.count;
    set->rows[SPLIT_VALIDATE] = largest->validation.count;
    return STATUS_OK;
}

/* The first candidate whose rows this one can share. It may be this one. */
static const Candidate *first_alike(const Run *run, const Candidate *candidate) {
    const Candidate *other = run->candidates;
    while (!sweep_same_rows(other->settings, candidate->settings)) other++;
    return other;
}

Status plan_rows(Run *run, const Dataset *const data[SPLITS], const Model *start, Text *notes) {
    Checkpoint *state = &run->state;
    int points = 0, members = 0;
    TRY(sweep_count(run->settings, &points));
    TRY(plan_count_members(run->settings, &members));
    if (start->encoding) TRY(sweep_check_same_encoding(run->settings));
    const bool resumed = state->members;
    if (resumed && state->count != members) return mismatch(run);
    if (!resumed) {
        TRY(NEW(state->members, members));
        TRY(NEW(state->encodings, points));
        state->count = members;
    }
    TRY(NEW(run->candidates, points));
    TRY(NEW(run->row_sets, points));
    while (run->candidate_count < points) {
        const int index = run->candidate_count++;
        Candidate *candidate = &run->candidates[index];
        TRY(make_candidate(run, candidate, index, members == 1));
        if ((candidate->rows = first_alike(run, candidate)->rows)) continue;
        const int set = run->row_set_count++;
        if (resumed && set == state->encoding_count) return mismatch(run);
        if (!resumed) state->encoding_count++;
        candidate->rows = &run->row_sets[set];
        const Status status = make_rows(candidate->rows, &state->encodings[set],
                                        candidate->settings, data, start, set ? NULL : notes);
        /* A failure of the first set is more likely the data's than the sweep's. */
        TRY(set ? name_if_failed(candidate, status) : status);
    }
    return STATUS_OK;
}

/* ---- What the settings leave open ---- */

static Status plan_length(Candidate *candidate, const Defaults *defaults, int members) {
    Settings *settings = candidate->settings;
    const int32_t rows = candidate->rows->rows[SPLIT_TRAIN];
    settings->batch = min_int(settings->batch, rows);
    const int64_t per_epoch = candidate->steps_per_epoch = ceil_div(rows, settings->batch);
    if (!settings->optim.steps) TRY(settings_default_number(settings, "epochs", defaults->epochs));
    int64_t steps = settings->optim.steps ? settings->optim.steps : INT64_MAX;
    if (settings->epochs) steps = min_int64(steps, settings->epochs * per_epoch);
    settings->optim.steps = steps;

    enum { LOGGED_STEPS = 500, LOGGED_IN_ALL = 1000 };
    const int64_t log_every = steps / min_int(LOGGED_STEPS, ceil_div(LOGGED_IN_ALL, members)) + 1;
    TRY(settings_default_number(settings, "log-every", fmin((double)log_every, 1e9)));
    return settings_default_number(settings, "warmup",
                                   fmin(floor(defaults->warmup * (double)steps), 1e9));
}

static Status plan_stopping(Settings *settings, const RowSet *set) {
    const bool classify = set->training.encoding->task == TASK_CLASSIFY;
    if (settings->keep == KEEP_ACCURACY && !classify)
        return fail(STATUS_USAGE, "--keep accuracy needs --task classify");
    if (set->rows[SPLIT_VALIDATE]) {
        /* An epoch that was chosen on a fold would flatter that fold's score. */
        const bool may_choose = !settings->folds || set->folds.set_aside || settings->patience;
        TRY(settings_default(settings, "keep",
                             !may_choose ? "last"
                             : classify  ? "accuracy"
                                         : "loss"));
        return settings_default(settings, "patience", "0");
    }
    TRY(settings_default(settings, "keep", "last"));
    if (settings->patience || settings->keep != KEEP_LAST)
        return fail(STATUS_USAGE, "--patience and --keep need validation rows: set --val or"
                                  " --val-split");
    if (settings->sweep)
        return fail(STATUS_USAGE,
                    "--sweep needs validation rows: set --val, --val-split or --folds");
    return STATUS_OK;
}

/* It takes a pass over the rows, so a candidate with the same rows and batch lends its own. */
static Status find_untrained_loss(const Run *run, Candidate *candidate) {
    for (const Candidate *other = run->candidates; other < candidate; other++)
        if (other->rows == candidate->rows && other->plan.batch == candidate->plan.batch) {
            candidate->untrained_loss = other->untrained_loss;
            return STATUS_OK;
        }
    return untrained_loss(candidate->rows->training.train, candidate->plan.batch,
                          &candidate->untrained_loss);
}

/* `given` is the net of weights that exist already, or NULL. */
static Status plan_candidate(Run *run, Candidate *candidate, const Net *given) {
    Settings *settings = candidate->settings;
    const RowSet *set = candidate->rows;
    const Encoding *encoding = set->training.encoding;
    const int32_t rows = set->rows[SPLIT_TRAIN];
    const Defaults defaults = defaults_choose(encoding, rows, min_int(settings->batch, rows));
    Net net;
    TRY(engine_layout(&net, given, encoding, settings, &defaults));
    TRY(engine_defaults(settings, &defaults, encoding->task));
    TRY(plan_length(candidate, &defaults, run->state.count));
    TRY(plan_stopping(settings, set));
    TRY(engine_plan(&candidate->plan, settings, &net, examples_objective(set->training.train),
                    run_is_lone(run) ? settings->ranks : NULL));
    return find_untrained_loss(run, candidate);
}

/* ---- Members ---- */

/* `index` counts among the candidate's members. Their folds vary fastest. */
static Status plan_member(Member *member, const Candidate *candidate, int index,
                          const Model *start) {
    const Folds *folds = &candidate->rows->folds;
    member->candidate = candidate;
    member->fold = folds->count ? &folds->fold[index % folds->count] : NULL;
    member->seed = (int64_t)(((uint64_t)candidate->settings->seed + index) & INT64_MAX);
    member->net = candidate->plan.net;
    member->at.steps = candidate->settings->optim.steps;
    member->at.steps_per_epoch = candidate->steps_per_epoch;
    member->saved_step = member->at.step;
    if (!start->params) return STATUS_OK;
    TRY(NEW(member->state[STATE_PARAMS], member->net.size));
    memcpy(member->state[STATE_PARAMS], start->params, member->net.size * sizeof(float));
    return STATUS_OK;
}

/* So that a resume chooses as this run did, whatever the defaults are by then. */
static Status store_candidates(Run *run) {
    json_decref(run->state.candidates);
    json_t *list = run->state.candidates = json_array();
    for (int i = 0; i < run->candidate_count; i++) {
        json_t *added = json_copy(run->candidates[i].settings->text), *value = NULL;
        const char *name = NULL;
        json_object_foreach(run->settings->text, name, value) json_object_del(added, name);
        if (json_array_append_new(list, added))
            return fail(STATUS_MEMORY, "out of memory for the settings");
    }
    return STATUS_OK;
}

Status plan_members(Run *run, const Model *start) {
    Member *members = run->state.members;
    const Net *given = start->params                  ? &start->net
                       : members->state[STATE_PARAMS] ? &members->net
                                                      : NULL;
    const int each = members_each(run->settings);
    for (int i = 0; i < run->candidate_count; i++) {
        Candidate *candidate = &run->candidates[i];
        TRY(name_if_failed(candidate, plan_candidate(run, candidate, given)));
        if (start->encoding && candidate->plan.net.activation != start->net.activation)
            return fail(STATUS_USAGE, "%s uses %s: leave the activation out of the sweep",
                        run->settings->init, activation_name(start->net.activation));
        candidate->members = members + (size_t)i * each;
        candidate->count = each;
        for (int k = 0; k < each; k++)
            TRY(plan_member(&candidate->members[k], candidate, k, start));
    }
    return run_is_lone(run) ? STATUS_OK : store_candidates(run);
}

void plan_free(Run *run) {
    for (int i = 0; i < run->candidate_count; i++) {
        if (run->candidates[i].settings != run->settings)
            settings_free(run->candidates[i].settings);
        text_free(&run->candidates[i].flags);
    }
    for (int i = 0; i < run->row_set_count; i++) {
        folds_free(&run->row_sets[i].folds);
        run->row_sets[i].training.encoding = NULL; /* the checkpoint's */
        training_free(&run->row_sets[i].training);
    }
    free(run->candidates);
    free(run->row_sets);
}
