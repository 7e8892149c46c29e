#include "train/race.h"

#include "base/grow.h"
#include "base/threads.h"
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

static Status keep_results(Run *run) {
    RaceResults *race = &run->race;
    TRY(NEW(race->candidates, run->candidate_count));
    race->winner = (int)(run->chosen - run->candidates);
    for (; race->count < run->candidate_count; race->count++) {
        mlpc_candidate *result = &race->candidates[race->count];
        char *flags = NULL;
        *result = candidate_results(run, &run->candidates[race->count]);
        TRY(copy_string(&flags, result->flags));
        result->flags = flags;
        race->rows += run->candidates[race->count].members->rows_trained;
    }
    return STATUS_OK;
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
    const int threads = threads_swap(threads_wanted(run->settings));
    const Status status = plan_without_a_race(run, &(Model){0}, NULL);
    threads_swap(threads);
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
    const int kept = trained ? run->race.winner : -1;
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
