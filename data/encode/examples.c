#include "data/encode/examples.h"

#include "base/grow.h"
#include "base/integers.h"
#include "data/encode/match.h"
#include "data/encode/measure.h"
#include "data/encode/scaling.h"
#include "data/encode/sparse.h"
#include "data/encode/typing.h"

enum { ROWS_AHEAD = 8, BYTES_AHEAD = 8192 };

/* The inputs or the targets. */
typedef struct {
    int count; /* a copy, so that the encoding may be freed first */
    const Column *column;
    Lookup *lookup;
    Scaling scaling;
} Side;

struct Examples {
    const Dataset *dataset;
    const Encoding *encoding;
    Side inputs, targets; /* no targets under WANT_INPUTS */
    SparseEncoder sparse; /* for the inputs, if the table is sparse */
    int32_t count;
    int32_t *rows;        /* [count], in the data set; NULL when they are all of its rows */
    Lookup weights;       /* has no table if rows count alike */
    double mean_weight;   /* 0 if target records have no weight */
    float *class_weights; /* or NULL */
    bool borrows;         /* all but its rows and class weights */
};

static int32_t source_row(const Examples *examples, int32_t row) {
    return examples->rows ? examples->rows[row] : row;
}

/* Each shuffled row is a cache miss that the processor cannot foresee. This prefetches the rows
 * from `fetched` to a little past `at` into L2, and returns how many have been fetched in all. GCC
 * drops a call that only prefetches, so this must be inlined first. */
FORMULA int prefetch_rows(const Examples *examples, const Table *table, const int32_t *rows, int n,
                          int at, int fetched) {
    enum { LINE = 64, SECOND_LEVEL = 2 };
    const size_t bytes = (size_t)table->columns * cell_bytes(table->type);
    if (bytes > BYTES_AHEAD) return n;
    for (; fetched < n && fetched - at <= ROWS_AHEAD && (fetched - at) * bytes <= BYTES_AHEAD;
         fetched++) {
        const char *first =
            (const char *)table->cells + source_row(examples, rows[fetched]) * bytes;
        for (size_t i = 0; i < bytes; i += LINE) __builtin_prefetch(first + i, 0, SECOND_LEVEL);
        __builtin_prefetch(first + bytes - 1, 0, SECOND_LEVEL);
    }
    return fetched;
}

FORMULA void encode_run(const Side *side, int first, int32_t row, float *x) {
    const Place place = side->lookup[first].place;
    const Table *table = place.table;
    const size_t at = (size_t)row * table->columns + place.index;
    const bool clip = side->column[first].code.clip;
    if (table->type == CELL_F32) {
        SCALE_RUN(x, (const float *)table->cells + at, &side->scaling, first, clip);
        return;
    }
    double widened[MAX_RUN];
    const bool in_place = table->type == CELL_F64 && !table->row_ends;
    if (!in_place) table_read(table, row, place.index, side->scaling.run[first], widened);
    const double *cells = in_place ? (const double *)table->cells + at : widened;
    SCALE_RUN(x, cells, &side->scaling, first, clip);
}

WIDE static void encode_side(const Examples *examples, const Side *side, const int32_t *rows, int n,
                             float *x, int stride) {
    const bool targets = side == &examples->targets;
    const bool apart = targets && examples->dataset->labels.columns > 0;
    const Table *table = apart ? &examples->dataset->labels : &examples->dataset->main;
    const bool in_order =
        n > 1 && source_row(examples, rows[n - 1]) - source_row(examples, rows[0]) == n - 1;
    for (int at = 0, fetched = 0; at < n; at++) {
        if (!in_order) fetched = prefetch_rows(examples, table, rows, n, at, fetched);
        const int32_t row = source_row(examples, rows[at]);
        const float *end = x + stride;
        for (int i = 0; i < side->count;) {
            const int run = side->scaling.run[i];
            const Code *code = &side->column[i].code;
            if (run)
                encode_run(side, i, row, x);
            else if (targets)
                *x = (float)lookup_value(&side->lookup[i], row);
            else
                code_apply(x, lookup_value(&side->lookup[i], row), code);
            x += run ? run : targets ? 1 : code_width(code);
            i += run ? run : 1;
        }
        while (x < end) *x++ = 0;
    }
}

/* Limits a record's scaled targets, and repeats each for its quantiles. */
static void spread_targets(const Encoding *encoding, float *record) {
    const int each = outputs_per_target(encoding);
    for (int t = encoding->targets - 1; t >= 0; t--) {
        const float limit = (float)target_limit(encoding->loss, &encoding->target[t].code);
        const float target = record[t] < -limit ? -limit : record[t] > limit ? limit : record[t];
        for (int i = 0; i < each; i++) record[t * each + i] = target;
    }
}

static void fill_labels(const Examples *examples, const int32_t *rows, int n, float *records,
                        int stride) {
    for (int i = 0; i < n; i++, records += stride) {
        const int32_t label = examples_label(examples, rows[i]);
        memcpy(records, &label, sizeof label);
    }
}

static void fill_targets(const Examples *examples, const int32_t *rows, int n, float *records) {
    if (!records || examples->targets.count == 0) return;
    const Encoding *encoding = examples->encoding;
    const Objective objective = examples_objective(examples);
    const int stride = target_stride(&objective);
    const bool spread = encoding->quantiles.count || loss_scaling(objective.loss) == SCALING_ROBUST;
    if (target_is_label(&objective))
        fill_labels(examples, rows, n, records, stride);
    else
        encode_side(examples, &examples->targets, rows, n, records, stride);
    for (size_t i = 0; spread && i < (size_t)n; i++) spread_targets(encoding, records + i * stride);
    for (size_t i = 0; objective.weighted && i < (size_t)n; i++) {
        double weight = examples_weight(examples, rows[i]) / examples->mean_weight;
        if (examples->class_weights)
            weight *= examples->class_weights[examples_label(examples, rows[i])];
        records[i * stride + target_weight_at(&objective)] = (float)weight;
    }
}

Status examples_weigh(Examples *examples, float *class_weights) {
    free(examples->class_weights);
    examples->class_weights = class_weights;
    double total = 0;
    for (int32_t row = 0; row < examples->count; row++) total += examples_weight(examples, row);
    examples->mean_weight = total / examples->count;
    if (examples->mean_weight > 0) return STATUS_OK;
    return fail(STATUS_DATA,
                "%s: the weight %s is 0 in every training row, or in every validation row",
                examples->weights.place.table->name, examples->encoding->weight->name);
}

Objective examples_objective(const Examples *examples) {
    Objective objective = encoding_objective(examples->encoding);
    objective.weighted = examples->mean_weight > 0;
    return objective;
}

/* Looking a row up in `examples->rows` misses the cache too, and must precede its prefetch. */
FORMULA void prefetch_places(const Examples *examples, const int32_t *rows, int n) {
    for (int i = 0; examples->rows && i < n; i++) __builtin_prefetch(&examples->rows[rows[i]]);
}

static void fill(const void *source, const int32_t *rows, int n, float *x, void *y) {
    const Examples *examples = source;
    prefetch_places(examples, rows, n);
    const int in_pad = round_up(examples->encoding->inputs, PAD);
    if (x && examples->dataset->main.row_ends)
        for (int i = 0; i < n; i++, x += in_pad)
            sparse_encode(&examples->sparse, source_row(examples, rows[i]), x);
    else if (x)
        encode_side(examples, &examples->inputs, rows, n, x, in_pad);
    fill_targets(examples, rows, n, y);
}

static void fill_bytes(const void *source, const int32_t *rows, int n, uint8_t *x, void *y) {
    const Examples *examples = source;
    const Table *table = &examples->dataset->main;
    const size_t width = (size_t)table->columns;
    prefetch_places(examples, rows, n);
    for (int at = 0, fetched = 0; x && at < n; at++) {
        fetched = prefetch_rows(examples, table, rows, n, at, fetched);
        memcpy(x + at * width, (const char *)table->cells + source_row(examples, rows[at]) * width,
               width);
    }
    fill_targets(examples, rows, n, y);
}

static void describe_bytes(const void *source, int32_t *columns, float *levels) {
    const Examples *examples = source;
    const Side *side = &examples->inputs;
    const bool is_signed = examples->dataset->main.type == CELL_I8;
    const size_t width = (size_t)round_up(examples->encoding->inputs, PAD);
    for (int i = 0; i < side->count; i++) {
        const Lookup *lookup = &side->lookup[i];
        const Code *code = &side->column[i].code;
        for (int byte = 0; byte < BYTE_LEVELS; byte++) {
            const double cell = is_signed ? (int8_t)byte : byte;
            code_apply(levels + byte * width, lookup_number(lookup, cell), code);
        }
        for (int k = 0; k < code_width(code); k++, levels++) *columns++ = lookup->place.index;
    }
}

Rows examples_rows(const Examples *examples) {
    const Table *table = &examples->dataset->main;
    const int width = cell_bytes(table->type) == 1 ? table->columns : 0;
    return (Rows){examples->count, examples, fill, {width, describe_bytes, fill_bytes}};
}

int examples_label(const Examples *examples, int32_t row) {
    const double label = lookup_value(examples->targets.lookup, source_row(examples, row));
    /* Only a rewritten file has no class here. Kernels index by the label, so it must be in range
     * until examples_check reports the change. */
    return label >= 0 ? (int)label : 0;
}

Status examples_check(const Examples *examples, Status status) {
    return examples ? dataset_check(examples->dataset, status) : status;
}

double examples_target(const Examples *examples, int32_t row, int target) {
    if (examples->encoding->task == TASK_CLASSIFY) return examples_label(examples, row);
    return lookup_value(&examples->targets.lookup[target], source_row(examples, row));
}

void examples_targets(const Examples *examples, int32_t row, double *targets) {
    for (int i = 0; i < examples->encoding->targets; i++)
        targets[i] = examples_target(examples, row, i);
}

double examples_weight(const Examples *examples, int32_t row) {
    return examples->weights.place.table
               ? lookup_value(&examples->weights, source_row(examples, row))
               : 1;
}

double examples_class_weight(const Examples *examples, int label) {
    return examples->class_weights ? examples->class_weights[label] : 1;
}

static Status bind_side(Side *side, const Examples *examples, const Column *columns, int count,
                        Status (*match)(Place **, const Dataset *, const Encoding *)) {
    TRY(NEW(side->lookup, count));
    side->column = columns;
    side->count = count;
    Place *places = NULL;
    Status status = match(&places, examples->dataset, examples->encoding);
    for (int i = 0; i < count && !status; i++)
        status = lookup_open(&side->lookup[i], examples->dataset, places[i], &columns[i]);
    free(places);
    TRY(status);
    return scaling_gather(&side->scaling, columns, count, side->lookup);
}

static void side_free(Side *side) {
    for (int i = 0; i < side->count; i++) lookup_free(&side->lookup[i]);
    free(side->lookup);
    scaling_free(&side->scaling);
}

static Status refuse_label(const Column *column, Place place, int32_t row) {
    Text known = {0};
    for (int i = 0; i < column->code.categories && i < 10; i++)
        text_add(&known, "%s%.40s", i ? ", " : "", column->categories[i]);
    NumberText buffer;
    error_set("the label '%.60s' is not one of the model's classes: %s%s",
              place_text(place, row, &buffer), known.failed ? "" : known.chars,
              column->code.categories > 10 ? ", ..." : "");
    text_free(&known);
    return STATUS_DATA;
}

/* Clears `known` if the target is missing. A failure's message does not say where the row is. */
static Status check_target(const Examples *examples, int32_t row, int target, bool *known) {
    const Loss loss = examples->encoding->loss;
    const Column *column = &examples->encoding->target[target];
    const Lookup *lookup = &examples->targets.lookup[target];
    const double value = lookup_value(lookup, row);
    *known &= !isnan(value);
    if (column->categories)
        return value == UNSEEN ? refuse_label(column, lookup->place, row) : STATUS_OK;
    if (!loss_refuses(loss, value)) return STATUS_OK;
    return fail(STATUS_DATA, "the target %s is %s, and the %s loss takes none so %s", column->name,
                number_text(value).chars, loss_name(loss), value < 0 ? "low" : "high");
}

static Status check_weight(const Examples *examples, int32_t row) {
    const Table *table = examples->weights.place.table;
    if (!table) return STATUS_OK;
    const double weight = lookup_value(&examples->weights, row);
    if (weight >= 0 && weight <= 1e30) return STATUS_OK;
    return fail(STATUS_DATA, "%s%s: the weight %s is %s; it must be a number from 0 to 1e30",
                table->name, table_where(table, row).chars, examples->encoding->weight->name,
                isnan(weight) ? "missing" : number_text(weight).chars);
}

static Status bind_targets(Examples *examples) {
    const Encoding *encoding = examples->encoding;
    const Dataset *dataset = examples->dataset;
    const Table *table = dataset->labels.columns ? &dataset->labels : &dataset->main;
    TRY(refuse_totals(&dataset->main));
    TRY(bind_side(&examples->targets, examples, encoding->target, encoding->targets,
                  match_targets));
    const Place weights = match_weight(dataset, encoding);
    if (weights.table) TRY(lookup_open(&examples->weights, dataset, weights, encoding->weight));
    TRY(NEW(examples->rows, examples->count));
    /* An array's numbers are all there, and an identity link takes any. */
    const bool in_doubt = table->text || loss_link(encoding->loss) != LINK_IDENTITY;
    const int32_t all = examples->count;
    examples->count = 0;
    for (int32_t row = 0; row < all; row++) {
        bool known = true;
        for (int i = 0; in_doubt && i < encoding->targets; i++)
            if (check_target(examples, row, i, &known))
                return fail(STATUS_DATA, "%s%s: %s", table->name, table_where(table, row).chars,
                            error_message());
        if (!known) continue;
        TRY(check_weight(examples, row));
        examples->rows[examples->count++] = row;
    }
    return STATUS_OK;
}

Status examples_tally(Tally *tally, const Examples *examples) {
    const Table *table = &examples->dataset->main;
    tally->no_weights =
        examples->encoding->weight && examples->targets.count && !examples->weights.place.table;
    tally->no_target += table->rows - examples->count;
    if (table->row_ends) tally->unknown_indices += sparse_count_unread(&examples->sparse);
    return tally_inputs(tally, examples->encoding, table, examples->inputs.lookup);
}

/* The caller frees the examples, also after a failure. They may have no rows. */
static Status make_examples(Examples **made, const Dataset *dataset, const Encoding *encoding,
                            Want want) {
    TRY(NEW(*made, 1));
    **made = (Examples){dataset, encoding, .count = dataset->main.rows};
    TRY(bind_side(&(*made)->inputs, *made, encoding->feature, encoding->features, match_features));
    if (dataset->main.row_ends)
        TRY(sparse_open(&(*made)->sparse, encoding, (*made)->inputs.lookup));
    return want == WANT_TARGETS ? bind_targets(*made) : STATUS_OK;
}

static Status no_targets(const char *file) {
    return fail(STATUS_DATA, "%s: every row's target is missing", file);
}

Status examples_bind(Examples **examples, const Dataset *dataset, const Encoding *encoding,
                     Want want, Text *notes) {
    Tally tally = {0};
    Status status = make_examples(examples, dataset, encoding, want);
    if (!status && (*examples)->count == 0) status = no_targets(dataset->main.name);
    if (!status && notes) status = examples_tally(&tally, *examples);
    status = dataset_check(dataset, status);
    if (status) {
        examples_free(*examples);
        *examples = NULL;
    }
    return tally_finish(&tally, encoding, status, notes);
}

Status examples_recode(Examples **recoded, const Examples *examples, const Encoding *encoding) {
    *recoded = NULL;
    if (encoding_same_inputs(examples->encoding, encoding)) return STATUS_OK;
    Status status = make_examples(recoded, examples->dataset, encoding, WANT_INPUTS);
    if (!status && examples->rows) status = NEW((*recoded)->rows, examples->count);
    if (status) {
        examples_free(*recoded);
        *recoded = NULL;
        return status;
    }
    (*recoded)->count = examples->count;
    if (examples->rows)
        memcpy((*recoded)->rows, examples->rows, (size_t)examples->count * sizeof *examples->rows);
    return STATUS_OK;
}

Status examples_select(Examples *examples, const int32_t *rows, int32_t count) {
    free(examples->rows);
    TRY(NEW(examples->rows, count));
    memcpy(examples->rows, rows, (size_t)count * sizeof *rows);
    examples->count = count;
    return STATUS_OK;
}

Status examples_view(Examples **view, const Examples *examples, const int32_t *rows,
                     int32_t count) {
    TRY(NEW(*view, 1));
    **view = *examples;
    (*view)->borrows = true;
    (*view)->rows = NULL;
    return examples_select(*view, rows, count);
}

int32_t examples_source_row(const Examples *examples, int32_t row) {
    return source_row(examples, row);
}

const Dataset *examples_dataset(const Examples *examples) { return examples->dataset; }

void examples_free(Examples *examples) {
    if (!examples) return;
    if (!examples->borrows) {
        side_free(&examples->inputs);
        side_free(&examples->targets);
        sparse_free(&examples->sparse);
        lookup_free(&examples->weights);
    }
    free(examples->rows);
    free(examples->class_weights);
    free(examples);
}

typedef struct {
    const Encoding *encoding;
    Want want;
    ExamplesVisit visit;
    void *context;
    Tally tally;
    bool visited;
} Streaming;

static Status visit_piece(const Dataset *piece, void *context) {
    Streaming *stream = context;
    Examples *examples = NULL;
    Status status = make_examples(&examples, piece, stream->encoding, stream->want);
    if (!status) status = examples_tally(&stream->tally, examples);
    if (!status && examples->count > 0) {
        stream->visited = true;
        status = stream->visit(examples, stream->context);
    }
    examples_free(examples);
    return dataset_check(piece, status);
}

Status examples_stream(const Source *source, const Encoding *encoding, Want want,
                       ExamplesVisit visit, void *context, Text *notes) {
    Streaming stream = {encoding, want, visit, .context = context};
    Source streamed = *source;
    streamed.dialect.purpose = want == WANT_INPUTS ? PURPOSE_PREDICT : PURPOSE_SCORE;
    Status status = dataset_stream_for(&streamed, encoding, visit_piece, &stream, notes);
    if (!status && !stream.visited) status = no_targets(stream.tally.file);
    return tally_finish(&stream.tally, encoding, status, notes);
}
