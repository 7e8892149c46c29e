/* Scorecards. */
#include "predict/scorecard.h"

#include "api/api.h"

mlpc_status mlpc_scorecard_new(mlpc_scorecard **card, const mlpc_model *model) {
    REQUIRE_EMPTIED(card);
    REQUIRE(model);
    return (mlpc_status)scorecard_open(card, model);
}

void mlpc_scorecard_free(mlpc_scorecard *card) { scorecard_free(card); }

int mlpc_scorecard_parts(const mlpc_scorecard *card) { return card ? scorecard_parts(card) : 0; }

/* The rows may be the caller's own, and the card indexes by their classes. */
static mlpc_status check_classes(const mlpc_predictions *predictions, int classes) {
    REQUIRE(predictions->classes);
    for (size_t r = 0; r < predictions->rows; r++)
        if (!(predictions->truth[r] >= 0 && predictions->truth[r] < classes) ||
            predictions->classes[r] < 0 || predictions->classes[r] >= classes)
            return fail(MLPC_USAGE, "row %zu has a class outside 0 to %d", r + 1, classes - 1);
    return MLPC_OK;
}

mlpc_status mlpc_scorecard_add(const mlpc_predictions *predictions, void *card) {
    REQUIRE(predictions);
    REQUIRE(card);
    if (!predictions->rows) return MLPC_OK;
    REQUIRE(predictions->outputs);
    REQUIRE(predictions->truth);
    REQUIRE(predictions->weights);
    const Encoding *encoding = scorecard_model(card)->encoding;
    const mlpc_status status =
        encoding->task == TASK_CLASSIFY ? check_classes(predictions, encoding->outputs) : MLPC_OK;
    return status ? status : (mlpc_status)scorecard_add(card, predictions);
}

static mlpc_status check_part(const mlpc_scorecard *card, int part) {
    if (part >= MLPC_WHOLE && part < scorecard_parts(card)) return MLPC_OK;
    return fail(MLPC_USAGE, "this scorecard has parts 0 to %d, not %d", scorecard_parts(card) - 1,
                part);
}

mlpc_status mlpc_scorecard_measures(mlpc_scorecard *card, int part, mlpc_measures *measures) {
    REQUIRE(card);
    REQUIRE(measures);
    const mlpc_status status = check_part(card, part);
    return status ? status : (mlpc_status)scorecard_measures(card, part, measures);
}

mlpc_status mlpc_scorecard_curve(const mlpc_scorecard *card, int part, mlpc_curve_kind kind,
                                 mlpc_curve *curve) {
    REQUIRE(card);
    REQUIRE(curve);
    if (kind != MLPC_ROC && kind != MLPC_CALIBRATION)
        return fail(MLPC_USAGE, "there is no curve of kind %d", (int)kind);
    const mlpc_status status = check_part(card, part);
    return status ? status : (mlpc_status)scorecard_curve(card, part, kind, curve);
}
