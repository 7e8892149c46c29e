/* The steps by which an encoding is learned from a data set. */
#ifndef MLPC_DATA_ENCODE_LEARN_H
#define MLPC_DATA_ENCODE_LEARN_H

#include "base/random.h"
#include "data/encode/lookup.h"

typedef struct {
    const int32_t *rows; /* NULL for all */
    int32_t count;
} Subset;

typedef struct {
    double cell;
    int32_t uses;
} Distinct;

static inline int32_t subset_row(Subset subset, int32_t index) {
    return subset.rows ? subset.rows[index] : index;
}

/* Row `index` of a sample of `sample` rows, which is the same in every run. */
static inline int32_t sampled_row(Subset subset, int32_t index, int32_t sample) {
    if (sample == subset.count) return subset_row(subset, index);
    const uint32_t key = random_key(0, STREAM_DATA);
    return subset_row(subset, (int32_t)random_permute(key, index, subset.count));
}

/* Fills an empty encoding with its columns' names and types, its task and its classes. */
Status choose_columns(Encoding *encoding, const Dataset *dataset, const DataOptions *options,
                      Text *notes);

/* Makes column `text` of the data the weights of an encoding that exists already. */
Status choose_weight(Encoding *encoding, const Dataset *dataset, const char *text);

/* The column that `flag` names, in the data or in a labels file with a header. */
Status find_named_column(Place *place, const Dataset *dataset, const char *flag, const char *text);

/* Describes the column of --time as numbers, dates or times. The caller frees its name. */
Status choose_time(Column *column, const Dataset *dataset, const char *text);

enum { FEW_CLASSES = 20 }; /* so many different whole numbers may be classes wherever they are */

/* Whether a target's different whole numbers, rising, name classes and are no amounts. `apart` is
 * true if they have a file of their own. */
bool look_like_classes(const Distinct *values, int32_t count, bool apart);

/* Whether each target has at most two values, as labels do. */
bool look_like_labels(const Encoding *encoding, const Dataset *dataset);

/* Finds how each target of a multilabel task spells "absent" and "present". */
Status name_labels(Encoding *encoding, const Dataset *dataset);

/* Scales a regression's targets as its loss needs. */
Status fit_targets(Encoding *encoding, const Dataset *dataset, Subset train, Text *notes);

/* Names a target that is so far from the rest that it would rule a mean. */
Status note_outliers(const Encoding *encoding, const Dataset *dataset, Subset rows, Text *notes);

/* Learns the codes of the numbers, dates and times. `time_position` is that of a column whose
 * latest rows are held out, or -1. The two flags are those of Training. */
Status fit_inputs(Encoding *encoding, const Dataset *dataset, Subset train, int time_position,
                  const DataOptions *options, bool *uniform, Text *notes);
Status fit_categories(Encoding *encoding, const Dataset *dataset, Subset rows,
                      const DataOptions *options, bool *screened, Text *notes);

/* Each column's least and greatest number. A column with none has its low above its high. */
typedef struct {
    double *low, *high, *scratch; /* [columns] each, in one block that is freed through `low` */
} Ranges;

Status find_ranges(Ranges *ranges, const Table *table, Subset subset);

/* Scales every number by its deviation, if the columns are pixels, or too many or too sparse to be
 * a table's. `fitted` says whether they are. */
Status fit_plainly(Encoding *encoding, const Dataset *dataset, Subset train, int octaves,
                   bool *fitted, Text *notes);

/* The rows' different numbers, rising, then their words, a missing cell counting as one. The caller
 * frees `distinct`, also after a failure. */
Status find_distinct(Distinct **distinct, int32_t *count, Place place, Subset subset);

/* The cells that could become a column's categories. Text is told apart by its spelling. */
typedef struct {
    Distinct *distinct;
    int32_t count;
    Place place;   /* where their words are */
    Table spelled; /* which may be in this copy of the column */
} Candidates;

/* Also sets how the column matches cells. Free the candidates after a failure too. */
Status find_categories(Candidates *found, Column *column, Place place, Subset subset);
void candidates_free(Candidates *found);

/* Makes the candidates the column's categories, in sorted order. */
Status name_categories(Column *column, const Candidates *found);

#endif
