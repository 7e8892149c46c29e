/* A scorecard as the summary, the report and `eval` show it. */
#ifndef MLPC_CLI_MEASURES_H
#define MLPC_CLI_MEASURES_H

#include "mlpc.h"

/* One of the numbers in mlpc_measures. */
typedef struct {
    const char *key;
    size_t offset;
} Field;

/* Those that each class or target of such a model has. The list ends with a NULL key. */
const Field *part_fields(const mlpc_shape *shape);

static inline double field_value(const Field *field, const mlpc_measures *measures) {
    return *(const double *)((const char *)measures + field->offset);
}

/* For a card that mlpc_scorecard_measures has already measured, which cannot fail again. */
mlpc_measures measures_of(mlpc_scorecard *card, int part);

/* Ends a line of a table with a name from the user's file. */
void put_name_line(FILE *out, const char *name);

/* Says how many rows of a table were left for the report, if any. */
void put_rest(FILE *out, int rows, int most_rows);

/* A line for each target, if there are several. */
void write_targets(FILE *out, mlpc_scorecard *card, const mlpc_shape *shape, int most_rows);

#endif
