#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/printable.h"
#include "cli/cli.h"
#include "cli/report.h"
#include "cli/summary.h"

enum { REPORT_VALUES = 1 << 20 };

/* A file that the command adds to a run's folder. An earlier run's is removed before the new one is
 * written, which is to get its mode. */
typedef struct {
    char path[PATH_MAX];
    struct stat earlier; /* zeros if there was none */
} RunFile;

static void find_file(RunFile *file, const char *folder, const char *name) {
    snprintf(file->path, sizeof file->path, "%s/%s", folder, name);
    stat(file->path, &file->earlier);
}

static void inherit_mode(FILE *stream, const RunFile *file) {
    if (file->earlier.st_mode) file_copy_permissions(fileno(stream), &file->earlier);
}

typedef struct {
    mlpc_run *run;
    const char *folder, *gpus;
    RunFile report, out_of_fold;
    Display display;
    FILE *log; /* keeps the first lines for the report */
    char *details;
    size_t details_length;
    int code;
} Session;

static volatile sig_atomic_t interrupted;

/* timeout(1) and job schedulers send a signal twice at once. Only a later one means that a person
 * is tired of waiting for a long step, and the last checkpoint is whole then too. */
static void on_signal(int number) {
    static volatile time_t first;
    const time_t now = time(NULL);
    if (interrupted && number == SIGINT && now > first + 1) _exit(EXIT_FAILURE);
    if (!interrupted) first = now;
    interrupted = 1;
}

static void show_and_keep(const char *lines, void *context) {
    Session *session = context;
    display_clear(&session->display);
    fputs(lines, stderr);
    fputs(lines, session->log);
}

/* The scored rows: all of them on a card, and the first ones for the report to draw. */
typedef struct {
    const mlpc_model *model;
    mlpc_shape shape;
    mlpc_scorecard *card;
    size_t rows;
    double *truth, *predicted;     /* [rows, targets] */
    const mlpc_predictions *batch; /* the one in hand */
    const RunFile *out_of_fold;
    int code; /* of saving that file */
} Sample;

static void keep_sample(const mlpc_predictions *batch, Sample *sample) {
    const mlpc_shape *shape = &sample->shape;
    const size_t width = (size_t)shape->targets,
                 each = shape->quantiles ? (size_t)shape->quantiles : 1;
    for (size_t r = 0; r < batch->rows && (sample->rows + 1) * width <= REPORT_VALUES; r++) {
        if (batch->weights[r] == 0) continue;
        for (size_t i = 0; i < width; i++) {
            const size_t from = r * width + i, to = sample->rows * width + i;
            sample->truth[to] = batch->truth[from];
            sample->predicted[to] =
                shape->classify ? batch->classes[r] : batch->outputs[from * each + shape->central];
        }
        sample->rows++;
    }
}

static mlpc_status write_out_of_fold(FILE *stream, void *context) {
    const Sample *sample = context;
    inherit_mode(stream, sample->out_of_fold);
    put_out_of_fold(stream, sample->model, sample->batch);
    return MLPC_OK; /* mlpc_write_file names the stream's own error */
}

/* Out-of-fold predictions come in one batch, and are saved as well. */
static mlpc_status take_predictions(const mlpc_predictions *batch, void *context) {
    Sample *sample = context;
    keep_sample(batch, sample);
    sample->batch = batch;
    if (batch->folds)
        sample->code =
            exit_code(mlpc_write_file(sample->out_of_fold->path, true, write_out_of_fold, sample));
    return mlpc_scorecard_add(batch, sample->card);
}

/* The caller frees the text. NULL when memory runs out. */
static char *summary_text(const Session *session, const mlpc_summary *summary, const Sample *sample,
                          bool for_report) {
    char *text = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&text, &length);
    if (!stream) return NULL;
    summary_write(stream, session->run, summary, sample->card, &sample->shape, for_report);
    char *shown = fclose(stream) == 0 && text ? printable_copy(text) : NULL;
    free(text);
    return shown;
}

typedef struct {
    Report report;
    const RunFile *file;
    bool failed;
} Page;

static mlpc_status write_page(FILE *stream, void *context) {
    Page *page = context;
    inherit_mode(stream, page->file);
    page->failed = !report_write(stream, &page->report) && !ferror(stream);
    if (page->failed) complain(EXIT_FAILURE, "cannot make the report: %m");
    return page->failed ? MLPC_IO : MLPC_OK;
}

static int write_report(Session *session, const mlpc_summary *summary, const Sample *sample,
                        const char *lines) {
    char metrics[PATH_MAX];
    snprintf(metrics, sizeof metrics, "%s/metrics.jsonl", session->folder);
    fflush(session->log);
    Page page = {.report = {.title = session->folder,
                            .lines = lines,
                            .details = session->details,
                            .metrics = metrics,
                            .run = session->run,
                            .model = sample->model,
                            .shape = sample->shape,
                            .summary = summary,
                            .card = sample->card,
                            .rows = sample->rows,
                            .truth = sample->truth,
                            .predicted = sample->predicted},
                 .file = &session->report};
    const mlpc_status status = mlpc_write_file(session->report.path, true, write_page, &page);
    return page.failed ? EXIT_FAILURE : exit_code(status);
}

static int conclude_with(Session *session, Sample *sample) {
    mlpc_summary summary;
    sample->out_of_fold = &session->out_of_fold;
    mlpc_status status = mlpc_scorecard_new(&sample->card, sample->model);
    if (!status)
        status = mlpc_run_score(session->run, sample->model, &summary, take_predictions, sample);
    if (!status) status = mlpc_scorecard_measures(sample->card, MLPC_WHOLE, &(mlpc_measures){0});
    if (status) return exit_code(status);
    char *shown = summary_text(session, &summary, sample, false),
         *whole = summary_text(session, &summary, sample, true);
    if (shown) fputs(shown, stdout);
    say(stdout, "saved %s/model.safetensors\n", session->folder);
    if (summary.folds && !sample->code) say(stdout, "saved %s\n", session->out_of_fold.path);
    const int code = shown && whole ? write_report(session, &summary, sample, whole)
                                    : complain(EXIT_FAILURE, "out of memory");
    free(shown);
    free(whole);
    return code ? code : sample->code;
}

/* Prints the summary and writes the report. */
static int conclude(Session *session) {
    mlpc_model *model = NULL;
    const mlpc_status status = mlpc_run_model(session->run, &model);
    if (status) return exit_code(status);
    const mlpc_shape shape = mlpc_model_shape(model);
    Sample sample = {model, shape, .truth = calloc(REPORT_VALUES, sizeof(double)),
                     .predicted = calloc(REPORT_VALUES, sizeof(double))};
    const int code = sample.truth && sample.predicted ? conclude_with(session, &sample)
                                                      : complain(EXIT_FAILURE, "out of memory");
    free(sample.truth);
    free(sample.predicted);
    mlpc_scorecard_free(sample.card);
    mlpc_model_free(model);
    return code;
}

static bool on_progress(const mlpc_progress *progress, void *context) {
    Session *session = context;
    const bool stop = interrupted;
    if (mlpc_rank(joined_ranks) > 0) return !stop;
    if (progress->finished) {
        display_clear(&session->display);
        session->code = conclude(session);
    } else if (stop) {
        display_clear(&session->display);
        fputs("stopping\n", stderr); /* a large net's checkpoint takes a while */
    } else {
        display_update(&session->display, progress);
    }
    return !stop;
}

static int train(Session *session) {
    mlpc_progress progress = mlpc_run_progress(session->run);
    if (progress.finished) {
        if (mlpc_rank(joined_ranks) == 0)
            say(stdout, "%s has already finished, at step %lld\n", session->folder,
                (long long)progress.step);
        return EXIT_SUCCESS;
    }
    display_start(&session->display, isatty(STDERR_FILENO), &progress);
    /* Until now a signal may simply end the process: the folder already holds all there is. */
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);

    const mlpc_status status = mlpc_train(session->run, on_progress, session);
    display_clear(&session->display);
    if (status) return exit_code(status);
    progress = mlpc_run_progress(session->run);
    if (progress.finished) return session->code;
    return complain(
        EXIT_FAILURE, "stopped after step %lld%s; go on with: mlpc train --resume %s%s%s",
        (long long)progress.step,
        stage_is(&progress, "race")    ? " of the race"
        : stage_is(&progress, "refit") ? " of the refit"
                                       : "",
        session->folder, session->gpus ? " --gpus " : "", session->gpus ? session->gpus : "");
}

int command_train(const Call *call) {
    const char *resume = mlpc_get(call->settings, "resume");
    Session session = {.folder = resume ? resume : mlpc_get(call->settings, "out"),
                       .gpus = mlpc_get(call->settings, "gpus")};
    if (!resume && (!call->count || !session.folder))
        return complain(EXIT_USAGE,
                        "train needs DATA and --out RUN, or --resume RUN; see mlpc train"
                        " --help");
    find_file(&session.report, session.folder, "report.html");
    find_file(&session.out_of_fold, session.folder, "out_of_fold.csv");
    session.log = open_memstream(&session.details, &session.details_length);
    if (!session.log) return complain(EXIT_FAILURE, "out of memory");
    mlpc_set_log(call->settings, show_and_keep, &session);

    mlpc_status status =
        call->count ? mlpc_set(call->settings, "data", call->operands[0]) : MLPC_OK;
    if (!status) status = mlpc_run_open(&session.run, NULL, NULL, call->settings);
    const int code = status ? exit_code(status) : train(&session);
    mlpc_run_free(session.run);
    fclose(session.log);
    free(session.details);
    return code;
}
