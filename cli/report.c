#include "cli/report.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>

#include "base/grow.h"

enum {
    WIDTH = 480,
    HEIGHT = 300,
    LEFT = 62,
    RIGHT = WIDTH - 20,
    TOP = 10,
    BOTTOM = HEIGHT - 42,
    MAX_POINTS = 300, /* on a curve; more are averaged */
    MAX_DOTS = 2000,
    MAX_TARGETS = 6,
    MAX_MATRIX = 30, /* classes */
};

static const char STYLE[] =
    ":root{color-scheme:light dark;--ink:#1c2330;--soft:#626c7c;--line:#e1e5eb;--card:#fff;"
    "--page:#f4f6f9;--a:#2563eb;--b:#e0620d}\n"
    "@media(prefers-color-scheme:dark){:root{--ink:#e6e9ef;--soft:#9aa4b4;--line:#333b48;"
    "--card:#1b212b;--page:#11151c;--a:#6ea0ff;--b:#ffa057}}\n"
    "body{font:15px/1.45 system-ui,sans-serif;color:var(--ink);background:var(--page);"
    "max-width:1080px;margin:auto;padding:12px 20px}\n"
    "h1{font-size:22px;overflow-wrap:anywhere}h2{font-size:15px;margin:0 0 8px}\n"
    "main{display:grid;gap:14px;grid-template-columns:repeat(auto-fit,minmax(min(420px,100%),1fr))}"
    "\n"
    "section{background:var(--card);border:1px solid var(--line);border-radius:8px;"
    "padding:14px;overflow:auto}.wide{grid-column:1/-1}\n"
    "pre{margin:0;font-size:13px;white-space:pre-wrap}small{color:var(--soft);font-weight:400}\n"
    "svg{width:100%}text{fill:var(--soft);font-size:12px}line{stroke:var(--line)}\n"
    "polyline{fill:none;stroke:currentColor;stroke-width:1.8;stroke-linejoin:round}\n"
    "circle{fill:currentColor}.a{color:var(--a)}.b{color:var(--b)}\n"
    "table{border-collapse:collapse;font-size:12px;margin:auto}td,th{padding:4px 7px;"
    "text-align:right}th{color:var(--soft);font-weight:400;max-width:11em;overflow:hidden;"
    "text-overflow:ellipsis;white-space:nowrap}\n";

typedef struct {
    double x, y;
} Point;

typedef struct {
    Point *point;
    size_t count, room;
} Series;

typedef enum { LOSS, VAL_LOSS, GRAD_NORM, LEARNING_RATE, CURVES } Curve;

typedef struct {
    double low, high; /* after the logarithm, if any */
    bool log;
} Axis;

typedef struct {
    FILE *page;
    Axis x, y;
} Chart;

static void put_text(FILE *page, const char *text) {
    for (; text && *text; text++) {
        if (*text == '<' || *text == '>' || *text == '&' || *text == '"')
            fprintf(page, "&#%d;", *text);
        else
            fputc(*text, page);
    }
}

static bool add_record(Series *curves, const json_t *record) {
    static const char *const KEYS[CURVES] = {"loss", "val_loss", "grad_norm", "lr"};
    const double step = json_number_value(json_object_get(record, "step"));
    for (int i = 0; i < CURVES; i++) {
        const json_t *value = json_object_get(record, KEYS[i]);
        Series *curve = &curves[i];
        if (!json_is_number(value)) continue;
        if (GROW(curve->point, curve->room, curve->count + 1)) return false;
        curve->point[curve->count++] = (Point){step, json_number_value(value)};
    }
    return true;
}

static bool read_curves(Series *curves, bool *several, const Report *report) {
    FILE *file = fopen(report->metrics, "re");
    if (!file) return false;
    char *line = NULL;
    size_t room = 0;
    bool ok = true;
    while (ok && getline(&line, &room, file) > 0) {
        json_t *record = json_loads(line, 0, NULL);
        const json_t *member = json_object_get(record, "member");
        *several |= member != NULL;
        if (!member || json_integer_value(member) == report->member)
            ok = add_record(curves, record);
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

static const Axis NO_AXIS = {INFINITY, -INFINITY, false};

static void include(Axis *axis, double value) {
    if (!isfinite(value)) return;
    axis->low = fmin(axis->low, value);
    axis->high = fmax(axis->high, value);
}

/* Gives the axis a margin, and a logarithmic scale if it may have one and spans decades. */
static Axis settled(Axis axis, bool may_log) {
    if (axis.low > axis.high) return (Axis){0, 1, false};
    if (may_log && axis.low > 0 && axis.high > 100 * axis.low)
        axis = (Axis){log10(axis.low), log10(axis.high), true};
    const double span = axis.high > axis.low ? axis.high - axis.low : fabs(axis.low) + !axis.low;
    return (Axis){axis.low - span / 40, axis.high + span / 40, axis.log};
}

static double place(Axis axis, double value, int from, int to) {
    return from +
           (to - from) * ((axis.log ? log10(value) : value) - axis.low) / (axis.high - axis.low);
}

static double across(const Chart *chart, double x) { return place(chart->x, x, LEFT, RIGHT); }

static double up(const Chart *chart, double y) { return place(chart->y, y, BOTTOM, TOP); }

/* Ticks fall on 1, 2 or 5 times a power of ten. */
static void put_ticks(const Chart *chart, bool vertical) {
    const Axis axis = vertical ? chart->y : chart->x;
    const double rough = (axis.high - axis.low) / 6;
    const double power = pow(10, floor(log10(rough)));
    double step = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : 2);
    if (axis.log) step = ceil(step);
    for (int i = 0; i < 8; i++) {
        const double at = (ceil(axis.low / step) + i) * step + 0.0;
        if (!(at <= axis.high)) break;
        const double value = axis.log ? pow(10, at) : at;
        const double x = vertical ? LEFT : across(chart, value);
        const double y = vertical ? up(chart, value) : BOTTOM;
        fprintf(chart->page,
                "<line x1='%.1f' y1='%.1f' x2='%.1f' y2='%.1f'/>"
                "<text x='%.1f' y='%.1f' text-anchor='%s'>%.*g</text>\n",
                x, y, vertical ? RIGHT : x, vertical ? y : TOP, vertical ? x - 6 : x,
                vertical ? y + 4 : y + 16, vertical ? "end" : "middle",
                !axis.log && fabs(value) > 1e5 * step ? 15 : 7, value);
    }
}

static void open_chart(const Chart *chart, const char *x_label) {
    fprintf(chart->page, "<svg viewBox='0 0 %d %d' role='img'>\n", WIDTH, HEIGHT);
    put_ticks(chart, true);
    put_ticks(chart, false);
    fprintf(chart->page, "<text x='%d' y='%d' text-anchor='middle'>%s</text>\n", (LEFT + RIGHT) / 2,
            HEIGHT - 6, x_label);
}

static void put_line(const Chart *chart, const Series *curve, char colour) {
    fprintf(chart->page, "<polyline class='%c' points='", colour);
    for (size_t i = 0; i < curve->count; i++)
        fprintf(chart->page, "%.1f,%.1f ", across(chart, curve->point[i].x),
                up(chart, curve->point[i].y));
    fprintf(chart->page, "'/>\n");
    if (curve->count == 1)
        fprintf(chart->page, "<circle class='%c' cx='%.1f' cy='%.1f' r='3'/>\n", colour,
                across(chart, curve->point->x), up(chart, curve->point->y));
}

static void put_curves(FILE *page, const char *heading, const Series *curves, int count,
                       bool may_log) {
    Chart chart = {page, NO_AXIS, NO_AXIS};
    for (int i = 0; i < count; i++) {
        for (size_t k = 0; k < curves[i].count; k++) {
            include(&chart.x, curves[i].point[k].x);
            include(&chart.y, curves[i].point[k].y);
        }
    }
    chart = (Chart){page, settled(chart.x, false), settled(chart.y, may_log)};
    fprintf(page, "<section><h2>%s</h2>", heading);
    open_chart(&chart, "step");
    for (int i = 0; i < count; i++) put_line(&chart, &curves[i], (char)('a' + i));
    fprintf(page, "</svg></section>\n");
}

static void put_rows_note(FILE *page, const Report *report) {
    fprintf(page, " <small>%zu %s rows</small></h2>", report->rows,
            report->held_out ? "validation" : "training");
}

static void put_scatter(FILE *page, const Report *report, int target) {
    const size_t dots = report->rows < MAX_DOTS ? report->rows : MAX_DOTS;
    Point point[MAX_DOTS];
    Axis both = NO_AXIS;
    for (size_t i = 0; i < dots; i++) {
        const size_t at = i * report->rows / dots * (size_t)report->outputs + (size_t)target;
        point[i] = (Point){report->truth[at], report->predicted[at]};
        include(&both, point[i].x);
        include(&both, point[i].y);
    }
    const Chart chart = {page, settled(both, false), settled(both, false)};
    fprintf(page, "<section><h2>Predicted ");
    put_text(page, report->names[target]);
    put_rows_note(page, report);
    open_chart(&chart, "true value");
    fprintf(page, "<g class='a' fill-opacity='%.2f'>", dots > 300 ? 0.3 : 0.7);
    for (size_t i = 0; i < dots; i++)
        if (isfinite(point[i].y))
            fprintf(page, "<circle cx='%.1f' cy='%.1f' r='2'/>", across(&chart, point[i].x),
                    up(&chart, point[i].y));
    fprintf(page, "</g>\n<polyline class='b' points='%d,%d %d,%d'/></svg></section>\n", LEFT,
            BOTTOM, RIGHT, TOP);
}

static void put_class(FILE *page, const char *name) {
    fprintf(page, "<th title=\"");
    put_text(page, name);
    fprintf(page, "\">");
    put_text(page, name);
}

/* Classes past MAX_MATRIX share a last row and column. */
static void put_confusion(FILE *page, const Report *report) {
    const int size = report->outputs > MAX_MATRIX ? MAX_MATRIX + 1 : report->outputs;
    size_t counts[MAX_MATRIX + 1][MAX_MATRIX + 1] = {{0}};
    size_t totals[MAX_MATRIX + 1] = {0};
    for (size_t i = 0; i < report->rows; i++) {
        const int truth = (int)fmin(report->truth[i], MAX_MATRIX);
        counts[truth][(int)fmin(report->predicted[i], MAX_MATRIX)]++;
        totals[truth]++;
    }
    fprintf(page, "<section%s><h2>Confusion matrix", size > 12 ? " class='wide'" : "");
    put_rows_note(page, report);
    fprintf(page, "<table><tr><th><th colspan='%d' style='text-align:center'>predicted<tr><th>true",
            size);
    for (int i = 0; i < size; i++) put_class(page, i < MAX_MATRIX ? report->names[i] : "others");
    for (int row = 0; row < size; row++) {
        fprintf(page, "\n<tr>");
        put_class(page, row < MAX_MATRIX ? report->names[row] : "others");
        for (int column = 0; column < size; column++) {
            const size_t count = counts[row][column];
            fprintf(page, "<td style='background:rgba(%s,%.2f)'>%zu",
                    row == column ? "37,99,235" : "224,98,13",
                    count ? 0.55 * sqrt((double)count / (double)totals[row]) : 0, count);
        }
    }
    fprintf(page, "</table></section>\n");
}

static void put_share(FILE *page, size_t part, size_t whole) {
    fprintf(page, whole ? "<td>%.3f" : "<td>", (double)part / fmax((double)whole, 1));
}

static void put_labels(FILE *page, const Report *report) {
    fprintf(page, "<section><h2>Labels");
    put_rows_note(page, report);
    fprintf(page, "<table><tr><th><th>true<th>predicted<th>precision<th>recall");
    for (int label = 0; label < report->outputs && label < MAX_MATRIX; label++) {
        size_t present = 0, predicted = 0, found = 0;
        for (size_t row = 0, at = (size_t)label; row < report->rows; row++, at += report->outputs) {
            present += report->truth[at] > 0.5;
            predicted += report->predicted[at] > 0.5;
            found += report->truth[at] > 0.5 && report->predicted[at] > 0.5;
        }
        fprintf(page, "\n<tr>");
        put_class(page, report->names[label]);
        fprintf(page, "<td>%zu<td>%zu", present, predicted);
        put_share(page, found, predicted);
        put_share(page, found, present);
    }
    fprintf(page, "</table></section>\n");
}

static void put_lines(FILE *page, const char *lines) {
    if (!lines || !*lines) return;
    fprintf(page, "<section class='wide'><pre>");
    put_text(page, lines);
    fprintf(page, "</pre></section>\n");
}

static void put_page(FILE *page, const Report *report, const Series *curves, bool several) {
    fprintf(page, "<!doctype html>\n<html lang='en'><meta charset='utf-8'>"
                  "<meta name='viewport' content='width=device-width,initial-scale=1'><title>");
    put_text(page, report->title);
    fprintf(page, "</title>\n<style>%s</style>\n<h1>", STYLE);
    put_text(page, report->title);
    fprintf(page, "</h1><main>\n");
    put_lines(page, report->summary);
    if (several)
        fprintf(page, "<small class='wide'>The curves are those of member %d.</small>\n",
                report->member);
    put_curves(page,
               curves[VAL_LOSS].count ? "Loss <small><span class='a'>&#9632;</span> training "
                                        "<span class='b'>&#9632;</span> validation</small>"
                                      : "Loss",
               &curves[LOSS], 2, true);
    if (report->rows && report->classify)
        put_confusion(page, report);
    else if (report->rows && report->multilabel)
        put_labels(page, report);
    else if (report->rows)
        for (int i = 0; i < report->outputs && i < MAX_TARGETS; i++) put_scatter(page, report, i);
    put_curves(page, "Gradient norm <small>before clipping</small>", &curves[GRAD_NORM], 1, true);
    put_curves(page, "Learning rate", &curves[LEARNING_RATE], 1, false);
    put_lines(page, report->details);
    fprintf(page, "</main></html>\n");
}

bool report_write(FILE *page, const Report *report) {
    Series curves[CURVES] = {0};
    bool several = false;
    const bool ok = read_curves(curves, &several, report);
    for (int i = 0; i < CURVES; i++) thin_out(&curves[i]);
    if (ok) put_page(page, report, curves, several);
    for (int i = 0; i < CURVES; i++) free(curves[i].point);
    return ok && !ferror(page);
}
