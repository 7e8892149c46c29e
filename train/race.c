#include "train/race.h"

#include <string.h>

#include "data/encode/measure.h"
#include "train/judge.h"
#include "train/plan.h"
#include "train/portfolio.h"
#include "train/start.h"

/* Choosing a recipe on rows of every fold would flatter the folds' scores. */
bool race_allowed(const Settings *settings) {
    const bool wanted = settings->race || !settings_has(settings, "race");
    const bool scaled = settings_has(settings, "scale") ? settings->scale : !settings->plain;
    return wanted && !settings->ensemble && !settings->folds && !settings->sweep &&
           !settings->init && scaled && !settings->columns.fourier;
}

bool race_is_short(const Run *run) {
    const Workload workload = run_workload(run);
    return run->settings->race || (workload.products < 4e12 && workload.steps < 1e6);
}

int64_t race_pause(const Member *member) {
    const Position *at = &member->at;
    const double heat = 0.4, epochs = ceil(heat * (double)at->steps / (double)at->steps_per_epoch);
    const int64_t pause = (int64_t)epochs * at->steps_per_epoch;
    return pause < at->steps ? pause : 0;
}

/* A candidate that is close to the leader stays in, whatever its place. */
static Status start_final(Run *run) {
    const double close = 0.02;
    TRY(run_rank(run));
    const double least = run->chosen->summary.score.loss;
    for (Candidate *candidate = run->candidates; candidate < run->candidates + run->candidate_count;
         candidate++) {
        Member *member = candidate->members;
        const bool behind = candidate->place >= max_int(2, run->candidate_count / 2) &&
                            !(candidate->summary.score.loss <= least + close * fabs(least));
        member->at.retired = behind && member_is_paused(member);
        member->pause = 0;
        if (member->at.retired) member_shed(member);
    }
    run->chosen = NULL;
    run->state.at.race = RACE_FINAL;
    return run_reseat(run);
}

/* A result's real numbers. JSON has no NaN, so those are left out. */
#define FIGURE(name)                                                                               \
    { #name, offsetof(mlpc_candidate, name) }
static const struct {
    const char *name;
    size_t offset;
} FIGURES[] = {FIGURE(score.loss),     FIGURE(score.accuracy),
               FIGURE(score.rmse),     FIGURE(score.r2),
               FIGURE(score.mae),      FIGURE(score.pinball),
               FIGURE(score.coverage), FIGURE(score.value),
               FIGURE(share),          FIGURE(done)};

static Status keep_results(Run *run) {
    json_t *list = run->state.race_results = json_array();
    for (int i = 0; i < run->candidate_count; i++) {
        const mlpc_candidate result = candidate_results(run, &run->candidates[i]);
        json_t *entry = json_pack("{s:s, s:i, s:b, s:i, s:I}", "flags", result.flags, "place",
                                  result.place, "by_loss", result.by_loss, "dropped",
                                  result.dropped, "score.rows", (json_int_t)result.score.rows);
        int failed = json_array_append_new(list, entry);
        for (size_t k = 0; k < sizeof FIGURES / sizeof *FIGURES && !failed; k++) {
            const double value = *(const double *)((const char *)&result + FIGURES[k].offset);
            if (isfinite(value))
                failed = json_object_set_new(entry, FIGURES[k].name, json_real(value));
        }
        if (failed) return fail(STATUS_MEMORY, "out of memory for the race's results");
        run->race_rows += run->candidates[i].members->rows_trained;
    }
    return STATUS_OK;
}

mlpc_candidate race_result(const Run *run, int index) {
    json_t *entry = json_array_get(run->state.race_results, (size_t)index);
    mlpc_candidate result = {.flags = "", .members = 1, .spread = NAN};
    json_int_t rows = 0;
    int by_loss = 0;
    json_unpack(entry, "{s:s, s:i, s:b, s:i, s:I}", "flags", &result.flags, "place", &result.place,
                "by_loss", &by_loss, "dropped", &result.dropped, "score.rows", &rows);
    result.by_loss = by_loss;
    result.score.rows = rows;
    result.score.measure = MEASURE_NAMES[encoding_measure(run->state.encodings[0])];
    for (size_t k = 0; k < sizeof FIGURES / sizeof *FIGURES; k++) {
        const json_t *value = json_object_get(entry, FIGURES[k].name);
        *(double *)((char *)&result + FIGURES[k].offset) = value ? json_number_value(value) : NAN;
    }
    return result;
}

int race_winner(const Run *run) {
    int winner = 0;
    while (winner + 1 < run_raced(run) && race_result(run, winner).place) winner++;
    return winner;
}

static Status take_flags(Settings *settings, const Settings *winner) {
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(winner->text, name, value) {
        if (portfolio_varies(name)) TRY(settings_default(settings, name, json_string_value(value)));
    }
    return STATUS_OK;
}

static Status replan(Run *run, Member *trained) {
    run_close_device(run);
    if (!run_races_a_sample(run)) plan_keep_rows(run, run->chosen->rows);
    const Status status = plan_without_a_race(run, &(Model){0}, NULL);
    if (status) {
        plan_free(run);
        checkpoint_clear_members(&run->state);
        return status;
    }
    run->dropped = 0;
    Member *member = run->state.members;
    if (trained) {
        member->at = trained->at;
        member->saved_step = trained->at.step;
        memcpy(member->state, trained->state, sizeof member->state);
        memset(trained->state, 0, sizeof trained->state);
    }
    Text notes = {0};
    encoding_describe(run->state.encodings[0], false, &notes);
    TRY(settings_say(run->settings, &notes, STATUS_OK));
    TRY(folder_flush(&run->folder, &run->state.at.metrics_bytes));
    TRY(ranks_broadcast(run->settings->ranks, 0, &run->state.at.metrics_bytes, sizeof(int64_t)));
    return run_start(run, false);
}

/* The lone net that the winner's flags ask for has been trained already, unless the race took a
 * sample, or stopped it before the finalists diverged. */
static Status end_race(Run *run) {
    TRY(run_judge(run));
    TRY(keep_results(run));
    TRY(take_flags(run->settings, run->chosen->settings));
    const bool trained = !run_races_a_sample(run) && run->settings->members <= 1 &&
                         !run->chosen->members->at.retired;
    const int kept = trained ? race_winner(run) : -1;
    TRY(metrics_keep_only(&run->folder, &run->history, kept));
    Text notes = {0};
    text_add(&notes, "the race was won by %s\n", run->chosen->flags.chars);
    bool beaten = false;
    for (int i = 0; i < run->candidate_count; i++) {
        const mlpc_score *score = &run->candidates[i].summary.score;
        beaten |= score->rows && score->loss < run->chosen->summary.score.loss;
    }
    if (beaten) text_add(&notes, "another had a lower loss, but by no more than luck explains\n");
    TRY(settings_say(run->settings, &notes, STATUS_OK));

    Member winner = *run->chosen->members;
    memset(run->chosen->members->state, 0, sizeof winner.state);
    const Status status = replan(run, trained ? &winner : NULL);
    member_free(&winner);
    return status;
}

Status race_advance(Run *run) {
    return run->state.at.race == RACE_HEATS ? start_final(run) : end_race(run);
}
