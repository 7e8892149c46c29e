#include "train/final_check.h"

#include "base/floats.h"
#include "train/outputs.h"

/* Single rows vary, so their bound is far above an epoch's, and a few may exceed it. */
enum { ROWS = 32, GROWTH = 1000000, OUTLIERS_ONE_IN = 4 };

Status final_check(const Member *member) {
    const double bound = GROWTH * fmax(fmax(member->at.first_loss, member->untrained_loss), 1);
    Outputs tried = {0};
    const Status status =
        outputs_find(&tried, member, member_model(member, NULL).params, SPLIT_TRAIN, ROWS);
    const int rows = tried.rows;
    int wild = 0;
    for (int row = 0; row < rows && !status; row++)
        wild += !all_finite(outputs_row(&tried, row), (size_t)tried.objective.outputs) ||
                !(outputs_loss(&tried, row, 1) <= bound * outputs_weight(&tried, row));
    outputs_free(&tried);
    if (status || wild * OUTLIERS_ONE_IN <= rows) return status;
    return fail(STATUS_DIVERGED,
                "Diverged at step %lld: the weights give a loss of over %.3g on %d of %d rows; "
                "lower --lr",
                (long long)member->at.step, bound, wild, rows);
}
