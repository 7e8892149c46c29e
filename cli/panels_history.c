/* The report's curves, from metrics.jsonl. */
#include <jansson.h>

#include "base/grow.h"
#include "cli/panels.h"
#include "cli/summary.h"

enum { MAX_POINTS = 300 }; /* on a curve; more are averaged */

static bool add_record(History *history, const json_t *record) {
    static const char *const KEYS[CURVES] = {"loss", "val_loss", "grad_norm", "lr"};
    const double step = json_number_value(json_object_get(record, "step"));
    const json_t *epoch = json_object_get(record, "epoch");
    if (epoch && step == (double)history->kept_step)
        history->kept_epoch = json_integer_value(epoch);
    for (int i = 0; i < CURVES; i++) {
        const json_t *value = json_object_get(record, KEYS[i]);
        Series *curve = &history->curves[i];
        if (!json_is_number(value)) continue;
        if (GROW(curve->point, curve->room, curve->count + 1)) return false;
        curve->point[curve->count++] = (Point){step, json_number_value(value)};
    }
    return true;
}

static bool read_curves(History *history, const char *metrics) {
    FILE *file = fopen(metrics, "re");
    if (!file) return false;
    char *line = NULL;
    size_t room = 0;
    bool ok = true;
    while (ok && getline(&line, &room, file) > 0) {
        json_t *record = json_loads(line, 0, NULL);
        const json_t *member = json_object_get(record, "member");
        if ((member ? json_integer_value(member) : -1) == history->member)
            ok = add_record(history, record);
        json_decref(record);
    }
    ok = ok && !ferror(file);
    free(line);
    fclose(file);
    return ok;
}

static void thin_out(Series *curve) {
    if (curve->count <= MAX_POINTS) return;
    for (size_t i = 0; i < MAX_POINTS; i++) {
        const size_t first = i * curve->count / MAX_POINTS;
        const size_t count = (i + 1) * curve->count / MAX_POINTS - first;
        Point mean = {0};
        for (size_t k = first; k < first + count; k++) {
            mean.x += curve->point[k].x / (double)count;
            mean.y += curve->point[k].y / (double)count;
        }
        curve->point[i] = mean;
    }
    curve->count = MAX_POINTS;
}

bool history_read(History *history, const Report *report) {
    const mlpc_progress progress = mlpc_run_progress(report->run);
    *history = (History){.member = -1, .kept_step = progress.kept_step};
    if (progress.members > 1) {
        mlpc_member member;
        history->member = first_kept_member(report->run);
        if (!mlpc_run_member(report->run, history->member, &member))
            history->kept_step = member.kept_step;
    }
    const bool ok = read_curves(history, report->metrics);
    for (int i = 0; i < CURVES; i++) thin_out(&history->curves[i]);
    return ok;
}

void history_free(History *history) {
    for (int i = 0; i < CURVES; i++) free(history->curves[i].point);
}

/* Follows the heading's text. */
static void put_curves(FILE *page, const History *history, Curve first, int count, bool may_log) {
    const Series *curves = &history->curves[first];
    Chart chart = empty_chart(page);
    chart_include(&chart, (Point){(double)history->kept_step, NAN});
    for (int i = 0; i < count; i++)
        for (size_t k = 0; k < curves[i].count; k++) chart_include(&chart, curves[i].point[k]);
    chart_settle(&chart, may_log);
    if (history->member >= 0) fprintf(page, " <small>(member %d)</small>", history->member);
    fputs("</h2>", page);
    chart_open(&chart, "step", NULL);
    for (int i = 0; i < count; i++) chart_line(&chart, curves[i].point, curves[i].count, i);
    char label[48];
    snprintf(label, sizeof label, history->kept_epoch ? "kept epoch %lld" : "kept step %lld",
             (long long)(history->kept_epoch ? history->kept_epoch : history->kept_step));
    chart_mark(&chart, (double)history->kept_step, label);
    chart_close(&chart);
}

void put_losses(FILE *page, const History *history) {
    fputs("<section><h2>Loss", page);
    if (history->curves[VAL_LOSS].count) {
        put_key(page, LOSS, "training");
        put_key(page, VAL_LOSS, "validation");
    }
    put_curves(page, history, LOSS, 2, true);
}

void put_steps(FILE *page, const History *history) {
    fputs("<section><h2>Gradient norm <small>before clipping</small>", page);
    put_curves(page, history, GRAD_NORM, 1, true);
    fputs("<section><h2>Learning rate", page);
    put_curves(page, history, LEARNING_RATE, 1, false);
}
