/* Rows of a data set seen through an encoding. They borrow both, and encode on demand
 * without changing, so threads may share them. */
#ifndef MLPC_DATA_ENCODE_EXAMPLES_H
#define MLPC_DATA_ENCODE_EXAMPLES_H

#include "data/encode/encoding.h"
#include "kernels/backend.h"

typedef struct Examples Examples;

typedef enum {
    WANT_INPUTS,  /* every row, in order; targets are not looked at, and `fill` ignores `y` */
    WANT_TARGETS, /* the rows that have their targets; an unknown label is refused */
} Want;

/* Matches columns by name where both sides have names, and otherwise by position. */
Status examples_bind(Examples **examples, const Dataset *dataset, const Encoding *encoding,
                     Want want, Text *notes);
void examples_free(Examples *examples);

/* Keeps the examples whose row of the data set is marked as `wanted`. Needs WANT_TARGETS. */
void examples_keep(Examples *examples, const bool *held_out, bool wanted);

/* Adds a weight to each target record. Takes `class_weights`, which may be NULL for ones. */
void examples_weigh(Examples *examples, float *class_weights);

/* Valid as long as `examples` is. Its `fill` also takes NULL for `y`. */
Rows examples_rows(const Examples *examples);

/* dataset_check, for the data set behind the examples, which may be NULL. */
Status examples_check(const Examples *examples, Status status);

/* The true class of one example, or its targets in their own units. Needs WANT_TARGETS. */
int examples_label(const Examples *examples, int32_t row);
void examples_targets(const Examples *examples, int32_t row, double *targets /* [outputs] */);

/* Binds a file to the encoding piece by piece, so that memory stays bounded. Each piece has a
 * row or more and lives until `visit` returns; a failure from `visit` ends the stream. */
typedef Status (*ExamplesVisit)(const Examples *piece, void *context);
Status examples_stream(const Source *source, const Encoding *encoding, Want want,
                       ExamplesVisit visit, void *context, Text *notes);

#endif
