/* The shared formulas, applied PAD floats at a time. Vector and scalar maths functions round
 * differently, so no loop here has a scalar tail. */

#define EACH_LANE(i) _Pragma("omp simd simdlen(LANES)") for (size_t i = 0; (i) < PAD; (i)++)

/* `i` as an int. GCC would count it in 64-bit lanes, and narrow them in every round. */
static const int32_t LANE_NUMBER[PAD] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
_Static_assert(PAD == 16, "LANE_NUMBER lists every lane");

/* EACH_LANE for sums of plain arithmetic. Unrolled, their array stays in registers. */
#define EACH_SUM(i) _Pragma("GCC unroll 16") for (size_t i = 0; (i) < PAD; (i)++)

/* glibc's libmvec has vector forms of these, which its headers declare only under -ffast-math. */
#if defined(__x86_64__) && __GLIBC__ == 2 && __GLIBC_MINOR__ >= 35 && !defined(__clang__)
__attribute__((simd("notinbranch"), const)) float expf(float), logf(float), tanhf(float);
#endif

INLINE float lane_sum(const float lanes[PAD]) {
    const Four *fours = (const Four *)lanes;
    const Four sums = (fours[0] + fours[1]) + (fours[2] + fours[3]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

INLINE Activated activate_lane(Activation activation, float x) {
    return activation == ACTIVATION_GELU ? vector_gelu(x) : activate(activation, x);
}

INLINE void activate_row(Activation activation, float *value, float *slope, int columns) {
    for (size_t j = 0; j < (size_t)columns; j += PAD) {
        if (!slope) {
            EACH_LANE(i) value[j + i] = activate_lane(activation, value[j + i]).value;
            continue;
        }
        EACH_LANE(i) {
            const float x = value[j + i];
            value[j + i] = activate_lane(activation, x).value;
            slope[j + i] = activate_lane(activation, x).slope;
        }
    }
}

INLINE void drop_row(const Units *units, float *value, float *slope, int row) {
    const Dropout dropout = units->dropout;
    const uint32_t key = dropout_row_key(units->dropout_key, units->layer, units->position + row);
    for (int j = 0; j < units->columns; j += PAD, value += PAD, slope += PAD) {
        const int unit = units->unit + j;
        EACH_LANE(i) {
            const float factor = dropout_factor(dropout, key, unit + LANE_NUMBER[i]);
            value[i] *= factor;
            slope[i] *= factor;
        }
    }
}

INLINE void activate_rows(Activation activation, const Units *units) {
    for (int row = 0; row < units->rows; row++) {
        float *value = matrix_from(units->value, row, 0).at;
        float *slope = optional_from(units->slope, row, 0).at;
        activate_row(activation, value, slope, units->columns);
        if (slope && units->dropout.threshold) drop_row(units, value, slope, row);
    }
}

TARGET static void activate_units(const Units *units) {
    const Units copy = *units; /* which no store to a row can change, so it stays in registers */
    switch (copy.activation) {
#define ACTIVATE_ROWS(constant, ...)                                                               \
    case constant: activate_rows(constant, &copy); break;
        EACH_ACTIVATION(ACTIVATE_ROWS)
    }
}

TARGET static void scale_by(Matrix values, Matrix factors, int rows, int columns) {
    for (int row = 0; row < rows; row++) {
        Vector *value = (Vector *)matrix_from(values, row, 0).at;
        const Vector *factor = (const Vector *)matrix_from(factors, row, 0).at;
        for (int v = 0; v < columns / LANES; v++) value[v] *= factor[v];
    }
}

INLINE float larger(float a, float b) { return a > b ? a : b; }

INLINE float largest_of(const float *values, int n) {
    float largest = values[0];
    if (n > 2 * PAD) {
        float lanes[PAD];
        EACH_LANE(i) lanes[i] = largest;
        for (; n >= PAD; n -= PAD, values += PAD) {
            EACH_LANE(i) lanes[i] = larger(lanes[i], values[i]);
        }
        for (int i = 0; i < PAD; i++) largest = larger(largest, lanes[i]);
    }
    for (int i = 0; i < n; i++) largest = larger(largest, values[i]);
    return largest;
}

TARGET static float cross_entropy_row(float *slopes, const float *logits, int classes, int label,
                                      Smoothing wanted, float scale) {
    const float largest = largest_of(logits, classes);
    /* A column less `classes` is negative unless it is padding. */
    float sums[PAD] = {0};
    for (int j = 0; j < classes; j += PAD) {
        const float *logit = logits + j;
        EACH_LANE(i) {
            const int real = LANE_NUMBER[i] + (j - classes);
            sums[i] += if_negative(real, expf(if_negative(real, logit[i] - largest)));
        }
    }
    const float log_sum = logf(lane_sum(sums));

    /* Every class as if it were not the label, and then the label put right. */
    float losses[PAD] = {0};
    for (int j = 0; j < classes; j += PAD) {
        const float *logit = logits + j;
        float *slope = slopes + j;
        EACH_LANE(i) {
            const int real = LANE_NUMBER[i] + (j - classes);
            const float log_p = if_negative(real, logit[i] - largest - log_sum);
            losses[i] += cross_entropy(log_p, false, wanted).loss;
            slope[i] = if_negative(real, scale * cross_entropy(log_p, false, wanted).slope);
        }
    }
    const float log_p = logits[label] - largest - log_sum;
    const LossTerm term = cross_entropy(log_p, true, wanted);
    slopes[label] = scale * term.slope;
    return lane_sum(losses) - cross_entropy(log_p, false, wanted).loss + term.loss;
}

INLINE LossTerm term_at(Loss loss, const float *outputs, const float *targets,
                        const float *quantiles, size_t i) {
    return loss_term(loss, outputs[i], targets[i], loss == LOSS_PINBALL ? quantiles[i] : 0);
}

/* The padding is masked, because a loss may have a slope where output and target are both 0. */
INLINE float terms_of_row(Loss loss, float *slopes, const float *outputs, const float *targets,
                          const Objective *objective, float scale) {
    const float *quantiles = objective->quantiles;
    const int columns = objective->outputs;
    float losses[PAD] = {0};
    for (size_t j = 0; j < (size_t)columns; j += PAD) {
        EACH_LANE(i) {
            const int real = LANE_NUMBER[i] + ((int)j - columns);
            const float term = term_at(loss, outputs, targets, quantiles, j + i).loss;
            const float slope = term_at(loss, outputs, targets, quantiles, j + i).slope;
            losses[i] += if_negative(real, term);
            slopes[j + i] = if_negative(real, scale * slope);
        }
    }
    return lane_sum(losses);
}

TARGET static float elementwise_loss_row(float *slopes, const float *outputs, const float *targets,
                                         const Objective *objective, float scale) {
#define TERMS_OF_ROW(constant, ...)                                                                \
    if (objective->loss == (constant))                                                             \
        return terms_of_row(constant, slopes, outputs, targets, objective, scale);
    EACH_ELEMENTWISE_LOSS(TERMS_OF_ROW)
    return NAN;
}

TARGET static void add(float *into, const float *from, size_t n) {
    for (size_t v = 0; v < n / LANES; v++) ((Vector *)into)[v] += ((const Vector *)from)[v];
}

TARGET static double sum_of_squares(const float *values, size_t n) {
    double sums[PAD] = {0};
    for (size_t j = 0; j < n; j += PAD) {
        EACH_SUM(i) sums[i] += (double)values[j + i] * values[j + i];
    }
    for (int i = 1; i < PAD; i++) sums[0] += sums[i];
    return sums[0];
}

INLINE void update_lane(float *value, float *mean, float *square, float gradient, Rule rule,
                        Coefs coefs, float decay) {
    const Param param = update_param((Param){*value, *mean, *square}, gradient, rule, coefs, decay);
    *value = param.value;
    *mean = param.mean;
    if (rule.optimizer == OPTIMIZER_ADAMW) *square = param.square;
}

INLINE void update_by(Optimizer optimizer, float *const state[STATES], const float *gradients,
                      size_t first, size_t n, float clip, Rule rule, Coefs coefs, float decay) {
    float *value = state[STATE_PARAMS];
    float *mean = state[STATE_MEAN];
    float *square = state[STATE_SQUARE];
    rule.optimizer = optimizer;
    for (size_t j = first; j < first + n; j += PAD) {
        EACH_LANE(i) {
            update_lane(value + j + i, mean + j + i, square + j + i, clip * gradients[j + i], rule,
                        coefs, decay);
        }
    }
}

TARGET static void update(float *const state[STATES], const float *gradients, size_t first,
                          size_t n, float clip, Rule rule, Coefs coefs, float decay) {
    if (rule.optimizer == OPTIMIZER_SGD)
        update_by(OPTIMIZER_SGD, state, gradients, first, n, clip, rule, coefs, decay);
    else
        update_by(OPTIMIZER_ADAMW, state, gradients, first, n, clip, rule, coefs, decay);
}
