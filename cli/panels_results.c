/* The report's panels on the scored rows. */
#include "cli/measures.h"
#include "cli/panels.h"
#include "cli/summary.h"

enum {
    MAX_DOTS = 2000,
    MAX_TARGETS = 6,
    MAX_MATRIX = 30, /* classes */
};

static void put_rows_note(FILE *page, const Report *report, size_t rows) {
    fprintf(page, " <small>%zu %s rows</small></h2>", rows, scored_rows(report->summary));
}

/* ---- Regressions ---- */

static void put_dots_heading(FILE *page, const Report *report, const char *words, int target) {
    const mlpc_shape *shape = &report->shape;
    const int output = shape->quantiles ? target * shape->quantiles + shape->central : target;
    fprintf(page, "<section><h2>%s ", words);
    put_html(page, mlpc_output_name(report->model, output));
    put_rows_note(page, report, report->rows);
}

static void put_scatter(FILE *page, const Point *points, size_t count) {
    Chart chart = empty_chart(page);
    for (size_t i = 0; i < count; i++) {
        chart_include(&chart, points[i]);
        chart_include(&chart, (Point){points[i].y, points[i].x});
    }
    chart_settle(&chart, false);
    chart_open(&chart, "true value", "predicted");
    chart_dots(&chart, points, count, 0);
    chart_guide(&chart, (Point){chart.x.low, chart.y.low}, (Point){chart.x.high, chart.y.high});
    chart_close(&chart);
}

static void put_residuals(FILE *page, const Point *points, size_t count) {
    Chart chart = empty_chart(page);
    chart_include(&chart, (Point){NAN, 0});
    for (size_t i = 0; i < count; i++) chart_include(&chart, points[i]);
    chart_settle(&chart, false);
    chart_open(&chart, "predicted", "true &#8722; predicted");
    chart_dots(&chart, points, count, 0);
    chart_guide(&chart, (Point){chart.x.low, 0}, (Point){chart.x.high, 0});
    chart_close(&chart);
}

static void put_target(FILE *page, const Report *report, int target) {
    const size_t dots = report->rows < MAX_DOTS ? report->rows : MAX_DOTS;
    Point points[MAX_DOTS];
    for (size_t i = 0; i < dots; i++) {
        const size_t at = i * report->rows / dots * (size_t)report->shape.targets + (size_t)target;
        points[i] = (Point){report->truth[at], report->predicted[at]};
    }
    put_dots_heading(page, report, "Predicted", target);
    put_scatter(page, points, dots);
    for (size_t i = 0; i < dots; i++) points[i] = (Point){points[i].y, points[i].x - points[i].y};
    put_dots_heading(page, report, "Residuals of", target);
    put_residuals(page, points, dots);
}

/* ---- Classes and labels ---- */

static void put_class(FILE *page, const char *name) {
    fprintf(page, "<th title=\"");
    put_html(page, name);
    fprintf(page, "\">");
    put_html(page, name);
}

/* Classes past MAX_MATRIX share a last row and column. */
static void put_confusion(FILE *page, const Report *report) {
    const int size = report->shape.outputs > MAX_MATRIX ? MAX_MATRIX + 1 : report->shape.outputs;
    size_t counts[MAX_MATRIX + 1][MAX_MATRIX + 1] = {{0}};
    size_t totals[MAX_MATRIX + 1] = {0};
    for (size_t i = 0; i < report->rows; i++) {
        const int truth = (int)fmin(report->truth[i], MAX_MATRIX);
        counts[truth][(int)fmin(report->predicted[i], MAX_MATRIX)]++;
        totals[truth]++;
    }
    fprintf(page, "<section%s><h2>Confusion matrix", size > 12 ? " class='wide'" : "");
    put_rows_note(page, report, report->rows);
    fprintf(page, "<table><tr><th><th colspan='%d' style='text-align:center'>predicted<tr><th>true",
            size);
    for (int i = 0; i < size; i++)
        put_class(page, i < MAX_MATRIX ? mlpc_output_name(report->model, i) : "others");
    for (int row = 0; row < size; row++) {
        fprintf(page, "\n<tr>");
        put_class(page, row < MAX_MATRIX ? mlpc_output_name(report->model, row) : "others");
        for (int column = 0; column < size; column++) {
            const size_t count = counts[row][column];
            fprintf(page, "<td style='background:rgba(%s,%.2f)'>%zu",
                    row == column ? "37,99,235" : "224,98,13",
                    count ? 0.55 * sqrt((double)count / (double)totals[row]) : 0, count);
        }
    }
    fprintf(page, "</table></section>\n");
}

static void put_classes(FILE *page, const Report *report) {
    const int classes = mlpc_scorecard_parts(report->card);
    const Field *fields = part_fields(&report->shape);
    fputs("<section><h2>Each class against the rest", page);
    put_rows_note(page, report, (size_t)report->summary->score.rows);
    fputs("<table><tr><th>", page);
    for (const Field *field = fields; field->key; field++) fprintf(page, "<th>%s", field->key);
    for (int i = 0; i < classes && i < MAX_MATRIX; i++) {
        const mlpc_measures measures = measures_of(report->card, i);
        fputs("\n<tr>", page);
        put_class(page, measures.name);
        for (const Field *field = fields; field->key; field++) {
            const double value = field_value(field, &measures);
            fprintf(page, isnan(value) ? "<td>" : "<td>%.3f", value);
        }
    }
    if (classes > MAX_MATRIX) fprintf(page, "\n<tr><th>%d more", classes - MAX_MATRIX);
    fputs("</table></section>\n", page);
}

static bool read_curve(const Report *report, int part, mlpc_curve_kind kind, Point *points,
                       size_t *count) {
    mlpc_curve curve;
    if (mlpc_scorecard_curve(report->card, part, kind, &curve)) return false;
    *count = (size_t)curve.points;
    for (size_t i = 0; i < *count; i++) points[i] = (Point){curve.x[i], curve.y[i]};
    return true;
}

static void put_pooled_key(FILE *page, const Report *report) {
    put_key(page, 0,
            mlpc_scorecard_parts(report->card) == 1 ? measures_of(report->card, 0).name
            : report->shape.classify                ? "all classes together"
                                                    : "all labels together");
}

/* The axes end with the points, since a rare class's all lie near 0. */
static bool put_calibration(FILE *page, const Report *report) {
    Point points[MLPC_CURVE_POINTS];
    size_t count = 0;
    if (!read_curve(report, MLPC_WHOLE, MLPC_CALIBRATION, points, &count)) return false;
    double top = 0.001;
    for (size_t i = 0; i < count; i++) top = fmax(top, fmax(points[i].x, points[i].y));
    Chart chart = {page, {0, top, false}, {0, top, false}};
    chart_settle(&chart, false);
    fputs("<section><h2>Calibration", page);
    put_pooled_key(page, report);
    fputs("</h2>", page);
    chart_open(&chart, "predicted probability", "share that came true");
    chart_guide(&chart, (Point){0, 0}, (Point){top, top});
    chart_line(&chart, points, count, 0);
    chart_dots(&chart, points, count, 0);
    chart_close(&chart);
    return true;
}

static bool put_roc(FILE *page, const Report *report) {
    const int parts = mlpc_scorecard_parts(report->card);
    const bool pooled = parts > COLOURS;
    Chart chart = {page, {0, 1, false}, {0, 1, false}};
    chart_settle(&chart, false);
    fputs("<section><h2>ROC", page);
    if (pooled) put_pooled_key(page, report);
    for (int i = 0; !pooled && i < parts; i++) put_key(page, i, measures_of(report->card, i).name);
    fputs("</h2>", page);
    chart_open(&chart, "false positive rate", "true positive rate");
    chart_guide(&chart, (Point){0, 0}, (Point){1, 1});
    for (int i = 0; i < (pooled ? 1 : parts); i++) {
        Point points[MLPC_CURVE_POINTS];
        size_t count = 0;
        if (!read_curve(report, pooled ? MLPC_WHOLE : i, MLPC_ROC, points, &count)) return false;
        chart_line(&chart, points, count, i);
    }
    chart_close(&chart);
    return true;
}

bool put_results(FILE *page, const Report *report) {
    const mlpc_shape *shape = &report->shape;
    if (!report->rows) return true;
    if (!shape->classify && !shape->multilabel) {
        for (int i = 0; i < shape->targets && i < MAX_TARGETS; i++) put_target(page, report, i);
        return true;
    }
    if (!put_calibration(page, report) || !put_roc(page, report)) return false;
    if (shape->classify) put_confusion(page, report);
    if (shape->classify && shape->outputs > 2) put_classes(page, report);
    return true;
}
