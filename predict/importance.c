/* Rows are kept encoded. Each column owns a run of the net's inputs, so shuffling it is taking that
 * run from another row. */
#include "predict/importance.h"

#include "base/grow.h"
#include "base/integers.h"
#include "base/random.h"
#include "data/encode/measure.h"
#include "predict/tile.h"

enum { LEAST_ROWS = 100, MOST_ROWS = 20000, MOST_SHUFFLES = 10, KEPT_FLOATS = 1 << 25 };
/* Multiply-adds: what the sample is sized for, and what even the least sample may not pass. */
static const double USUAL_WORK = 3e11, MOST_WORK = 1e13;

/* The sample, as one group of members takes it. */
typedef struct {
    const Encoding *encoding;
    size_t width;
    float *x;         /* [capacity, width] */
    size_t at, count; /* the inputs of the column in hand */
} Inputs;

typedef struct {
    double loss, measure;
} Terms;

/* A row to predict, with the column in hand from `donor`. */
typedef struct {
    int32_t row, donor;
    Terms terms;
} Trial;

struct Shuffler {
    const LoadedModel *model;
    int32_t capacity, rows;
    int64_t seen;
    Inputs *inputs;          /* [groups] */
    double *truth, *weights; /* [capacity, targets], [capacity] */
    int32_t *arrivals; /* [capacity]: 1 + the row of the piece in hand that takes each place */
    Trial *trials;     /* [capacity] */
    Terms *unshuffled; /* [capacity] */
};

static Status size_sample(Shuffler *shuffler) {
    const LoadedModel *model = shuffler->model;
    const int features = model->encoding->features;
    const size_t parameters = loaded_shape(model).parameters;
    const double row_work = (double)parameters * features;
    if (row_work * LEAST_ROWS > MOST_WORK)
        return fail(STATUS_USAGE,
                    "--importance would take too long: the model has %d columns and %zu "
                    "parameters, and their product may be at most %g",
                    features, parameters, MOST_WORK / LEAST_ROWS);
    const double floats = (double)model->most_in_pad * model->blend.groups;
    const double affordable = fmin(USUAL_WORK / row_work, KEPT_FLOATS / floats);
    shuffler->capacity = (int32_t)fmax(LEAST_ROWS, fmin(affordable, MOST_ROWS));
    return STATUS_OK;
}

Status shuffler_open(Shuffler **shuffler, const LoadedModel *model) {
    TRY(NEW(*shuffler, 1));
    Shuffler *made = *shuffler;
    made->model = model;
    TRY(size_sample(made));
    const size_t capacity = (size_t)made->capacity;
    TRY(NEW(made->inputs, model->blend.groups));
    for (int group = 0; group < model->blend.groups; group++) {
        Inputs *inputs = &made->inputs[group];
        inputs->encoding = model->blend.group[group].encoding;
        inputs->width = (size_t)round_up(inputs->encoding->inputs, PAD);
        TRY(NEW(inputs->x, capacity * inputs->width));
    }
    TRY(NEW(made->truth, capacity * model->encoding->targets));
    TRY(NEW(made->weights, capacity));
    TRY(NEW(made->arrivals, capacity));
    TRY(NEW(made->trials, capacity));
    return NEW(made->unshuffled, capacity);
}

void shuffler_free(Shuffler *shuffler) {
    if (!shuffler) return;
    for (int group = 0; shuffler->inputs && group < shuffler->model->blend.groups; group++)
        free(shuffler->inputs[group].x);
    free(shuffler->inputs);
    free(shuffler->truth);
    free(shuffler->weights);
    free(shuffler->arrivals);
    free(shuffler->trials);
    free(shuffler->unshuffled);
    free(shuffler);
}

/* ---- Reservoir sampling ---- */

static Status encode_arrivals(const Shuffler *shuffler, const Inputs *inputs,
                              const Examples *examples) {
    Examples *recoded = NULL;
    TRY(examples_recode(&recoded, examples, inputs->encoding));
    const Rows rows = examples_rows(recoded ? recoded : examples);
    for (int32_t at = 0; at < shuffler->rows; at++) {
        const int32_t row = shuffler->arrivals[at] - 1;
        if (row >= 0) rows.fill(rows.source, &row, 1, inputs->x + at * inputs->width, NULL);
    }
    examples_free(recoded);
    return STATUS_OK;
}

Status shuffler_add(Shuffler *shuffler, const Examples *examples) {
    const size_t targets = (size_t)shuffler->model->encoding->targets;
    const int32_t count = examples_rows(examples).count;
    memset(shuffler->arrivals, 0, (size_t)shuffler->capacity * sizeof *shuffler->arrivals);
    for (int32_t row = 0; row < count; row++) {
        const double weight = examples_weight(examples, row);
        if (weight == 0) continue;
        const double draw = random_bits(random_key(0, STREAM_SPLIT), (uint32_t)shuffler->seen++);
        const int64_t at = shuffler->rows < shuffler->capacity
                               ? shuffler->rows++
                               : (int64_t)(draw * 0x1p-32 * (double)shuffler->seen);
        if (at >= shuffler->capacity) continue;
        shuffler->arrivals[at] = row + 1;
        shuffler->weights[at] = weight;
        examples_targets(examples, row, shuffler->truth + at * targets);
    }
    for (int group = 0; group < shuffler->model->blend.groups; group++)
        TRY(encode_arrivals(shuffler, &shuffler->inputs[group], examples));
    return STATUS_OK;
}

/* ---- Shuffling ---- */

static const float *column_of(const Inputs *inputs, int32_t row) {
    return inputs->x + row * inputs->width + inputs->at;
}

static void fill_trials(const Tile *tile, int group, const void *context) {
    const Shuffler *shuffler = context;
    const Inputs *inputs = &shuffler->inputs[group];
    for (size_t r = 0; r < tile->rows; r++) {
        const Trial *trial = &shuffler->trials[tile->first + r];
        float *x = tile->x + r * inputs->width;
        memcpy(x, inputs->x + trial->row * inputs->width, inputs->width * sizeof *x);
        memcpy(x + inputs->at, column_of(inputs, trial->donor), inputs->count * sizeof *x);
    }
}

static Status score_trials(const Tile *tile, const void *context) {
    const Shuffler *shuffler = context;
    const Encoding *encoding = shuffler->model->encoding;
    TRY(tile_predict(shuffler->model, tile, fill_trials, shuffler));
    for (size_t r = 0; r < tile->rows; r++) {
        Trial *trial = &shuffler->trials[tile->first + r];
        const double *truth = shuffler->truth + (size_t)trial->row * encoding->targets;
        tile_decode(shuffler->model, tile, r, tile->decoded);
        trial->terms =
            (Terms){row_loss(encoding, tile->y + r * tile->out_pad, truth),
                    measure_term(encoding_measure(encoding), encoding, tile->decoded, truth)};
    }
    return STATUS_OK;
}

static bool same_cell(const Shuffler *shuffler, int32_t a, int32_t b) {
    for (int group = 0; group < shuffler->model->blend.groups; group++) {
        const Inputs *inputs = &shuffler->inputs[group];
        for (size_t i = 0; i < inputs->count; i++)
            if (column_of(inputs, a)[i] != column_of(inputs, b)[i]) return false;
    }
    return true;
}

/* Adds one shuffle's change in the weighted sums. Only rows that get another value are predicted,
 * which in a sparse column are few. All columns get the same shuffles, so they compare fairly. */
static Status shuffle_once(Shuffler *shuffler, int number, int threads, Terms *change) {
    const uint32_t key = random_key((uint64_t)number, STREAM_SHUFFLE);
    size_t count = 0;
    for (int32_t row = 0; row < shuffler->rows; row++) {
        const int32_t donor = (int32_t)random_permute(key, (uint32_t)row, (uint32_t)shuffler->rows);
        if (!same_cell(shuffler, row, donor))
            shuffler->trials[count++] = (Trial){.row = row, .donor = donor};
    }
    if (count) TRY(each_tile(shuffler->model, count, threads, false, score_trials, shuffler));
    for (const Trial *trial = shuffler->trials; trial < shuffler->trials + count; trial++) {
        const Terms before = shuffler->unshuffled[trial->row];
        change->loss += shuffler->weights[trial->row] * (trial->terms.loss - before.loss);
        change->measure += shuffler->weights[trial->row] * (trial->terms.measure - before.measure);
    }
    return STATUS_OK;
}

/* A shuffle that overflows the net leaves NaN, and comes first. */
static int by_loss(const void *left, const void *right) {
    const mlpc_importance *a = left, *b = right;
    const double x = isnan(a->loss) ? INFINITY : a->loss, y = isnan(b->loss) ? INFINITY : b->loss;
    return x != y ? (x < y) - (x > y) : a->input - b->input;
}

Status shuffler_rank(Shuffler *shuffler, int threads, mlpc_importance *importance) {
    const LoadedModel *model = shuffler->model;
    const int32_t rows = shuffler->rows;
    for (int32_t row = 0; row < rows; row++)
        shuffler->trials[row] = (Trial){.row = row, .donor = row};
    TRY(each_tile(model, (size_t)rows, threads, false, score_trials, shuffler));
    double weight = 0, sum = 0;
    for (int32_t row = 0; row < rows; row++) {
        shuffler->unshuffled[row] = shuffler->trials[row].terms;
        weight += shuffler->weights[row];
        sum += shuffler->weights[row] * shuffler->unshuffled[row].measure;
    }
    const Measure measure = encoding_measure(model->encoding);
    const int shuffles = min_int(MOST_SHUFFLES, shuffler->capacity / rows);
    for (int feature = 0; feature < model->encoding->features; feature++) {
        for (int group = 0; group < model->blend.groups; group++) {
            Inputs *inputs = &shuffler->inputs[group];
            inputs->at = feature ? inputs->at + inputs->count : 0;
            inputs->count = (size_t)code_width(&inputs->encoding->feature[feature].code);
        }
        Terms change = {0};
        for (int i = 0; i < shuffles; i++) TRY(shuffle_once(shuffler, i, threads, &change));
        const double before = measure_of(measure, sum / weight);
        const double after = measure_of(measure, (sum + change.measure / shuffles) / weight);
        importance[feature] =
            (mlpc_importance){feature, change.loss / shuffles / weight,
                              measure == MEASURE_ACCURACY ? before - after : after - before, rows};
    }
    qsort(importance, (size_t)model->encoding->features, sizeof *importance, by_loss);
    return STATUS_OK;
}
