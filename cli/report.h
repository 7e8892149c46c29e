/* A run's report: one HTML page that needs no other file and no script. */
#ifndef MLPC_CLI_REPORT_H
#define MLPC_CLI_REPORT_H

#include "mlpc.h"

typedef struct {
    const char *title;
    const char *lines;   /* the summary */
    const char *details; /* more of them, shown last: the settings and the columns; or NULL */
    const char *metrics; /* the path of metrics.jsonl */
    const mlpc_run *run;
    const mlpc_model *model;
    mlpc_shape shape;
    const mlpc_summary *summary;
    mlpc_scorecard *card; /* already measured */
    /* The first of the scored rows; there may be none. Classes, or values in the targets' units. */
    size_t rows;
    const double *truth, *predicted; /* [rows, targets] */
} Report;

/* False when memory ran out or a file failed, with errno set. */
bool report_write(FILE *page, const Report *report);

#endif
