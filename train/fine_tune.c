#include "train/fine_tune.h"

#include "train/outputs.h"

enum { FEWEST_ROWS = 10, ENOUGH_ROWS = 1000 };

Status fine_tune_check_rows(const Candidate *candidate) {
    const Settings *settings = candidate->settings;
    const int32_t *rows = candidate->rows->rows;
    const bool on_trust = settings->keep == KEEP_LAST || settings_forbid_split(settings);
    if (rows[SPLIT_VALIDATE] >= FEWEST_ROWS || on_trust) return STATUS_OK;
    return fail(STATUS_DATA,
                "--init: %d rows to train on and %d to validate on are too few to tell whether %s "
                "gets better or worse; bring more, or insist with --val-split 0 or --keep last",
                rows[SPLIT_TRAIN], rows[SPLIT_VALIDATE], settings->init);
}

/* The best of many epochs looks better than it is. So on few rows, the gain must be twice its
 * standard error. */
static bool is_better(const Outputs *after, const Outputs *before) {
    const int32_t rows = after->rows;
    double mean = 0, squares = 0;
    for (int32_t row = 0; row < rows; row++) {
        const double gain =
            fmin(outputs_loss(before, row, 1), FLT_MAX) - outputs_loss(after, row, 1);
        const double off = gain - mean;
        mean += off / (row + 1);
        squares += off * (gain - mean);
    }
    return rows >= FEWEST_ROWS &&
           mean > (rows >= ENOUGH_ROWS ? 0 : 2 * sqrt(squares / fmax(rows - 1, 1) / rows));
}

Status fine_tune_judge(Member *member) {
    float *kept = member_model(member, NULL).params;
    const float *start = member->state[STATE_EARLIER];
    Outputs after = {0}, before = {0};
    Status status = outputs_find(&after, member, kept, SPLIT_VALIDATE, INT32_MAX);
    if (!status) status = outputs_find(&before, member, start, SPLIT_VALIDATE, INT32_MAX);
    if (!status && !is_better(&after, &before)) {
        memcpy(kept, start, member->net.size * sizeof *kept);
        member->at.undone = true;
    }
    outputs_free(&after);
    outputs_free(&before);
    return status;
}
