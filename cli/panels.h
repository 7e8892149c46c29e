/* The report's sections. Those that return false do so when memory ran out or a file failed. */
#ifndef MLPC_CLI_PANELS_H
#define MLPC_CLI_PANELS_H

#include "cli/chart.h"
#include "cli/report.h"

typedef struct {
    Point *point;
    size_t count, room;
} Series;

typedef enum { LOSS, VAL_LOSS, GRAD_NORM, LEARNING_RATE, CURVES } Curve;

/* How one of the kept nets trained. */
typedef struct {
    Series curves[CURVES];
    int member; /* -1 if the run has only one */
    int64_t kept_step;
    int64_t kept_epoch; /* 0 if that step was not validated */
} History;

/* Free the history after a failure too. */
bool history_read(History *history, const Report *report);
void history_free(History *history);

void put_losses(FILE *page, const History *history);
/* The gradient's norm and the learning rate. */
void put_steps(FILE *page, const History *history);

/* How the predictions compare with the truth. */
bool put_results(FILE *page, const Report *report);

#endif
