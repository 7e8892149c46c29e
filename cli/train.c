#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "cli/cli.h"
#include "cli/report.h"

enum { REPORT_VALUES = 1 << 20 };

typedef struct {
    mlpc_run *run;
    const char *folder, *gpus;
    char report[PATH_MAX];
    struct stat earlier_report; /* zeros if there was none */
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
    fputs(lines, stderr);
    fputs(lines, ((Session *)context)->log);
}

/* The scored rows that the report draws. */
typedef struct {
    mlpc_shape shape;
    size_t rows;
    double *truth, *predicted; /* [rows, targets] */
} Sample;

static mlpc_status keep_sample(const mlpc_predictions *batch, void *context) {
    Sample *sample = context;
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
    return MLPC_OK;
}

static void write_score(FILE *out, const mlpc_summary *summary, const mlpc_shape *shape) {
    const mlpc_score *score = &summary->score;
    const bool labels = shape->classify || shape->multilabel,
               squared = !strcmp(score->measure, "rmse");
    fprintf(out, labels ? "%s %.4f" : "%s %.6g", score->measure, score->value);
    if (squared) fprintf(out, ", r2 %.4f", score->r2);
    if (shape->quantiles > 1) fprintf(out, ", coverage %.4f", score->coverage);
    fprintf(out, " on %lld %s rows (baseline ", (long long)score->rows,
            summary->held_out ? "validation" : "training");
    if (labels)
        fprintf(out, "%.4f: always the commonest %s)\n", summary->baseline,
                shape->classify ? "class" : "labels");
    else
        fprintf(out, "%s %.6g: always the %s)\n", score->measure, summary->baseline,
                squared            ? "mean"
                : shape->quantiles ? "same quantiles"
                                   : "median");
}

static void write_summary(FILE *out, const mlpc_summary *summary, const mlpc_progress *progress,
                          const mlpc_shape *shape) {
    write_score(out, summary, shape);
    fprintf(out, "kept step %lld of %lld%s\n", (long long)progress->kept_step,
            (long long)progress->step, progress->step < progress->steps ? " (stopped early)" : "");
    if (progress->skipped)
        fprintf(out, "skipped %lld steps whose gradient was not finite\n",
                (long long)progress->skipped);
    if (progress->rows)
        fprintf(out, "trained in %.3f s, at %.0f rows/s\n", progress->seconds,
                (double)progress->rows / progress->seconds);
}

typedef struct {
    Report report;
    const struct stat *earlier;
    bool failed;
} Page;

static mlpc_status write_page(FILE *stream, void *context) {
    Page *page = context;
    if (page->earlier->st_mode) file_copy_permissions(fileno(stream), page->earlier);
    page->failed = !report_write(stream, &page->report) && !ferror(stream);
    if (page->failed) complain(EXIT_FAILURE, "cannot make the report: %m");
    return page->failed ? MLPC_IO : MLPC_OK;
}

static int conclude_with(Session *session, const mlpc_progress *progress, const mlpc_model *model,
                         Sample *sample, const char **names) {
    mlpc_summary summary;
    mlpc_status status = mlpc_run_score(session->run, model, &summary, keep_sample, sample);
    if (status) return exit_code(status);
    char lines[1024] = "", metrics[PATH_MAX];
    FILE *text = fmemopen(lines, sizeof lines, "w");
    if (!text) return complain(EXIT_FAILURE, "out of memory");
    write_summary(text, &summary, progress, &sample->shape);
    fclose(text);
    say(stdout, "%ssaved %s/model.safetensors\n", lines, session->folder);

    const mlpc_shape *shape = &sample->shape;
    const int outputs = shape->quantiles ? shape->targets : shape->outputs;
    for (int i = 0; i < outputs; i++)
        names[i] =
            mlpc_output_name(model, shape->quantiles ? i * shape->quantiles + shape->central : i);
    snprintf(metrics, sizeof metrics, "%s/metrics.jsonl", session->folder);
    fflush(session->log);
    Page page = {.report = {.title = session->folder,
                            .summary = lines,
                            .details = session->details,
                            .metrics = metrics,
                            .classify = shape->classify,
                            .multilabel = shape->multilabel,
                            .outputs = outputs,
                            .names = names,
                            .rows = sample->rows,
                            .held_out = summary.held_out,
                            .truth = sample->truth,
                            .predicted = sample->predicted},
                 .earlier = &session->earlier_report};
    status = mlpc_write_file(session->report, true, write_page, &page);
    return page.failed ? EXIT_FAILURE : exit_code(status);
}

/* Prints the summary and writes the report. */
static int conclude(Session *session, const mlpc_progress *progress) {
    mlpc_model *model = NULL;
    const mlpc_status status = mlpc_run_model(session->run, &model);
    if (status) return exit_code(status);
    const mlpc_shape shape = mlpc_model_shape(model);
    Sample sample = {shape, 0, calloc(REPORT_VALUES, sizeof(double)),
                     calloc(REPORT_VALUES, sizeof(double))};
    const char **names = calloc((size_t)shape.outputs, sizeof *names);
    const int code = sample.truth && sample.predicted && names
                         ? conclude_with(session, progress, model, &sample, names)
                         : complain(EXIT_FAILURE, "out of memory");
    free(sample.truth);
    free(sample.predicted);
    free(names);
    mlpc_model_free(model);
    return code;
}

static bool on_progress(const mlpc_progress *progress, void *context) {
    Session *session = context;
    const bool stop = interrupted;
    if (mlpc_rank(joined_ranks) > 0) return !stop;
    if (progress->finished) {
        display_clear(&session->display);
        session->code = conclude(session, progress);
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
    session->display = (Display){.terminal = isatty(STDERR_FILENO), .first_step = progress.step};
    /* Until now a signal may simply end the process: the folder already holds all there is. */
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);

    const mlpc_status status = mlpc_train(session->run, on_progress, session);
    display_clear(&session->display);
    if (status) return exit_code(status);
    progress = mlpc_run_progress(session->run);
    if (progress.finished) return session->code;
    return complain(EXIT_FAILURE, "stopped after step %lld; go on with: mlpc train --resume %s%s%s",
                    (long long)progress.step, session->folder, session->gpus ? " --gpus " : "",
                    session->gpus ? session->gpus : "");
}

int command_train(const Call *call) {
    const char *resume = mlpc_get(call->settings, "resume");
    Session session = {.folder = resume ? resume : mlpc_get(call->settings, "out"),
                       .gpus = mlpc_get(call->settings, "gpus")};
    if (!resume && (!call->count || !session.folder))
        return complain(EXIT_USAGE,
                        "train needs DATA and --out RUN, or --resume RUN; see mlpc train"
                        " --help");
    /* An earlier report is removed before the new one is written, which is to get its mode. */
    snprintf(session.report, sizeof session.report, "%s/report.html", session.folder);
    stat(session.report, &session.earlier_report);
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
