#include "data/examples.h"

#include "base/grow.h"
#include "data/match.h"
#include "data/reader.h"

enum { MAX_RUN = 512, ROWS_AHEAD = 2, MAX_FEATURE_NOTES = 20 };

/* Plain numbers in neighbouring columns are encoded together, as vectors. */
typedef struct {
    int *length; /* [features]: of the run that starts at a feature; 0 if it is not plain */
    double *center, *scale;
} Runs;

struct Examples {
    const Dataset *dataset;
    const Encoding *encoding;
    Want want;
    int features, targets; /* copies, so that the encoding may be freed first */
    Lookup *feature, *target;
    Runs runs;
    int32_t count;
    int32_t *rows; /* [count], in the data set; NULL when they are all of its rows */
};

typedef struct {
    int64_t missing, unseen;
    char *example;
} Misfits;

/* What did not fit, summed over the pieces of a file. */
typedef struct {
    char *file;
    bool by_position;
    int64_t no_target, unknown_indices;
    Misfits *feature;
} Tally;

static int32_t source_row(const Examples *examples, int32_t row) {
    return examples->rows ? examples->rows[row] : row;
}

static int padded(int width) { return (width + PAD - 1) / PAD * PAD; }

static inline void encode_run(const Examples *examples, int32_t row, int feature, float *x) {
    const Runs *runs = &examples->runs;
    const Place place = examples->feature[feature].place;
    const int length = runs->length[feature];
    const double *center = runs->center + feature;
    const double *scale = runs->scale + feature;
    double cells[MAX_RUN];
    table_read(place.table, row, place.index, length, cells);
    for (int i = 0; place.table->text && i < length; i++)
        if (isnan(cells[i])) cells[i] = center[i];
#pragma omp simd
    for (int i = 0; i < length; i++) x[i] = (float)code_scaled(cells[i], center[i], scale[i]);
}

WIDE static void encode_inputs(const Examples *examples, int32_t row, float *x) {
    const Encoding *encoding = examples->encoding;
    for (int i = 0; i < encoding->features;) {
        const int run = examples->runs.length[i];
        const Code *code = &encoding->feature[i].code;
        if (run)
            encode_run(examples, row, i, x);
        else
            code_apply(x, lookup_value(&examples->feature[i], row), code);
        x += run ? run : code_width(code);
        i += run ? run : 1;
    }
    memset(x, 0, (size_t)(padded(encoding->inputs) - encoding->inputs) * sizeof *x);
}

static void encode_targets(const Examples *examples, int32_t row, float *y) {
    const Encoding *encoding = examples->encoding;
    for (int i = 0; i < encoding->targets; i++) {
        const Code *code = &encoding->target[i].code;
        const double value = lookup_value(&examples->target[i], row);
        y[i] = (float)code_scaled(value, code->center, code->scale);
    }
    for (int i = encoding->targets; i < padded(encoding->targets); i++) y[i] = 0;
}

/* Shuffled rows are each a cache miss, which the processor cannot foresee. */
static void prefetch_row(const Table *table, int32_t row) {
    enum { LINE = 64, MOST = 2048 };
    if (table->row_ends) return;
    const size_t bytes = (size_t)table->columns * cell_bytes(table->type);
    for (size_t at = 0; at < bytes && at < MOST; at += LINE)
        __builtin_prefetch((const char *)table->cells + (size_t)row * bytes + at);
}

static void fill(const void *source, const int32_t *rows, int n, float *x, void *y) {
    const Examples *examples = source;
    const Encoding *encoding = examples->encoding;
    for (int i = 0; i < n; i++) {
        if (i + ROWS_AHEAD < n)
            prefetch_row(&examples->dataset->main, source_row(examples, rows[i + ROWS_AHEAD]));
        const int32_t row = source_row(examples, rows[i]);
        encode_inputs(examples, row, x + (size_t)i * padded(encoding->inputs));
        if (!y || examples->want == WANT_INPUTS) continue;
        if (encoding->task == TASK_CLASSIFY)
            ((int32_t *)y)[i] = (int32_t)lookup_value(examples->target, row);
        else
            encode_targets(examples, row, (float *)y + (size_t)i * padded(encoding->targets));
    }
}

Rows examples_rows(const Examples *examples) { return (Rows){examples->count, examples, fill}; }

int examples_label(const Examples *examples, int32_t row) {
    return (int)lookup_value(examples->target, source_row(examples, row));
}

void examples_targets(const Examples *examples, int32_t row, double *targets) {
    for (int i = 0; i < examples->encoding->targets; i++)
        targets[i] = lookup_value(&examples->target[i], source_row(examples, row));
}

static Status find_runs(Examples *examples) {
    const Encoding *encoding = examples->encoding;
    Runs *runs = &examples->runs;
    TRY(NEW(runs->length, encoding->features));
    TRY(NEW(runs->center, encoding->features));
    TRY(NEW(runs->scale, encoding->features));
    for (int i = encoding->features - 1; i >= 0; i--) {
        const Column *column = &encoding->feature[i];
        runs->center[i] = column->code.center;
        runs->scale[i] = column->code.scale;
        if (column->type != COLUMN_NUMBER || column->code.clip || code_width(&column->code) > 1)
            continue;
        const bool joins =
            i + 1 < encoding->features && runs->length[i + 1] < MAX_RUN &&
            examples->feature[i + 1].place.index == examples->feature[i].place.index + 1;
        runs->length[i] = 1 + (joins ? runs->length[i + 1] : 0);
    }
    return STATUS_OK;
}

static Status refuse_label(const Examples *examples, int32_t row) {
    const Column *column = examples->encoding->target;
    const Place place = examples->target->place;
    Text known = {0};
    for (int i = 0; i < column->code.categories && i < 10; i++)
        text_add(&known, "%s%.40s", i ? ", " : "", column->categories[i]);
    NumberText buffer;
    error_set("%s: the label '%.60s' is not one of the model's classes: %s%s", place.table->name,
              place_text(place, row, &buffer), known.failed ? "" : known.chars,
              column->code.categories > 10 ? ", ..." : "");
    text_free(&known);
    return STATUS_DATA;
}

static Status bind_targets(Examples *examples) {
    const Encoding *encoding = examples->encoding;
    TRY(NEW(examples->target, encoding->targets));
    for (int i = 0; i < encoding->targets; i++) {
        Place place;
        TRY(match_target(&place, examples->dataset, encoding, i));
        TRY(lookup_open(&examples->target[i], examples->dataset, place, &encoding->target[i]));
    }
    TRY(NEW(examples->rows, examples->count));
    const int may_be_missing = examples->target->words ? encoding->targets : 0;
    const int32_t all = examples->count;
    examples->count = 0;
    for (int32_t row = 0; row < all; row++) {
        if (encoding->task == TASK_CLASSIFY && lookup_value(examples->target, row) == UNSEEN)
            return refuse_label(examples, row);
        bool known = true;
        for (int i = 0; i < may_be_missing; i++)
            known &= !isnan(lookup_value(&examples->target[i], row));
        if (known) examples->rows[examples->count++] = row;
    }
    return STATUS_OK;
}

static Status bind_features(Examples *examples) {
    const Encoding *encoding = examples->encoding;
    TRY(NEW(examples->feature, encoding->features));
    for (int i = 0; i < encoding->features; i++) {
        Place place;
        TRY(match_feature(&place, examples->dataset, encoding, i));
        TRY(lookup_open(&examples->feature[i], examples->dataset, place, &encoding->feature[i]));
    }
    return find_runs(examples);
}

static void count_unknown_indices(Tally *tally, const Examples *examples) {
    const Table *table = &examples->dataset->main;
    const Encoding *encoding = examples->encoding;
    const int first = examples->feature->place.index - encoding->feature->position;
    for (size_t i = 0; i < table->row_ends[table->rows - 1]; i++)
        tally->unknown_indices +=
            table->indices[i] < first || table->indices[i] >= first + encoding->file_columns;
}

static Status add_misfits(Misfits *misfits, double value, int64_t cells, const char *text) {
    if (isnan(value)) misfits->missing += cells;
    if (!text || value != UNSEEN) return STATUS_OK;
    misfits->unseen += cells;
    return misfits->example ? STATUS_OK : copy_string(&misfits->example, text);
}

static Status count_misfits(Misfits *misfits, const Lookup *lookup) {
    const Table *table = lookup->place.table;
    const ColumnText *text = table->text ? &table->text[lookup->place.index] : NULL;
    if (text) TRY(add_misfits(misfits, lookup->words[0], text->gaps, NULL));
    for (int32_t i = 0; text && i < text->words.count; i++)
        TRY(add_misfits(misfits, lookup->words[i + 1], text->words.word[i].uses,
                        lookup->numbers ? words_text(&text->words, i) : NULL));
    if (!lookup->numbers || (text && text->non_numbers == table->rows)) return STATUS_OK;
    for (int32_t row = 0; row < table->rows; row++) {
        const double cell = table_cell(table, row, lookup->place.index);
        if (!isnan(cell) && lookup_category(lookup, cell) == UNSEEN)
            TRY(add_misfits(misfits, UNSEEN, 1, misfits->example ? "" : number_text(cell).chars));
    }
    return STATUS_OK;
}

static Status tally_add(Tally *tally, const Examples *examples) {
    const Table *table = &examples->dataset->main;
    const Encoding *encoding = examples->encoding;
    if (!tally->file) TRY(copy_string(&tally->file, table->name));
    if (!tally->feature) TRY(NEW(tally->feature, encoding->features));
    tally->by_position = encoding->named && table->text && table->names.count == 0;
    tally->no_target += table->rows - examples->count;
    if (table->row_ends) count_unknown_indices(tally, examples);
    for (int i = 0; i < encoding->features; i++)
        TRY(count_misfits(&tally->feature[i], &examples->feature[i]));
    return STATUS_OK;
}

static const char *plural(int64_t count) { return count == 1 ? "" : "s"; }

static void tally_report(const Tally *tally, const Encoding *encoding, Text *notes) {
    if (tally->by_position)
        text_add(notes, "%s has no header, so its columns were matched by position\n", tally->file);
    if (tally->no_target)
        text_add(notes, "%s: left out %ld row%s with a missing target\n", tally->file,
                 (long)tally->no_target, plural(tally->no_target));
    if (tally->unknown_indices)
        text_add(notes, "%s: ignored %ld value%s at indices that the model does not have\n",
                 tally->file, (long)tally->unknown_indices, plural(tally->unknown_indices));
    int64_t missing = 0;
    for (int i = 0, lines = 0; i < encoding->features; i++) {
        const int64_t unseen = tally->feature[i].unseen;
        missing += tally->feature[i].missing;
        if (unseen && lines++ < MAX_FEATURE_NOTES)
            text_add(notes,
                     "%s: column %s has %ld cell%s of an unseen or rare category, such as "
                     "'%.60s'\n",
                     tally->file, encoding->feature[i].name, (long)unseen, plural(unseen),
                     tally->feature[i].example);
    }
    if (missing)
        text_add(notes, "%s: filled %ld missing cell%s\n", tally->file, (long)missing,
                 plural(missing));
}

static Status tally_finish(Tally *tally, const Encoding *encoding, Status status, Text *notes) {
    if (!status && tally->feature) tally_report(tally, encoding, notes);
    for (int i = 0; tally->feature && i < encoding->features; i++) free(tally->feature[i].example);
    free(tally->feature);
    free(tally->file);
    return status;
}

/* Leaves the examples to be freed in any case. They may have no rows. */
static Status make_examples(Examples **made, const Dataset *dataset, const Encoding *encoding,
                            Want want) {
    TRY(NEW(*made, 1));
    **made = (Examples){dataset,
                        encoding,
                        want,
                        encoding->features,
                        encoding->targets,
                        .count = dataset->main.rows};
    TRY(bind_features(*made));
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
    if (!status && notes) status = tally_add(&tally, *examples);
    if (status) {
        examples_free(*examples);
        *examples = NULL;
    }
    return tally_finish(&tally, encoding, status, notes);
}

void examples_keep(Examples *examples, const bool *held_out, bool wanted) {
    int32_t kept = 0;
    for (int32_t i = 0; i < examples->count; i++)
        if (held_out[examples->rows[i]] == wanted) examples->rows[kept++] = examples->rows[i];
    examples->count = kept;
}

void examples_free(Examples *examples) {
    if (!examples) return;
    for (int i = 0; examples->feature && i < examples->features; i++)
        lookup_free(&examples->feature[i]);
    for (int i = 0; examples->target && i < examples->targets; i++)
        lookup_free(&examples->target[i]);
    free(examples->feature);
    free(examples->target);
    free(examples->runs.length);
    free(examples->runs.center);
    free(examples->runs.scale);
    free(examples->rows);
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
    if (!status) status = tally_add(&stream->tally, examples);
    if (!status && examples->count > 0) {
        stream->visited = true;
        status = stream->visit(examples, stream->context);
    }
    examples_free(examples);
    return status;
}

Status examples_stream(const Source *source, Want want, ExamplesVisit visit, void *context,
                       Text *notes) {
    Streaming stream = {source->model, want, visit, .context = context};
    Status status = dataset_stream(source, visit_piece, &stream, notes);
    if (!status && !stream.visited) status = no_targets(stream.tally.file);
    return tally_finish(&stream.tally, source->model, status, notes);
}
