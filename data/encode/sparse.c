#include "data/encode/sparse.h"

#include "base/grow.h"
#include "base/integers.h"
#include "kernels/backend.h"

enum {
    FEW_GAPS = 1000,
    /* rcv1 has 47,236 indices and news20 has 62,061. E2006 has 150,360, and fills 1 cell in 120. */
    INPUTS_AT_ANY_DENSITY = 1 << 16,
    MOST_CELLS_PER_VALUE = 500,
};

Status sparse_choose_inputs(bool **skipped, const Table *table, Text *notes) {
    const int positions = table->columns - table->first_column;
    const size_t values = table_row_start(table, table->rows);
    TRY(NEW(*skipped, positions));
    for (int i = 0; i < positions; i++) (*skipped)[i] = true;
    for (size_t i = 0; i < values; i++) (*skipped)[table->indices[i] - table->first_column] = false;
    int used = 0;
    for (int i = 0; i < positions; i++) used += !(*skipped)[i];
    const double per_row = (double)values / table->rows;
    if (used > INPUTS_AT_ANY_DENSITY && used > MOST_CELLS_PER_VALUE * per_row)
        return fail(STATUS_DATA,
                    "%s is too sparse for a dense net: it uses %d indices, and an average row has "
                    "%.1f. Past %d indices, the limit is 1 value in %d cells; drop the rare "
                    "features, or hash them into fewer",
                    table->name, used, per_row, INPUTS_AT_ANY_DENSITY, MOST_CELLS_PER_VALUE);
    /* A few gaps cost little, and keeping them lets a program pass a row's values by index. */
    const int gaps = positions - used;
    if (gaps <= FEW_GAPS || gaps <= used)
        memset(*skipped, 0, (size_t)positions * sizeof **skipped);
    else
        text_add(notes, "left out %d indices that occur in no row\n", gaps);
    return STATUS_OK;
}

static void encode_cell(const SparseEncoder *encoder, int feature, double cell, float *x) {
    code_apply(x + encoder->first_input[feature], lookup_number(&encoder->lookup[feature], cell),
               &encoder->encoding->feature[feature].code);
}

Status sparse_open(SparseEncoder *encoder, const Encoding *encoding, const Lookup *lookup) {
    const int columns = lookup->place.table->columns;
    *encoder = (SparseEncoder){encoding, .lookup = lookup};
    TRY(NEW(encoder->zeros, round_up(encoding->inputs, PAD)));
    TRY(NEW(encoder->feature_at, columns));
    TRY(NEW(encoder->first_input, encoding->features));
    for (int i = 0, input = 0; i < encoding->features; i++) {
        if (lookup[i].place.index < columns) encoder->feature_at[lookup[i].place.index] = i + 1;
        encoder->first_input[i] = input;
        input += code_width(&encoding->feature[i].code);
        encode_cell(encoder, i, 0, encoder->zeros);
    }
    return STATUS_OK;
}

void sparse_free(SparseEncoder *encoder) {
    free(encoder->zeros);
    free(encoder->feature_at);
    free(encoder->first_input);
}

void sparse_encode(const SparseEncoder *encoder, int32_t row, float *x) {
    const Table *table = encoder->lookup->place.table;
    memcpy(x, encoder->zeros, (size_t)round_up(encoder->encoding->inputs, PAD) * sizeof *x);
    for (size_t at = table_row_start(table, row); at < table->row_ends[row]; at++) {
        const int feature = encoder->feature_at[table->indices[at]] - 1;
        if (feature >= 0) encode_cell(encoder, feature, ((const double *)table->cells)[at], x);
    }
}

int64_t sparse_count_unread(const SparseEncoder *encoder) {
    const Table *table = encoder->lookup->place.table;
    int64_t count = 0;
    for (size_t at = 0; at < table_row_start(table, table->rows); at++)
        count += !encoder->feature_at[table->indices[at]];
    return count;
}
