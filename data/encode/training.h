/* From a data set to what a run trains and validates on. */
#ifndef MLPC_DATA_ENCODE_TRAINING_H
#define MLPC_DATA_ENCODE_TRAINING_H

#include "data/encode/examples.h"
#include "data/encode/units.h"

typedef struct {
    Encoding *encoding; /* set it to NULL to keep it past training_free */
    Examples *train;
    Examples *validate; /* NULL when there are no such rows */
    Examples *all;      /* both together, if the held-out rows are to be refitted on; or NULL */
    Units units;        /* empty unless the rows were split, or are to be dealt into folds */
    bool refit;
    /* What learning a new encoding showed. */
    bool uniform;  /* the inputs are pixels, or too many or too sparse to be a table's */
    bool screened; /* some column lost its rare categories */
} Training;

/* Types the columns, holds out a seeded and stratified share of the rows unless `validation` is
 * given, and fits an encoding to the other rows. With `kept`, it uses a copy of that encoding and
 * refuses data that does not fit. Load `validation` with the same dialect and a NULL model, unless
 * there is `kept`. Both data sets must outlive `training`, which a failure leaves empty. */
Status training_prepare(Training *training, const Dataset *dataset, const Dataset *validation,
                        const Encoding *kept, const DataOptions *options, Text *notes);
void training_free(Training *training);

/* The usual share of so many rows to validate on. */
double validation_share(int32_t rows);

/* dataset_check, for the training and the validation rows. */
Status training_check(const Training *training, Status status);

/* `class_weights` is "balanced", a weight for each class in order, or NAME=WEIGHT pairs, separated
 * by commas. Each row's weight is multiplied by its class's, and these products are scaled to
 * average 1 in each split. It may be NULL, for the rows' own weights alone, if they have any. */
Status training_weigh(Training *training, const char *class_weights);

#endif
