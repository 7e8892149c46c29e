/* What a column of text holds, judged from all of its cells. */
#ifndef MLPC_DATA_ENCODE_TYPING_H
#define MLPC_DATA_ENCODE_TYPING_H

#include "data/encode/learn.h"

typedef struct {
    int32_t numbers;
    double low, high;
} Profile;

/* Of every column, in one pass. The caller frees them. */
Status profile_table(Profile **profiles, const Table *table);

typedef struct {
    ColumnType type;
    const char *unusable; /* why the column cannot be an input, or NULL */
    int32_t odd_word;     /* a word worth showing, for it may hide a column of numbers; or -1 */
    bool codes;           /* its cells are numbers, some of which differ only in their spelling */
} ColumnGuess;

Status judge_column(ColumnGuess *guess, Place place, const char *name, const Profile *profile);

bool has_fractions(Place place);

/* Such as id, SK_ID_CURR, PassengerId or userid, but not paid. */
bool is_id_name(const char *name);

/* Whether all but a few of the column's filled cells are times of day. */
bool holds_times(Place place);

/* Refuses a table whose last row sums up the others. */
Status refuse_totals(const Table *table);

#endif
