/* A run's report: one HTML page that needs no other file and no script. */
#ifndef MLPC_CLI_REPORT_H
#define MLPC_CLI_REPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

typedef struct {
    const char *title;
    const char *summary; /* plain lines, as on the terminal */
    const char *details; /* more of them, shown last: the settings and the columns; or NULL */
    const char *metrics; /* the path of metrics.jsonl */
    int member;          /* whose curves are drawn, if the run has several */
    bool classify, multilabel;
    int outputs;
    const char *const *names; /* [outputs]: the classes or the targets */
    size_t rows;              /* that were scored; may be 0 */
    bool held_out;            /* whether those are validation rows */
    /* Class indices [rows], or probabilities or values in the targets' units [rows, outputs]. */
    const double *truth, *predicted;
} Report;

/* False when memory ran out or a file failed, with errno set. */
bool report_write(FILE *page, const Report *report);

#endif
