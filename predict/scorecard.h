/* The measures that a person reads, for the whole and for each class or target. They cost more than
 * score.h's, so only those who show them ask for them. */
#ifndef MLPC_PREDICT_SCORECARD_H
#define MLPC_PREDICT_SCORECARD_H

#include "predict/loaded.h"

typedef struct mlpc_scorecard Scorecard;

/* Borrows the model. A failure leaves `card` NULL. */
Status scorecard_open(Scorecard **card, const LoadedModel *model);
/* Takes NULL. */
void scorecard_free(Scorecard *card);

const LoadedModel *scorecard_model(const Scorecard *card);
int scorecard_parts(const Scorecard *card);

/* The result depends on the rows and their order, and not on how they are cut into batches. */
Status scorecard_add(Scorecard *card, const mlpc_predictions *batch);

/* `part` may be MLPC_WHOLE. */
Status scorecard_measures(Scorecard *card, int part, mlpc_measures *measures);
Status scorecard_curve(const Scorecard *card, int part, mlpc_curve_kind kind, mlpc_curve *curve);

#endif
