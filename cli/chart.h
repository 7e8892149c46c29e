/* Charts in SVG, and text in HTML, for the report's panels. */
#ifndef MLPC_CLI_CHART_H
#define MLPC_CLI_CHART_H

#include <math.h>
#include <stdbool.h>
#include <stdio.h>

enum { COLOURS = 10 }; /* the style's classes c0 to c9 */

typedef struct {
    double x, y;
} Point;

typedef struct {
    double low, high; /* after the logarithm, if any */
    bool log;
} Axis;

typedef struct {
    FILE *page;
    Axis x, y;
} Chart;

/* Escapes it for an element, or an attribute in double quotes. Takes NULL. */
void put_html(FILE *page, const char *text);
/* A coloured square and a name, for a heading. */
void put_key(FILE *page, int colour, const char *name);

/* A chart that is to be fitted to its points: include each, and then settle it. */
static inline Chart empty_chart(FILE *page) {
    return (Chart){page, {INFINITY, -INFINITY, false}, {INFINITY, -INFINITY, false}};
}
void chart_include(Chart *chart, Point point);
/* Adds margins, and makes y logarithmic if it may be and spans decades. */
void chart_settle(Chart *chart, bool may_log);

/* Draws the grid. `y_label` may be NULL. */
void chart_open(const Chart *chart, const char *x_label, const char *y_label);
/* Closes the chart's section too. */
void chart_close(const Chart *chart);

void chart_line(const Chart *chart, const Point *points, size_t count, int colour);
void chart_dots(const Chart *chart, const Point *points, size_t count, int colour);
/* A dashed line to compare with. */
void chart_guide(const Chart *chart, Point from, Point to);
/* An upright guide with a label. */
void chart_mark(const Chart *chart, double x, const char *label);

#endif
