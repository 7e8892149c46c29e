#include "train/start.h"

#include <string.h>

#include "base/clock.h"
#include "train/plan.h"

/* ---- The device and the ranks ---- */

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
    Workload workload = run_workload(run);
    if (run_races_a_sample(run)) workload.products = INFINITY; /* a long run follows */
    const Status status = engine_start(&first, settings, &plan, workload, notes);
    if (status) engine_close(first);
    TRY(status);
    name_device(run, first, threads);
    engine_describe(first, run->device, settings, notes);
    if (settings->ranks) describe_shares(run, notes);
    return crew_start(&run->crew, first, settings->device == DEVICE_CUDA, threads);
}

static Status open_reducer(Run *run) {
    const Settings *settings = run->settings;
    if (!settings->ranks || !run_is_lone(run)) return STATUS_OK;
    return reducer_open(&run->reducer, settings->ranks, run->crew.workers->backend,
                        settings->reduce);
}

static Status connect_ranks(Run *run) {
    const Settings *settings = run->settings;
    int has_folder = run->folder.path != NULL;
    TRY(ranks_broadcast(settings->ranks, 0, &has_folder, sizeof has_folder));
    run->has_folder = has_folder;
    if (!settings->ranks) return STATUS_OK;
    TRY(run_check_ranks_agree(run));
    TRY(open_reducer(run));
    return ranks_meet(settings->ranks); /* no older run is replaced until all are ready */
}

void run_close_device(Run *run) {
    const Ranks *ranks = run->reducer ? run->reducer->ranks : NULL;
    if (ranks) ranks_watch(ranks, "closing the device");
    if (ranks && !engine_lost(run->reducer->backend)) reducer_close(run->reducer);
    crew_close(&run->crew);
    if (ranks) ranks_watch(ranks, NULL);
    run->reducer = NULL;
    run->crew = (Crew){0};
}

Status run_reseat(Run *run) {
    run_close_device(run);
    TRY(open_device(run, NULL));
    return open_reducer(run);
}

/* ---- Telling the user ---- */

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

/* In operations, and for the CPU in the time that a nominal core takes over them. */
static void describe_work(const Run *run, Text *notes) {
    const Settings *settings = run->settings;
    const double operations = 6 * run_workload(run).products,
                 core_rate = settings->precision == PRECISION_BF16 ? 1.2e11 : 6e10;
    text_add(notes, "%s of %d recipes", settings->ensemble ? "an ensemble" : "a race",
             run->candidate_count);
    if (settings->ensemble)
        text_add(notes, " on %d folds: %d nets", settings->folds, run->state.count);
    text_add(notes, " for the target %s, on %s%d rows: %s%.2g operations",
             run->state.encodings[0]->target->name, run_races_a_sample(run) ? "a sample of " : "",
             run->row_sets->rows[SPLIT_TRAIN], settings->ensemble ? "" : "at most ", operations);
    const double seconds =
        operations / core_rate / run->crew.threads / ranks_count(settings->ranks);
    if (!run->crew.on_gpu && seconds >= 10)
        text_add(notes, ", or roughly %.0f %s here", seconds < 100 ? seconds : seconds / 60,
                 seconds < 100 ? "seconds" : "minutes");
    text_add(notes, "\n");
}

static void describe_nets(const Run *run, Text *notes) {
    const mlpc_progress progress = run_progress(run);
    text_add(notes, run->crew.group_count > 1 ? "first net: " : "net: ");
    net_describe(&run->state.members->net, notes);
    text_add(notes, "\n");
    describe_settings(run, notes);
    if (!run_is_lone(run)) text_add(notes, "%d members, each with ", run->state.count);
    text_add(notes, "%lld training rows, %lld validation rows, %lld steps\n",
             (long long)progress.train_rows, (long long)progress.val_rows,
             (long long)progress.steps);
}

static Status announce(const Run *run, bool from_checkpoint, Text *notes) {
    const bool first = from_checkpoint || !run_raced(run); /* and not again after a race */
    if (first && run->folder.cannot_lock)
        text_add(notes, "%s is on a file system with no locks: keep other runs out of it\n",
                 run->folder.path);
    if (first) folder_describe_pending(&run->folder, notes);
    if (run_is_racing(run) || run->settings->ensemble)
        describe_work(run, notes);
    else
        describe_nets(run, notes);
    if (run->reducer && run->reducer->backend->wait && run->settings->reduce == REDUCE_AUTO)
        text_add(notes, "reduction: %s%s%s\n",
                 run->reducer->reduction == REDUCE_CLIQUE ? "clique" : "ordered",
                 *run->reducer->why_no_clique ? ", as " : "", run->reducer->why_no_clique);
    if (first && run->settings->resume)
        text_add(notes, "resuming after step %lld\n", (long long)run_progress(run).step);
    return settings_say(run->settings, notes, STATUS_OK);
}

/* ---- Starting ---- */

Status run_store_settings(Run *run) {
    json_decref(run->state.settings);
    return settings_store(run->settings, &run->state.settings);
}

Status run_start(Run *run, bool from_checkpoint) {
    Text notes = {0};
    Checkpoint *state = &run->state;
    /* A race's winner has trained already. Ranks compare their back ends all the same. */
    const bool idle = run->path && !member_has_work(state->members) && !run->settings->ranks;
    if (!idle) TRY(settings_say(run->settings, &notes, open_device(run, &notes)));
    TRY(connect_ranks(run));
    if (run->folder.path) TRY(run_store_settings(run));
    if (run->folder.path && !from_checkpoint) TRY(run_write_checkpoint(run));
    if (run->folder.path) TRY(folder_begin(&run->folder, state->at.metrics_bytes));
    run->next_save = clock_now() + SECONDS_BETWEEN_SAVES;
    return announce(run, from_checkpoint, &notes);
}
