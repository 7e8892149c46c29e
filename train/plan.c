#include "train/plan.h"

#include <string.h>

#include "base/grow.h"
#include "base/threads.h"
#include "data/encode/baseline.h"
#include "train/fine_tune.h"
#include "train/portfolio.h"
#include "train/race.h"
#include "train/settings/sweep.h"

static int members_each(const Run *run) {
    const Settings *settings = run->settings;
    return run_is_racing(run) ? 1 : max_int(settings->members, 1) * max_int(settings->folds, 1);
}

/* Until the data has been seen, a race or an ensemble counts as one candidate. */
static Status count_candidates(const Run *run, int *count) {
    TRY(sweep_count(run->settings, count));
    if (run->state.candidates && !run->settings->sweep)
        *count = max_int(1, (int)json_array_size(run->state.candidates));
    return STATUS_OK;
}

Status plan_count_members(const Run *run, int *count) {
    int points = 0;
    TRY(count_candidates(run, &points));
    const int64_t members = (int64_t)points * members_each(run);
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
        if (!settings->sweep && run_has_contest(run) && portfolio_varies(name))
            settings_add_flag(&candidate->flags, name, json_string_value(value));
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
    options.unsquashed = settings_has(settings, "squash") ? !settings->squash : options.fourier > 0;
    options.unscreened = settings_has(settings, "screen") && !settings->screen;
    options.folds = settings->folds;
    options.refit = settings_has(settings, "refit") ? (Refit)settings->refit
                    : settings->init                ? REFIT_NO
                                                    : REFIT_AUTO;
    return options;
}

bool run_races_a_sample(const Run *run) {
    return run_is_racing(run) && dataset_rows(run->data[SPLIT_TRAIN]) > MOST_RACED_ROWS;
}

/* `encoding` is the run's place for the set's. It starts as a checkpoint's, or as NULL. */
static Status make_rows(Run *run, RowSet *set, Encoding **encoding, const Settings *settings,
                        const Model *start, Text *notes) {
    DataOptions options = data_options(settings, start);
    if (run_races_a_sample(run)) options.sample = RACE_SAMPLE;
    const FoldOptions folds = {settings->folds, options.seed, options.val_split,
                               !options.unscaled && !settings->init, options.class_weights};
    Training *training = &set->training;
    if (run->prepared.train) {
        *training = run->prepared;
        run->prepared = (Training){0};
    } else {
        TRY(training_prepare(training, run->data[SPLIT_TRAIN], run->data[SPLIT_VALIDATE],
                             *encoding ? *encoding : start->encoding, &options, notes));
    }
    encoding_free(*encoding);
    *encoding = training->encoding;
    set->rows[SPLIT_TRAIN] = examples_rows(training->train).count;
    if (training->validate) set->rows[SPLIT_VALIDATE] = examples_rows(training->validate).count;
    if (!folds.count) return STATUS_OK;

    TRY(folds_make(&set->folds, training, run->data[SPLIT_TRAIN], &folds));
    const Fold *widest = set->folds.fold;
    for (const Fold *fold = widest; fold < set->folds.fold + folds.count; fold++)
        if (fold->gap.count > widest->gap.count) widest = fold;
    set->rows[SPLIT_TRAIN] -= widest->gap.count;
    set->rows[SPLIT_VALIDATE] = widest->validation.count;
    return STATUS_OK;
}

Status plan_recipes(Run *run, Text *notes) {
    Settings *settings = run->settings;
    const Dataset *data = run->data[SPLIT_TRAIN];
    DataOptions options = data_options(settings, &(Model){0});
    if (dataset_rows(data) > MOST_RACED_ROWS) options.sample = RACE_SAMPLE;
    Training probe;
    TRY(training_prepare(&probe, data, run->data[SPLIT_VALIDATE], NULL, &options, notes));
    json_t **recipes = &run->state.candidates;
    const Status status = portfolio_make(recipes, &probe, dataset_rows(data), settings);
    if (!settings->ensemble && probe.validate && json_array_size(*recipes) > 1)
        run->state.at.race = RACE_HEATS;
    if (run_has_contest(run) || options.sample)
        training_free(&probe);
    else
        run->prepared = probe;
    if (run_has_contest(run)) return status;
    json_decref(*recipes);
    *recipes = NULL;
    return status;
}

/* The first candidate whose rows this one can share. It may be this one. */
static const Candidate *first_alike(const Run *run, const Candidate *candidate) {
    const Candidate *other = run->candidates;
    while (!sweep_same_rows(other->settings, candidate->settings)) other++;
    return other;
}

typedef struct {
    Run *run;
    const Model *start;
    Text *notes;
} RowsJob;

static Status make_row_set(int set, void *context) {
    const RowsJob *job = context;
    Run *run = job->run;
    const Candidate *candidate = run->candidates;
    while (candidate->rows != &run->row_sets[set]) candidate++;
    const Status status = make_rows(run, candidate->rows, &run->state.encodings[set],
                                    candidate->settings, job->start, set ? NULL : job->notes);
    /* A failure of the first set is more likely the data's than the sweep's. */
    return set ? name_if_failed(candidate, status) : status;
}

Status plan_rows(Run *run, const Model *start, Text *notes) {
    Checkpoint *state = &run->state;
    int points = 0, members = 0;
    TRY(count_candidates(run, &points));
    TRY(plan_count_members(run, &members));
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
    }
    return threads_for_each(run->row_set_count, run->row_set_count > 1, make_row_set,
                            &(RowsJob){run, start, notes});
}

/* ---- What the settings leave open ---- */

static Status plan_length(Candidate *candidate, const Defaults *defaults, int members) {
    Settings *settings = candidate->settings;
    const int32_t rows = candidate->rows->rows[SPLIT_TRAIN];
    settings->batch = min_int(settings->batch, rows);
    if (!settings->optim.steps) TRY(settings_default_number(settings, "epochs", defaults->epochs));
    const int64_t steps = settings_steps(settings, ceil_div(rows, settings->batch));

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
        const bool may_choose =
            !settings->folds || set->folds.set_aside || settings->patience || settings->ensemble;
        /* Over later rows a forecast drifts as one, so some epoch always fits them by luck. */
        const bool forecast = set->training.units.kind == UNITS_TIME && !set->folds.set_aside &&
                              set->training.encoding->task == TASK_REGRESS && !settings->init &&
                              !settings->patience;
        TRY(settings_default(settings, "keep", may_choose && !forecast ? "loss" : "last"));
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
static Status plan_candidate(Run *run, Candidate *candidate, const Net *given, bool fine_tuning) {
    Settings *settings = candidate->settings;
    const RowSet *set = candidate->rows;
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): plan_rows gives each candidate its rows
    const Encoding *encoding = set->training.encoding;
    const int32_t rows = set->rows[SPLIT_TRAIN];
    const Defaults defaults = defaults_choose(&set->training, settings, rows, fine_tuning);
    if (fine_tuning) TRY(fine_tune_check_rows(candidate));
    Net net;
    TRY(engine_layout(&net, given, encoding, settings, &defaults));
    TRY(engine_defaults(settings, &defaults, encoding->task));
    TRY(plan_length(candidate, &defaults, run_is_racing(run) ? 1 : run->state.count));
    TRY(settings_default(settings, "refit", set->training.refit ? "yes" : "no"));
    TRY(plan_stopping(settings, set));
    TRY(engine_plan(&candidate->plan, settings, &net, examples_objective(set->training.train),
                    run_is_lone(run) ? settings->ranks : NULL));
    return find_untrained_loss(run, candidate);
}

/* ---- Members ---- */

static Status copy_weights(Member *member, int state, const float *params) {
    TRY(NEW(member->state[state], member->net.size));
    memcpy(member->state[state], params, member->net.size * sizeof *params);
    return STATUS_OK;
}

/* `index` counts among the candidate's members. Their folds vary fastest. */
static Status plan_member(const Run *run, Member *member, const Candidate *candidate, int index,
                          const Model *start) {
    const Folds *folds = &candidate->rows->folds;
    member->candidate = candidate;
    member->fold = folds->count ? &folds->fold[index % folds->count] : NULL;
    member->seed = (int64_t)(((uint64_t)candidate->settings->seed + index) & INT64_MAX);
    member->net = candidate->plan.net;
    if (member_is_refit(member) && !candidate->rows->training.refit) return mismatch(run);
    TRY(member_plan(member));
    member->pause = run->state.at.race == RACE_HEATS ? race_pause(member) : 0;
    member->saved_step = member->at.step;
    if (!start->params) return STATUS_OK;
    TRY(copy_weights(member, STATE_PARAMS, start->params));
    return candidate->settings->keep == KEEP_LAST
               ? STATUS_OK
               : copy_weights(member, STATE_EARLIER, start->params);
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
    const int each = members_each(run);
    for (int i = 0; i < run->candidate_count; i++) {
        Candidate *candidate = &run->candidates[i];
        TRY(name_if_failed(candidate, plan_candidate(run, candidate, given, start->encoding)));
        if (start->encoding && candidate->plan.net.activation != start->net.activation)
            return fail(STATUS_USAGE, "%s uses %s: leave the activation out of the sweep",
                        run->settings->init, activation_name(start->net.activation));
        candidate->members = members + (size_t)i * each;
        candidate->count = each;
        for (int k = 0; k < each; k++)
            TRY(plan_member(run, &candidate->members[k], candidate, k, start));
    }
    return run_is_lone(run) ? STATUS_OK : store_candidates(run);
}

void plan_keep_rows(Run *run, RowSet *set) {
    run->prepared = set->training;
    set->training = (Training){0};
    run->state.encodings[set - run->row_sets] = NULL;
}

Status plan_without_a_race(Run *run, const Model *start, Text *notes) {
    plan_free(run);
    checkpoint_clear_members(&run->state);
    run->state.at.race = RACE_NONE;
    TRY(settings_set(run->settings, "race", "no"));
    TRY(plan_rows(run, start, notes));
    return plan_members(run, start);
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
    run->candidates = NULL;
    run->row_sets = NULL;
    run->chosen = NULL;
    run->candidate_count = run->row_set_count = 0;
}
