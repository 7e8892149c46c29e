/* Cross-validation. The training rows are put in the order of their folds, so that a fold is one
 * stretch of them, and a net trains on all the rest. */
#ifndef MLPC_DATA_ENCODE_FOLDS_H
#define MLPC_DATA_ENCODE_FOLDS_H

#include "data/encode/training.h"

typedef struct {
    int32_t first, rows;
    /* `train` has all the rows, and `validate` only the fold's. The targets' scales and the weights
     * were fitted without the fold. The inputs' encoding, which sees no target, is the same in all.
     */
    Training training;
    double weight; /* of the fold's target records in `train`, summed */
} Fold;

typedef struct {
    int count;
    Fold *fold;
    bool own_targets; /* whether the folds' target records differ */
} Folds;

typedef struct {
    int count;
    uint64_t seed;
    bool fit_targets;          /* false if the encoding's scales are to stay as they are */
    const char *class_weights; /* as training_weigh_classes takes them, or NULL */
} FoldOptions;

/* Deals the rows of `all`, which has no validation rows, into folds whose sizes differ by at most
 * one, as does each class's count. `all` must outlive them. Free the folds after a failure too. */
Status folds_make(Folds *folds, const Training *all, const Dataset *dataset,
                  const FoldOptions *options);
void folds_free(Folds *folds);

#endif
