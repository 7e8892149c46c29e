/* How well probabilities put positive rows above negative ones, for several yes-or-no questions at
 * once. Rows are kept as they are while few, and then counted in bins, so memory is bounded. */
#ifndef MLPC_PREDICT_RANKING_H
#define MLPC_PREDICT_RANKING_H

#include "base/error.h"
#include "mlpc.h"

enum { RANKED_EXACTLY = 1 << 21 }; /* rows times questions */

/* One row's answer to one question. The weight is negated if the row is negative. */
typedef struct {
    double probability, weight;
} Answer;

typedef struct {
    double positive, negative;
} Weights;

/* Starts as zeros but for `questions`. */
typedef struct {
    int questions;
    size_t rows, room;
    Answer *answers; /* [rows, questions], until there are bins */
    int bin_bits;
    Weights *bins; /* [2^bin_bits, questions], or NULL */
} Ranking;

Status ranking_add(Ranking *ranking, const Answer *row /* [questions] */);
void ranking_free(Ranking *ranking);

/* The rows that share a probability, or a bin. */
typedef struct {
    double probability;
    Weights weights;
} Tie;

/* From the least probability up. */
typedef struct {
    Tie *tie;
    size_t count;
    Weights total;
    double row_weight; /* the mean of one answer */
} Ties;

/* Pools `count` questions from `first` on. The caller frees `ties->tie`, also after a failure. */
Status ranking_ties(const Ranking *ranking, int first, int count, Ties *ties);

/* NaN without positive rows, and the first without negative ones too. */
double ties_auc(const Ties *ties);
double ties_average_precision(const Ties *ties);

void ties_roc(const Ties *ties, mlpc_curve *curve);
void ties_calibration(const Ties *ties, mlpc_curve *curve);

#endif
