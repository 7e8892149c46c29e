#include "predict/copies.h"

#include <inttypes.h>

#include "base/grow.h"
#include "base/integers.h"
#include "data/encode/lookup.h"
#include "data/read/spelled.h"

enum { BATCH_CELLS = 1 << 16 };

struct Copier {
    Words wanted;
    int outputs;
    mlpc_copying_sink sink;
    void *context;
    size_t batch_rows;
    const char **cells;  /* [batch_rows, wanted] */
    NumberText *numbers; /* the text of those cells that are an array's */

    /* Of the piece in hand. */
    int32_t row;
    const char **names; /* [wanted] */
    Place *places;
    Table *spelled;
};

Status copier_open(Copier **copier, const char *columns, int outputs, mlpc_copying_sink sink,
                   void *context) {
    TRY(NEW(*copier, 1));
    Copier *made = *copier;
    *made = (Copier){.outputs = outputs, .sink = sink, .context = context};
    TRY(words_add_list(&made->wanted, columns));
    const size_t count = (size_t)made->wanted.count;
    if (columns && !count) return fail(STATUS_USAGE, "--with names no column");
    made->batch_rows = count ? BATCH_CELLS / count + 1 : SIZE_MAX;
    TRY(NEW(made->cells, made->batch_rows * count));
    TRY(NEW(made->numbers, made->batch_rows * count));
    TRY(NEW(made->names, count));
    TRY(NEW(made->places, count));
    return NEW(made->spelled, count);
}

void copier_free(Copier *copier) {
    if (!copier) return;
    for (int i = 0; copier->spelled && i < copier->wanted.count; i++)
        table_free(&copier->spelled[i]);
    words_free(&copier->wanted);
    free((void *)copier->cells);
    free(copier->numbers);
    free((void *)copier->names);
    free(copier->places);
    free(copier->spelled);
    free(copier);
}

static Status start_piece(const Examples *piece, void *context) {
    Copier *copier = context;
    const Table *table = &examples_dataset(piece)->main;
    copier->row = 0;
    for (int i = 0; i < copier->wanted.count; i++) {
        const char *text = words_text(&copier->wanted, i);
        const int index = table_find_given(table, text, true);
        if (index < 0) return table_refuse_column(table, "--with", text);
        copier->names[i] = index < table->names.count ? words_text(&table->names, index) : text;
        copier->places[i] = (Place){table, index};
        if (!needs_spelling(table, index)) continue;
        table_free(&copier->spelled[i]);
        TRY(spell_column(&copier->spelled[i], table, index, MARKERS_ALL));
        copier->places[i] = (Place){&copier->spelled[i], 0};
    }
    return STATUS_OK;
}

/* An ID of 64 bits would lose digits as a double. */
static const char *cell_text(Place place, int32_t row, NumberText *buffer) {
    const Table *table = place.table;
    if (table->type != CELL_I64 && table->type != CELL_U64) return place_text(place, row, buffer);
    uint64_t bits = 0;
    const size_t at = (size_t)row * table->columns + place.index;
    memcpy(&bits, (const char *)table->cells + at * sizeof bits, sizeof bits);
    const bool negative = table->type == CELL_I64 && (int64_t)bits < 0;
    snprintf(buffer->chars, sizeof buffer->chars, "%s%" PRIu64, negative ? "-" : "",
             negative ? -bits : bits);
    return buffer->chars;
}

static mlpc_status pass_on(const mlpc_predictions *batch, void *context) {
    Copier *copier = context;
    const mlpc_copies copies = {copier->wanted.count, copier->names, copier->cells};
    mlpc_status status = MLPC_OK;
    for (size_t first = 0; first < batch->rows && !status;) {
        const mlpc_predictions some = {.rows = min_size(batch->rows - first, copier->batch_rows),
                                       .outputs = batch->outputs + first * copier->outputs,
                                       .classes = batch->classes + first};
        for (size_t r = 0, at = 0; r < some.rows; r++, copier->row++)
            for (int i = 0; i < copies.columns; i++, at++)
                copier->cells[at] = cell_text(copier->places[i], copier->row, &copier->numbers[at]);
        status = copier->sink(&some, &copies, copier->context);
        first += some.rows;
    }
    return status;
}

Receiver copier_receiver(Copier *copier) { return (Receiver){start_piece, pass_on, copier}; }
