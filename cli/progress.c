/* A bar on a terminal, and a line for each twentieth of a stage anywhere. */
#include <math.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/cli.h"

enum { BAR_CELLS = 20, QUIET_SECONDS = 30 };

bool stage_is(const mlpc_progress *progress, const char *stage) {
    return !strcmp(progress->stage, stage);
}

static long long epoch_of(const mlpc_progress *progress, int64_t step) {
    return (step + progress->steps_per_epoch - 1) / progress->steps_per_epoch;
}

void display_start(Display *display, bool terminal, const mlpc_progress *progress) {
    *display = (Display){terminal, .first_step = progress->step, .began_at = progress->seconds,
                         .shown_at = progress->seconds};
    snprintf(display->stage, sizeof display->stage, "%s", progress->stage);
}

static const char *stage_label(const mlpc_progress *progress) {
    return stage_is(progress, "race") ? "race: " : stage_is(progress, "refit") ? "refit: " : "";
}

void display_clear(Display *display) {
    if (display->bar_shown) fputs("\r\033[K", stderr);
    display->bar_shown = false;
}

static void show_line(const mlpc_progress *progress) {
    fputs(stage_label(progress), stderr);
    if (progress->members > 1)
        fprintf(stderr, "%3.0f%% of %d members' steps  best: loss %.4g",
                floor(100 * (double)progress->step / (double)progress->steps), progress->members,
                progress->loss);
    else
        fprintf(stderr, "epoch %lld/%lld  step %lld  loss %.4g", epoch_of(progress, progress->step),
                epoch_of(progress, progress->steps), (long long)progress->step, progress->loss);
    if (progress->validated_step) fprintf(stderr, "  val_loss %.4g", progress->val_loss);
    if (progress->validated_step && !isnan(progress->val_accuracy))
        fprintf(stderr, "  val_accuracy %.4f", progress->val_accuracy);
    fputc('\n', stderr);
}

static void show_bar(const Display *display, const mlpc_progress *progress) {
    const double done = (double)progress->step / (double)progress->steps;
    const double left = (progress->seconds - display->began_at) *
                        (double)(progress->steps - progress->step) /
                        fmax(1, (double)(progress->step - display->first_step));
    char text[160];
    snprintf(text, sizeof text, "%s[%-*.*s] %3.0f%%  loss %.4g  %.0f rows/s  %.0f:%02.0f left",
             stage_label(progress), BAR_CELLS, (int)(done * BAR_CELLS),
             "====================", floor(100 * done), progress->loss,
             (double)progress->rows / progress->seconds, floor(left / 60), floor(fmod(left, 60)));
    /* A line that wrapped could not be redrawn. */
    struct winsize size = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    fprintf(stderr, "\r%.*s\033[K", size.ws_col ? size.ws_col - 1 : 79, text);
}

void display_update(Display *display, const mlpc_progress *progress) {
    if (!stage_is(progress, display->stage)) {
        display_clear(display);
        display_start(display, display->terminal, progress);
    }
    if (!progress->step) return; /* a stage has no loss before its first step */
    const int64_t twentieths = (int64_t)((double)progress->step * 20 / (double)progress->steps);
    const double quiet = progress->seconds - display->shown_at;
    const bool scored = !progress->val_rows || !stage_is(progress, "train") ||
                        progress->validated_step == progress->step;
    const bool line_due = (twentieths > display->twentieths && scored) ||
                          (!display->terminal && quiet > QUIET_SECONDS);
    if (line_due) {
        display_clear(display);
        show_line(progress);
        display->twentieths = scored ? twentieths : display->twentieths;
    }
    const bool bar_due = display->terminal && (line_due || quiet > 0.1);
    if (bar_due) {
        show_bar(display, progress);
        display->bar_shown = true;
    }
    if (line_due || bar_due) display->shown_at = progress->seconds;
}
