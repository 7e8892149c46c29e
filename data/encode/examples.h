/* Rows of a data set seen through an encoding. They borrow both, and encode on demand
 * without changing, so threads may share them. */
#ifndef MLPC_DATA_ENCODE_EXAMPLES_H
#define MLPC_DATA_ENCODE_EXAMPLES_H

#include "data/encode/tally.h"
#include "kernels/backend.h"

typedef struct Examples Examples;

typedef enum {
    WANT_INPUTS,  /* every row, in order; targets are not looked at, and `fill` ignores `y` */
    WANT_TARGETS, /* the rows that have their targets; a wrong target or weight is refused */
} Want;

/* Matches columns by name where both sides have names, and otherwise by position. */
Status examples_bind(Examples **examples, const Dataset *dataset, const Encoding *encoding,
                     Want want, Text *notes);
/* The inputs of the same rows under another encoding of the same columns. Gives NULL if they would
 * be the same as those of `examples`. */
Status examples_recode(Examples **recoded, const Examples *examples, const Encoding *encoding);
void examples_free(Examples *examples);

/* Counts what examples_bind would have put in its notes. */
Status examples_tally(Tally *tally, const Examples *examples);

/* Makes the examples these rows of the data set, in this order. Their weights keep their scale. */
Status examples_select(Examples *examples, const int32_t *rows, int32_t count);
/* Other rows of the same data set, with no new pass over it. The view borrows from `examples`,
 * which must not have been weighed yet. Free it after a failure too. */
Status examples_view(Examples **view, const Examples *examples, const int32_t *rows, int32_t count);
int32_t examples_source_row(const Examples *examples, int32_t row);
const Dataset *examples_dataset(const Examples *examples);

/* Adds a weight to each target record: the row's own, scaled to average 1 over these examples,
 * times its class's. Takes `class_weights`, which may be NULL. Call it after examples_select. */
Status examples_weigh(Examples *examples, float *class_weights);

/* The encoding's, and weighted if the target records are. */
Objective examples_objective(const Examples *examples);

/* Valid as long as `examples` is. Its `fill` takes NULL for `x` or for `y`. */
Rows examples_rows(const Examples *examples);

/* dataset_check, for the data set behind the examples, which may be NULL. */
Status examples_check(const Examples *examples, Status status);

/* These need WANT_TARGETS. An example's class; one or all of its targets in their own units, or as
 * the index of a category; and its weight as the data has it, which is 1 where it has none. */
int examples_label(const Examples *examples, int32_t row);
double examples_target(const Examples *examples, int32_t row, int target);
void examples_targets(const Examples *examples, int32_t row, double *targets /* [targets] */);
double examples_weight(const Examples *examples, int32_t row);
/* What examples_weigh multiplies that by for the rows of a class. */
double examples_class_weight(const Examples *examples, int label);

/* Binds a file to the encoding piece by piece, so that memory stays bounded. Each piece has a
 * row or more and lives until `visit` returns; a failure from `visit` ends the stream. */
typedef Status (*ExamplesVisit)(const Examples *piece, void *context);
Status examples_stream(const Source *source, const Encoding *encoding, Want want,
                       ExamplesVisit visit, void *context, Text *notes);

#endif
