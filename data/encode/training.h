/* From a data set to what a run trains and validates on. */
#ifndef MLPC_DATA_ENCODE_TRAINING_H
#define MLPC_DATA_ENCODE_TRAINING_H

#include "data/encode/examples.h"

typedef struct {
    Encoding *encoding; /* set it to NULL to keep it past training_free */
    Examples *train;
    Examples *validate; /* NULL when there are no such rows */
} Training;

/* Types the columns, holds out a seeded and stratified share of the rows unless `validation` is
 * given, and fits an encoding to the other rows. With `kept`, it uses a copy of that encoding and
 * refuses data that does not fit. Load `validation` with the same dialect and a NULL model, unless
 * there is `kept`. Both data sets must outlive `training`, which a failure leaves empty. */
Status training_prepare(Training *training, const Dataset *dataset, const Dataset *validation,
                        const Encoding *kept, const DataOptions *options, Text *notes);
void training_free(Training *training);

/* dataset_check, for the training and the validation rows. */
Status training_check(const Training *training, Status status);

/* `spec` is "balanced", a weight for each class in order, or NAME=WEIGHT pairs, separated by
 * commas. Each training row's weight is multiplied by its class's, and these products are scaled to
 * average 1. Both splits' target records then hold weights. */
Status training_weigh_classes(Training *training, const char *spec);

#endif
