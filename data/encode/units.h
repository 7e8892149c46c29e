/* Which rows must stay on one side of a split, so that the held-out rows are as new to the net as
 * later ones will be: the copies of a row, the rows of a group, or those of one moment. */
#ifndef MLPC_DATA_ENCODE_UNITS_H
#define MLPC_DATA_ENCODE_UNITS_H

#include "data/encode/learn.h"

typedef enum { UNITS_RANDOM, UNITS_GROUP, UNITS_TIME } UnitKind;
extern const char *const UNIT_KIND_NAMES[];

typedef struct {
    UnitKind kind;
    int time_position; /* of the column that orders them, or -1 */
    int32_t count;
    /* Unit u has rows[start[u]] up to rows[start[u + 1]]. Under UNITS_TIME the units go from the
     * earliest to the latest, and otherwise in the order of their first rows. */
    int32_t *start, *rows;
} Units;

static inline int32_t unit_size(const Units *units, int32_t unit) {
    return units->start[unit + 1] - units->start[unit];
}

/* Follows the options' `group` and `time`. Where those are open, it looks for copies, and for a
 * date by which the rows are sorted. Free the units after a failure too. */
Status units_find(Units *units, const Encoding *encoding, const Dataset *dataset, Subset rows,
                  const DataOptions *options, Text *notes);
void units_free(Units *units);

#endif
