#include "predict/ranking.h"

#include <math.h>
#include <string.h>

#include "base/grow.h"
#include "data/encode/lookup.h"

/* ---- Bins. They cut the odds from 2^-32 to 2^32 by the leading bits of a double, so they are as
 * fine near 0 and 1, where a rare class and a confident net put their rows, as anywhere. ---- */

enum { OCTAVE_BITS = 6, MOST_BIN_BITS = 18, ALL_BINS = 1 << 22, FRACTION_BITS = 52 };
static const double LEAST_ODDS = 0x1p-32, MOST_ODDS = 0x1.fffffffffffffp31;

static uint64_t bits_of(double value) {
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static int bin_shift(const Ranking *ranking) {
    return FRACTION_BITS + OCTAVE_BITS - ranking->bin_bits;
}

static size_t bin_of(const Ranking *ranking, double probability) {
    const double odds = probability / (1 - probability);
    const double within = odds > MOST_ODDS ? MOST_ODDS : odds > LEAST_ODDS ? odds : LEAST_ODDS;
    return (bits_of(within) - bits_of(LEAST_ODDS)) >> bin_shift(ranking);
}

static double middle_of(const Ranking *ranking, size_t bin) {
    const uint64_t bits = bits_of(LEAST_ODDS) + ((2 * bin + 1) << (bin_shift(ranking) - 1));
    double odds = 0;
    memcpy(&odds, &bits, sizeof odds);
    return odds / (1 + odds);
}

static void add_weight(Weights *weights, double weight) {
    *(weight > 0 ? &weights->positive : &weights->negative) += fabs(weight);
}

static void add_weights(Weights *sum, Weights more) {
    sum->positive += more.positive;
    sum->negative += more.negative;
}

static double both(Weights weights) { return weights.positive + weights.negative; }

static void count_row(const Ranking *ranking, const Answer *row) {
    for (int i = 0; i < ranking->questions; i++)
        add_weight(&ranking->bins[bin_of(ranking, row[i].probability) * ranking->questions + i],
                   row[i].weight);
}

static Status start_bins(Ranking *ranking) {
    const size_t questions = (size_t)ranking->questions;
    ranking->bin_bits = MOST_BIN_BITS;
    while (ranking->bin_bits > OCTAVE_BITS && questions << ranking->bin_bits > ALL_BINS)
        ranking->bin_bits--;
    TRY(NEW(ranking->bins, questions << ranking->bin_bits));
    for (size_t r = 0; r < ranking->rows; r++) count_row(ranking, ranking->answers + r * questions);
    free(ranking->answers);
    ranking->answers = NULL;
    return STATUS_OK;
}

Status ranking_add(Ranking *ranking, const Answer *row) {
    const size_t questions = (size_t)ranking->questions, used = ranking->rows * questions;
    if (!ranking->bins && used + questions > RANKED_EXACTLY) TRY(start_bins(ranking));
    if (ranking->bins) {
        count_row(ranking, row);
    } else {
        TRY(GROW(ranking->answers, ranking->room, used + questions));
        memcpy(ranking->answers + used, row, questions * sizeof *row);
    }
    ranking->rows++;
    return STATUS_OK;
}

void ranking_free(Ranking *ranking) {
    free(ranking->answers);
    free(ranking->bins);
}

/* ---- Ties ---- */

static void add_tie(Ties *ties, double probability, Weights weights) {
    if (both(weights) == 0) return;
    if (!ties->count || ties->tie[ties->count - 1].probability != probability)
        ties->tie[ties->count++] = (Tie){.probability = probability};
    add_weights(&ties->tie[ties->count - 1].weights, weights);
    add_weights(&ties->total, weights);
}

static Status tie_bins(const Ranking *ranking, int first, int count, Ties *ties) {
    const size_t bins = (size_t)1 << ranking->bin_bits;
    TRY(NEW(ties->tie, bins));
    for (size_t bin = 0; bin < bins; bin++)
        for (int i = first; i < first + count; i++)
            add_tie(ties, middle_of(ranking, bin), ranking->bins[bin * ranking->questions + i]);
    return STATUS_OK;
}

static Status tie_answers(const Ranking *ranking, int first, int count, Ties *ties) {
    const size_t all = ranking->rows * count;
    Answer *sorted = NULL;
    TRY(NEW(ties->tie, all));
    TRY(NEW(sorted, all));
    for (size_t r = 0; r < ranking->rows; r++)
        memcpy(sorted + r * count, ranking->answers + r * ranking->questions + first,
               count * sizeof *sorted);
    qsort(sorted, all, sizeof *sorted, compare_doubles);
    for (size_t i = 0; i < all; i++) {
        Weights weights = {0};
        add_weight(&weights, sorted[i].weight);
        add_tie(ties, sorted[i].probability, weights);
    }
    free(sorted);
    return STATUS_OK;
}

Status ranking_ties(const Ranking *ranking, int first, int count, Ties *ties) {
    *ties = (Ties){0};
    TRY((ranking->bins ? tie_bins : tie_answers)(ranking, first, count, ties));
    ties->row_weight = both(ties->total) / ((double)ranking->rows * count);
    return STATUS_OK;
}

/* ---- Measures and curves ---- */

/* The chance that a positive row is above a negative one, with a tie counting half. */
double ties_auc(const Ties *ties) {
    const Weights total = ties->total;
    if (total.positive == 0 || total.negative == 0) return NAN;
    double below = 0, sum = 0;
    for (size_t i = 0; i < ties->count; i++) {
        const Weights tied = ties->tie[i].weights;
        sum += tied.positive * ((below + tied.negative / 2) / total.negative);
        below += tied.negative;
    }
    return sum / total.positive;
}

/* The mean, over the positive rows, of the precision among all rows that are as probable. */
double ties_average_precision(const Ties *ties) {
    Weights above = {0};
    double sum = 0;
    for (size_t i = ties->count; i-- > 0;) {
        add_weights(&above, ties->tie[i].weights);
        sum += ties->tie[i].weights.positive * (above.positive / both(above));
    }
    return above.positive > 0 ? sum / above.positive : NAN;
}

static void add_point(mlpc_curve *curve, double x, double y) {
    curve->x[curve->points] = x;
    curve->y[curve->points++] = y;
}

/* The curve is 2 long, going across and up, and gets a point for each stride of that. */
void ties_roc(const Ties *ties, mlpc_curve *curve) {
    const double stride = 2.0 / (MLPC_CURVE_POINTS - 3);
    if (ties->total.positive == 0 || ties->total.negative == 0) return;
    add_point(curve, 0, 0);
    Weights above = {0};
    double drawn = 0;
    for (size_t i = ties->count; i-- > 1;) {
        add_weights(&above, ties->tie[i].weights);
        const double x = above.negative / ties->total.negative;
        const double y = above.positive / ties->total.positive;
        if (!(x + y >= drawn + stride)) continue;
        add_point(curve, x, y);
        drawn = x + y;
    }
    add_point(curve, 1, 1);
}

/* A group ends at a tenth of the weight, so that a rare class gets several points, or at a span of
 * 0.1, so that a confident net does. But it needs enough rows for its share to mean something. */
void ties_calibration(const Ties *ties, mlpc_curve *curve) {
    enum { GROUPS = 10, LEAST_ROWS = 20 };
    const double all = both(ties->total), least = LEAST_ROWS * ties->row_weight;
    Weights group = {0};
    double expected = 0, left = all;
    for (size_t i = 0, first = 0; i < ties->count; i++) {
        const Tie *tie = &ties->tie[i];
        add_weights(&group, tie->weights);
        expected += both(tie->weights) * tie->probability;
        left -= both(tie->weights);
        if (i + 1 < ties->count) {
            const bool full = both(group) >= all / GROUPS ||
                              tie[1].probability - ties->tie[first].probability > 1.0 / GROUPS;
            if (!full || both(group) < least || left < least) continue;
            if (curve->points == MLPC_CURVE_POINTS - 1) continue;
        }
        add_point(curve, expected / both(group), group.positive / both(group));
        group = (Weights){0};
        expected = 0;
        first = i + 1;
    }
}
