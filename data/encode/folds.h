/* Cross-validation. The training rows are put in the order of their folds, so that a fold is one
 * stretch of them. An epoch that was chosen on a fold would flatter that fold's score, so its net
 * validates on a few rows beside it:
 *
 *     | training | the fold | validation | training |
 *                |<-------- gap -------->|
 *
 * Rows in the order of time are only ever predicted from earlier ones:
 *
 *     | training | validation | the fold | later rows |
 *                |<-------------- gap --------------->|
 */
#ifndef MLPC_DATA_ENCODE_FOLDS_H
#define MLPC_DATA_ENCODE_FOLDS_H

#include "data/encode/training.h"

typedef struct {
    int32_t first, count;
} Stretch;

typedef struct {
    Stretch rows, gap;
    Stretch unseen;     /* the fold, and any later rows */
    Stretch validation; /* the fold itself, if no rows are set aside for this */
    /* `train` has all the rows, and `validate` only the fold's. The targets' scales and the weights
     * were fitted without the fold. The inputs' encoding, which sees no target, is the same in all.
     */
    Training training;
    double weight; /* of the validation rows' target records, summed */
} Fold;

typedef struct {
    int count;
    Fold *fold;
    bool set_aside;   /* whether each fold has rows beside it to validate on */
    bool own_targets; /* whether the folds' target records differ */
} Folds;

typedef struct {
    int count;
    uint64_t seed;
    double val_split; /* the share of the rows outside a fold to set aside; below 0 chooses */
    bool fit_targets; /* false if the encoding's scales are to stay as they are */
    const char *class_weights; /* as training_weigh takes them, or NULL */
} FoldOptions;

/* Deals the units of `all`, which was prepared for this, into folds. Where those are single rows,
 * the folds' sizes differ by at most one, as does each class's count. `all` must outlive them. Free
 * the folds after a failure too. */
Status folds_make(Folds *folds, const Training *all, const Dataset *dataset,
                  const FoldOptions *options);
void folds_free(Folds *folds);

#endif
