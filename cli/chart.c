#include "cli/chart.h"

enum { WIDTH = 480, HEIGHT = 300, LEFT = 70, RIGHT = WIDTH - 20, TOP = 10, BOTTOM = HEIGHT - 42 };

void put_html(FILE *page, const char *text) {
    for (; text && *text; text++) {
        if (*text == '<' || *text == '>' || *text == '&' || *text == '"')
            fprintf(page, "&#%d;", *text);
        else
            fputc(*text, page);
    }
}

void put_key(FILE *page, int colour, const char *name) {
    fprintf(page, " <span class='key'><span class='c%d'>&#9632;</span> ", colour);
    put_html(page, name);
    fputs("</span>", page);
}

static void include(Axis *axis, double value) {
    if (!isfinite(value)) return;
    axis->low = fmin(axis->low, value);
    axis->high = fmax(axis->high, value);
}

void chart_include(Chart *chart, Point point) {
    include(&chart->x, point.x);
    include(&chart->y, point.y);
}

static Axis settled(Axis axis, bool may_log) {
    if (axis.low > axis.high) return (Axis){0, 1, false};
    if (may_log && axis.low > 0 && axis.high > 100 * axis.low)
        axis = (Axis){log10(axis.low), log10(axis.high), true};
    const double span = axis.high > axis.low ? axis.high - axis.low : fabs(axis.low) + !axis.low;
    return (Axis){axis.low - span / 40, axis.high + span / 40, axis.log};
}

void chart_settle(Chart *chart, bool may_log) {
    chart->x = settled(chart->x, false);
    chart->y = settled(chart->y, may_log);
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

void chart_open(const Chart *chart, const char *x_label, const char *y_label) {
    fprintf(chart->page, "<svg viewBox='0 0 %d %d' role='img'>\n", WIDTH, HEIGHT);
    put_ticks(chart, true);
    put_ticks(chart, false);
    fprintf(chart->page, "<text x='%d' y='%d' text-anchor='middle'>%s</text>\n", (LEFT + RIGHT) / 2,
            HEIGHT - 6, x_label);
    if (y_label)
        fprintf(chart->page,
                "<text transform='translate(10 %d) rotate(-90)' text-anchor='middle'>%s</text>\n",
                (TOP + BOTTOM) / 2, y_label);
}

void chart_close(const Chart *chart) { fputs("</svg></section>\n", chart->page); }

static void put_points(const Chart *chart, const Point *points, size_t count) {
    fputs(" points='", chart->page);
    for (size_t i = 0; i < count; i++)
        fprintf(chart->page, "%.1f,%.1f ", across(chart, points[i].x), up(chart, points[i].y));
    fputs("'/>\n", chart->page);
}

void chart_line(const Chart *chart, const Point *points, size_t count, int colour) {
    fprintf(chart->page, "<polyline class='c%d'", colour);
    put_points(chart, points, count);
    if (count == 1) chart_dots(chart, points, 1, colour);
}

void chart_dots(const Chart *chart, const Point *points, size_t count, int colour) {
    enum { FEW = 30, MANY = 300 };
    fprintf(chart->page, "<g class='c%d' fill-opacity='%.1f'>", colour,
            count > MANY  ? 0.3
            : count > FEW ? 0.7
                          : 1);
    for (size_t i = 0; i < count; i++)
        if (isfinite(points[i].y))
            fprintf(chart->page, "<circle cx='%.1f' cy='%.1f' r='%d'/>", across(chart, points[i].x),
                    up(chart, points[i].y), count > FEW ? 2 : 3);
    fputs("</g>\n", chart->page);
}

void chart_guide(const Chart *chart, Point from, Point to) {
    fputs("<polyline class='guide'", chart->page);
    put_points(chart, (Point[]){from, to}, 2);
}

void chart_mark(const Chart *chart, double x, const char *label) {
    const double at = across(chart, x);
    const bool late = at > (LEFT + RIGHT) / 2.0;
    fprintf(chart->page,
            "<polyline class='guide' points='%.1f,%d %.1f,%d'/>"
            "<text x='%.1f' y='%d' text-anchor='%s'>%s</text>\n",
            at, TOP, at, BOTTOM, late ? at - 5 : at + 5, TOP + 12, late ? "end" : "start", label);
}
