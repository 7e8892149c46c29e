#include "tests/verdict.h"

#include <stdarg.h>
#include <string.h>

void verdict_fail(Verdict *verdict, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)fprintf(verdict->log, "FAIL %s: ", verdict->subject);
    (void)vfprintf(verdict->log, format, arguments);
    (void)fputc('\n', verdict->log);
    va_end(arguments);
    verdict->failures++;
}

/* False for NaN. */
static bool within(Verdict *verdict, const char *name, double error, double bound) {
    if (!(error <= bound)) return false;
    if (error > verdict->closest * bound) {
        verdict->closest = error / bound;
        (void)snprintf(verdict->closest_name, sizeof verdict->closest_name, "%s", name);
    }
    return true;
}

void verdict_number(Verdict *verdict, const char *name, int step, double got, double want,
                    double bound) {
    if (!within(verdict, name, fabs(got - want), bound * fabs(want)))
        verdict_fail(verdict, "%s of step %d is %.9g, not %.9g: error %.2g, bound %.2g", name, step,
                     got, want, fabs(got / want - 1), bound);
}

/* Sums over a tensor's real elements. */
typedef struct {
    double miss_squares, want_squares, product, worst_miss, largest;
    size_t worst; /* from the tensor's start */
} Misses;

static Misses measure(TensorShape shape, const float *got, const double *want, const float *from) {
    Misses sums = {0};
    for (size_t r = 0; r < (size_t)shape.rows; r++)
        for (size_t at = r * shape.padded_columns, c = 0; c < (size_t)shape.columns; c++, at++) {
            const size_t i = shape.first + at;
            const double base = from ? from[i] : 0;
            /* A change is only known as finely as the floats that each step added it to. */
            const double grain = SOLVED_STEPS * FLT_EPSILON * fabs(base);
            const double off = fabs(got[i] - want[i]);
            const double miss = isfinite(off) ? fmax(off - grain, 0) : INFINITY;
            sums.miss_squares += miss * miss;
            sums.want_squares += (want[i] - base) * (want[i] - base);
            sums.product += (want[i] - base) * (got[i] - base);
            sums.largest = fmax(sums.largest, fabs(want[i] - base));
            if (miss <= sums.worst_miss) continue;
            sums.worst_miss = miss;
            sums.worst = at;
        }
    return sums;
}

/* Says where the wrong elements lie, since a tile's edge shows there. */
static void locate(Verdict *verdict, TensorShape shape, const float *got, const double *want,
                   double limit) {
    size_t count = 0;
    int rows[2] = {0};
    int columns[2] = {shape.columns, 0};
    for (int r = 0; r < shape.rows; r++)
        for (int c = 0; c < shape.columns; c++) {
            const size_t i = shape.first + (size_t)r * shape.padded_columns + c;
            if (fabs(got[i] - want[i]) <= limit) continue;
            if (count++ == 0) rows[0] = r;
            rows[1] = r;
            if (c < columns[0]) columns[0] = c;
            if (c > columns[1]) columns[1] = c;
        }
    if (count)
        (void)fprintf(verdict->log, "     %zu of %d x %d are off, in rows %d-%d, columns %d-%d\n",
                      count, shape.rows, shape.columns, rows[0], rows[1], columns[0], columns[1]);
}

static void check_padding(Verdict *verdict, const char *name, TensorShape shape, const float *got) {
    for (int r = 0; r < shape.padded_rows; r++)
        for (int c = r < shape.rows ? shape.columns : 0; c < shape.padded_columns; c++) {
            const float value = got[shape.first + (size_t)r * shape.padded_columns + c];
            if (value == 0) continue;
            verdict_fail(verdict, "%s has %g in its padding at [%d, %d]", name, value, r, c);
            return;
        }
}

void verdict_tensor(Verdict *verdict, const char *name, TensorShape shape, const float *got,
                    const double *want, const float *from, double bound) {
    const Misses sums = measure(shape, got, want, from);
    const double whole = sqrt(sums.miss_squares / (sums.want_squares + DBL_MIN));
    const double single = sums.worst_miss / (sums.largest + DBL_MIN) / 2;
    check_padding(verdict, name, shape, got);
    if (within(verdict, name, whole, bound) && within(verdict, name, single, bound)) return;
    /* The scale is the factor that best fits `want` to `got`; a lost factor shows there. */
    verdict_fail(verdict,
                 "%s: error %.2g, bound %.2g, scale %.4g; worst [%zu, %zu] is %.7g, not %.7g", name,
                 fmax(whole, single), bound, sums.product / sums.want_squares,
                 sums.worst / shape.padded_columns, sums.worst % shape.padded_columns,
                 got[shape.first + sums.worst], want[shape.first + sums.worst]);
    locate(verdict, shape, got, want, fmin(2 * bound * sums.largest, sums.worst_miss / 2));
}

enum { NAME_BYTES = 112 };

static const char *name_tensor(char text[NAME_BYTES], const char *name, int tensor) {
    (void)snprintf(text, NAME_BYTES, "%s of layer %d's %s", name, tensor / 2,
                   tensor % 2 ? "biases" : "weights");
    return text;
}

void verdict_tensors(Verdict *verdict, const char *name, const Net *net, const float *got,
                     const double *want, const float *from, double bound) {
    char text[NAME_BYTES];
    for (int tensor = 0; tensor < 2 * net->layers; tensor++)
        verdict_tensor(verdict, name_tensor(text, name, tensor), tensor_shape(net, tensor), got,
                       want, from, bound);
}

void verdict_same_bits(Verdict *verdict, const char *name, const Net *net, const float *got,
                       const float *want) {
    char text[NAME_BYTES];
    for (int tensor = 0; tensor < 2 * net->layers; tensor++) {
        const TensorShape shape = tensor_shape(net, tensor);
        size_t count = 0;
        size_t first = 0;
        for (size_t at = 0; at < (size_t)shape.padded_rows * shape.padded_columns; at++) {
            const size_t i = shape.first + at;
            if (!(got[i] == want[i] && !signbit(got[i]) == !signbit(want[i])) && count++ == 0)
                first = at;
        }
        if (count == 0) continue;
        verdict_fail(verdict, "%s: %zu elements differ; the first, [%zu, %zu], is %.9g, not %.9g",
                     name_tensor(text, name, tensor), count, first / shape.padded_columns,
                     first % shape.padded_columns, got[shape.first + first],
                     want[shape.first + first]);
        return;
    }
}
