/* How one value becomes inputs of the net. The library compiles this text, and every exported
 * model carries a copy of it, so it is C99 and needs only libm. */
#ifndef MLPC_DATA_ENCODE_FORMULA_H
#define MLPC_DATA_ENCODE_FORMULA_H

#include <math.h>
#include <string.h>

/* A category's value is its index, and becomes one-hot. A number, a date in days since 1970, or a
 * time in days since midnight becomes, in this order: itself scaled, its bins, its waves and its
 * flag. NaN is a missing value. */
typedef struct {
    int categories;       /* 0 for a number */
    int bins, waves;      /* each wave is a sine and a cosine */
    int clip;             /* whether the scaled value is squeezed into (-3, 3) */
    int flag;             /* whether an input marks a missing value: the last, or category 0 */
    int nonnegative;      /* whether a target's predictions stop at 0 */
    double center, scale; /* a missing value counts as the center */
    const double *edges;  /* [bins + 1] rising, then [bins] 1 / width */
    const double *turns;  /* [waves] turns for each unit of the value */
} Code;

static inline int code_width(const Code *code) {
    return code->categories ? code->categories : 1 + code->bins + 2 * code->waves + code->flag;
}

/* Whether `padded` is the whole number `whole` with a fraction of zeros, as 3.0 is for 3. */
static inline int code_pads(const char *padded, const char *whole) {
    const size_t digits = strspn(whole, "-0123456789");
    return digits && !whole[digits] && strncmp(padded, whole, digits) == 0 &&
           strncmp(padded + digits, ".0", 2) == 0 &&
           !padded[digits + 1 + strspn(padded + digits + 1, "0")];
}

/* A category's index, or -1. Where no name is spelled exactly so, 3.0 finds 3, and 3 finds 3.0 if
 * that is the only name of its kind. */
static inline int code_find(const char *const *names, int count, const char *text) {
    int near = -1;
    int nears = 0;
    for (int i = 0; i < count; i++) {
        if (strcmp(names[i], text) == 0) return i;
        if (!code_pads(text, names[i]) && !code_pads(names[i], text)) continue;
        near = i;
        nears++;
    }
    return nears == 1 ? near : -1;
}

/* In double, so that a large offset costs no resolution. */
static inline double code_scaled(double value, double center, double scale) {
    return (value - center) * scale;
}

static inline double code_clipped(double scaled) {
    return fabs(scaled) < 1e9 ? scaled / sqrt(1 + scaled * scaled / 9) : copysign(3, scaled);
}

/* Each input climbs from -1/2 to 1/2 as the value crosses its bin. */
static inline void code_ramps(float *x, double value, const double *edges, const double *slopes,
                              int count) {
#ifdef _OPENMP
#pragma omp simd
#endif
    for (int i = 0; i < count; i++) {
        const float climbed = (float)((value - edges[i]) * slopes[i]) - 0.5F;
        const float floored = climbed > -0.5F ? climbed : -0.5F;
        x[i] = floored < 0.5F ? floored : 0.5F;
    }
}

/* Goes eight bins at a time, so that the loop vectorises. The last eight may overlap the others. */
static inline void code_bins(float *x, double value, const double *edges, int bins) {
    enum { VECTOR = 8 };
    const double *slopes = edges + bins + 1;
    const int last = bins - VECTOR;
    for (int at = 0; at < last; at += VECTOR)
        code_ramps(x + at, value, edges + at, slopes + at, VECTOR);
    if (last >= 0)
        code_ramps(x + last, value, edges + last, slopes + last, VECTOR);
    else
        code_ramps(x, value, edges, slopes, bins);
}

/* Writes code_width(code) inputs. */
static inline void code_apply(float *x, double value, const Code *code) {
    if (code->categories) {
        for (int i = 0; i < code->categories; i++) x[i] = 0;
        if (code->flag && isnan(value)) value = 0;
        if (value >= 0 && value < code->categories) x[(int)value] = 1;
        return;
    }
    const int missing = isnan(value);
    if (missing) value = code->center;
    const double scaled = code_scaled(value, code->center, code->scale);
    *x++ = (float)(code->clip ? code_clipped(scaled) : scaled);
    if (code->bins) code_bins(x, value, code->edges, code->bins);
    x += code->bins;
    for (int i = 0; i < code->waves; i++) {
        const double turns = code_scaled(value, code->center, code->turns[i]);
        const float angle = (float)(6.283185307179586 * (turns - floor(turns)));
        *x++ = sinf(angle);
        *x++ = cosf(angle);
    }
    if (code->flag) *x = missing ? 1.0F : 0.0F;
}

/* A category's index among other names, given each one's there. NULL `indices` change nothing. */
static inline double code_recode(double value, const int *indices, int count) {
    if (!indices || isnan(value)) return value;
    return value >= 0 && value < count ? indices[(int)value] : -1;
}

/* The first class with the highest probability. */
static inline int code_likeliest(const double *probabilities, int classes) {
    int best = 0;
    for (int i = 1; i < classes; i++)
        if (probabilities[i] > probabilities[best]) best = i;
    return best;
}

/* Turns a target's outputs into its own units, in place. Several are its quantiles, and are sorted
 * so that they never cross. */
static inline void code_unscale(double *outputs, int count, const Code *target) {
    for (int i = 0; i < count; i++) {
        double value = target->center + (target->scale == 0 ? 0 : outputs[i] / target->scale);
        if (target->nonnegative && value < 0 && value > -HUGE_VAL) value = 0;
        int at = i;
        for (; at > 0 && outputs[at - 1] > value; at--) outputs[at] = outputs[at - 1];
        outputs[at] = value;
    }
}

#endif
