/* All that a model knows about its data: what its columns are, how they become the net's inputs,
 * and what its outputs mean. It never changes once made, so threads may share it. */
#ifndef MLPC_DATA_ENCODE_ENCODING_H
#define MLPC_DATA_ENCODE_ENCODING_H

#include <jansson.h>

#include "data/encode/formula.h"
#include "data/read/dataset.h"
#include "data/read/dates.h"
#include "model/objective.h"

enum { MAX_CLASSES = 100000 };

typedef enum { COLUMN_NUMBER, COLUMN_CATEGORY, COLUMN_DATE, COLUMN_TIME, COLUMN_TYPES } ColumnType;
extern const char *const COLUMN_TYPE_NAMES[COLUMN_TYPES];

/* How a cell of text finds its category. */
typedef enum {
    MATCH_VALUE,  /* numbers compare as numbers; for categories that an array or version 1 gave */
    MATCH_TEXT,   /* by its spelling */
    MATCH_QUOTED, /* the same, but a marker such as NA finds a category only if it is quoted */
} CategoryMatch;

/* The least and the greatest value in the training data. */
typedef struct {
    bool known;
    double low, high;
} Extent;

typedef struct {
    char *name;   /* the header's, or else the 1-based position */
    int position; /* in the training file, from 0; a labels file's columns follow the others */
    ColumnType type;
    bool insisted; /* whether a flag gave it that type; this is not stored */
    DateStyle dates;
    CategoryMatch match;
    Code code;
    Extent extent;
    char **categories; /* [code.categories], sorted; "" stands for a missing cell */
} Column;

typedef struct {
    Task task;
    Loss loss;
    Quantiles quantiles; /* for pinball: each target in turn has an output for each */
    int inputs, outputs; /* of the net */
    int features, targets;
    Column *feature; /* [features]: the columns that the net reads */
    /* [targets]. A classifier has one, whose categories are its classes. In a multilabel task each
     * is a number from 0 to 1, or has two categories, of which the second means "present". */
    Column *target;
    Column *weight;   /* the rows' weights, or NULL */
    int file_columns; /* in the training file, whether used or not, without a labels file's */
    bool named;       /* whether that file had a header */
    char decimal;     /* its decimal mark */
    char *missing;    /* its own spellings of a missing cell, or NULL */
    bool version_1;   /* learned by the first release, whose reader had fewer rules */
    bool borrows; /* `feature` belongs to another encoding, which must live as long as it is used */

    /* What encoding_count derives from the quantiles, if there are any. */
    float *output_level; /* [outputs], padded */
    char **output_name;  /* [outputs] */
} Encoding;

/* The features, then the targets. */
static inline const Column *encoding_column(const Encoding *encoding, int index) {
    return index < encoding->features ? &encoding->feature[index]
                                      : &encoding->target[index - encoding->features];
}

/* How many outputs in a row belong to one target. A classifier's count as one each. */
static inline int outputs_per_target(const Encoding *encoding) {
    return encoding->quantiles.count ? encoding->quantiles.count : 1;
}

/* For a bare net: numbers go in as they are, and classes are named 0, 1, ... `outputs` counts the
 * classes or the targets. The task is regress unless the options say otherwise. */
Status encoding_identity(Encoding **encoding, int inputs, int outputs, const DataOptions *options);

/* The task that the options name or imply; TASK_AUTO if they leave it open. */
Status task_wanted(Task *task, const DataOptions *options);

/* Sets the loss and the quantiles, once the task is known. */
void encoding_choose_loss(Encoding *encoding, const DataOptions *options);

/* Refuses options that ask the model at `path` for another task or other quantiles, or for a loss
 * under which its outputs would mean something else. Otherwise the model takes their loss. */
Status encoding_adopt_loss(Encoding *encoding, const DataOptions *options, const char *path);

/* With no smoothing and no weights. It borrows the quantiles. */
Objective encoding_objective(const Encoding *encoding);

/* Sums the codes' widths into `inputs` and `outputs`, once the columns are complete. */
Status encoding_count(Encoding *encoding);

/* For a column of labels that has no header: "label", or "label1", "label2", ... */
NumberText label_name(int index, int labels);

/* Gives a column the classes 0, 1, ... */
Status column_number_classes(Column *column, int classes);

/* Gives a code a copy of these rising edges, and their slopes. */
Status code_set_edges(Code *code, const double *edges, int bins);

/* Whether the two read the same cells, and make the same inputs of them. */
bool encoding_same_inputs(const Encoding *a, const Encoding *b);
bool same_quantiles(const Quantiles *a, const Quantiles *b);
bool same_categories(const Column *a, const Column *b);

/* A failure leaves `copy` NULL. The second borrows the features of `lender`, if it is not NULL. */
Status encoding_copy(Encoding **copy, const Encoding *encoding);
Status encoding_copy_borrowing(Encoding **copy, const Encoding *encoding, const Encoding *lender);
void encoding_free(Encoding *encoding);

/* Every double survives json_dumps with its default precision. NULL when memory runs out. */
json_t *encoding_to_json(const Encoding *encoding);
Status encoding_from_json(Encoding **encoding, const json_t *json);
/* The same, where the JSON holds a number in place of features that are stored elsewhere. */
json_t *encoding_to_json_borrowing(const Encoding *encoding, int number);
Status encoding_from_json_borrowing(Encoding **encoding, const json_t *json,
                                    const Encoding *lender);

/* Turns one row of the net's outputs into probabilities, or into the targets' own units with each
 * target's quantiles rising. Returns a classifier's likeliest class, and otherwise -1. */
int encoding_decode(const Encoding *encoding, double *decoded /* [outputs] */,
                    const float *outputs);

/* The other way: outputs that encoding_decode would turn into `decoded`. */
void encoding_outputs_for(const Encoding *encoding, float *outputs, const double *decoded);

/* A class's name or a target's, or for a quantile one such as "price_q0.9". */
const char *encoding_output_name(const Encoding *encoding, int output);

/* How a target of a multilabel task spells "absent" or "present". */
const char *encoding_label_name(const Encoding *encoding, int target, bool present);

/* A table of the columns, their types and their inputs, then the targets. Long lists are cut short
 * unless it is `in_full`. */
void encoding_describe(const Encoding *encoding, bool in_full, Text *text);

#endif
