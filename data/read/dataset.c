#include "data/read/dataset.h"

#include "base/grow.h"
#include "data/read/foreign.h"
#include "data/read/mapping.h"
#include "data/read/reader.h"

typedef struct {
    Reader main, labels;
} Readers;

static Status reader_open(Reader *reader, const char *path) {
    Input *input = &reader->input;
    TRY(input_open(input, path));
    if (input->window.length == 0) return fail(STATUS_DATA, "%s: the file is empty", input->name);
    if (is_array_file(input)) return array_file_open(reader);
    TRY(refuse_foreign_format(input, reader->dialect.charset));
    TRY(input_start_text(input, reader->dialect.charset));
    return !reader->dialect.delimiter && is_libsvm(input) ? libsvm_open(reader)
                                                          : delimited_open(reader);
}

static void reader_close(Reader *reader) {
    if (reader->close) reader->close(reader->state);
    input_close(&reader->input);
}

static Status readers_open(Readers *readers, const Source *source, Text *notes) {
    const Reader blank = {.dialect = source->dialect,
                          .model = source->model,
                          .notes = notes,
                          .threads = source->threads};
    *readers = (Readers){blank, blank};
    if (source->labels && strcmp(source->path, "-") == 0 && strcmp(source->labels, "-") == 0)
        return fail(STATUS_USAGE, "the data and --labels cannot both be standard input");
    /* One column with no labels can only be meant for prediction, which gives every row a line. */
    readers->main.blank_rows = !source->labels || source->dialect.purpose == PURPOSE_PREDICT;
    readers->labels.blank_rows = source->dialect.purpose == PURPOSE_PREDICT;
    TRY(reader_open(&readers->main, source->path));
    if (!source->labels) return STATUS_OK;
    /* --header speaks of the labels only when the data is not a table. */
    if (readers->main.dialect.delimiter) readers->labels.dialect.header = HEADER_AUTO;
    TRY(reader_open(&readers->labels, source->labels));
    if (readers->main.has_labels || readers->labels.has_labels)
        return fail(STATUS_USAGE, "a LIBSVM file holds its own labels; leave out --labels");
    return STATUS_OK;
}

/* A file that changed meanwhile explains any other failure, so it is reported first. */
static Status read_table(Reader *reader, Table *table, Table *labels, int32_t most) {
    const Input *input = &reader->input;
    const Status status = reader->read(reader, table, labels, most);
    TRY(check_file_unchanged(input->descriptor, &input->opened, input->name));
    table->rows_before = reader->rows_read;
    reader->rows_read += table->rows;
    TRY(status);
    TRY(table_keep_dates(table, reader->threads));
    return table_fold_names(table);
}

static Status read_labels(Readers *readers, Dataset *dataset, bool last) {
    Reader *labels = &readers->labels;
    const int32_t rows = dataset->main.rows;
    TRY(read_table(labels, &dataset->labels, NULL, last && rows < MAX_ROWS ? rows + 1 : rows));
    if (dataset->labels.rows == rows) return STATUS_OK;
    const bool fewer = dataset->labels.rows < rows;
    const bool header = dataset->labels.names.count > 0;
    const char *hint = "";
    if (fewer && header) hint = " (the labels' first line was read as a header)";
    if (!fewer && !header && dataset->labels.text) hint = " (its first line was read as a label)";
    return fail(STATUS_DATA, "%s has only %ld rows, and %s has more%s",
                (fewer ? labels : &readers->main)->input.name,
                (long)(fewer ? labels : &readers->main)->rows_read,
                (fewer ? &readers->main : labels)->input.name, hint);
}

static Status read_piece(Readers *readers, Dataset **piece, int32_t most) {
    Reader *reader = &readers->main;
    TRY(NEW(*piece, 1));
    Dataset *dataset = *piece;
    const char *labels = readers->labels.read ? readers->labels.input.name : reader->input.name;
    dataset->dates = reader->dialect.dates;
    TRY(copy_string(&dataset->missing, reader->dialect.missing));
    TRY(copy_string(&dataset->main.name, reader->input.name));
    TRY(copy_string(&dataset->labels.name, labels));
    TRY(read_table(reader, &dataset->main, &dataset->labels, most));
    if (reader->rows_read == 0)
        return fail(STATUS_DATA, "%s: the file has no rows of data", reader->input.name);
    if (!readers->labels.read) return STATUS_OK;
    return read_labels(readers, dataset, dataset->main.rows < most);
}

Status dataset_load(Dataset **dataset, const Source *source, Text *notes) {
    Readers readers;
    *dataset = NULL;
    Status status = readers_open(&readers, source, notes);
    if (!status) status = read_piece(&readers, dataset, MAX_ROWS);
    reader_close(&readers.main);
    reader_close(&readers.labels);
    if (!status) return STATUS_OK;
    dataset_free(*dataset);
    *dataset = NULL;
    return status;
}

static int32_t piece_rows(const Readers *readers) {
    const Reader *main = &readers->main;
    if (main->whole || readers->labels.whole) return MAX_ROWS;
    return rows_at_once(main->columns + readers->labels.columns, main->mapped);
}

Status dataset_stream(const Source *source, Status (*visit)(const Dataset *, void *), void *context,
                      Text *notes) {
    Readers readers;
    Status status = readers_open(&readers, source, notes);
    const int32_t most = status ? 0 : piece_rows(&readers);
    ShownOrders shown = {0};
    if (!status) status = NEW(shown.column, readers.main.columns);
    for (bool more = true; more && !status;) {
        Dataset *piece = NULL;
        status = read_piece(&readers, &piece, most);
        if (!status) piece->shown = shown;
        if (!status && piece->main.rows > 0) status = visit(piece, context);
        more = !status && piece->main.rows >= most;
        dataset_free(piece);
    }
    free(shown.column);
    reader_close(&readers.main);
    reader_close(&readers.labels);
    return status;
}

void dataset_free(Dataset *dataset) {
    if (!dataset) return;
    table_free(&dataset->main);
    table_free(&dataset->labels);
    free(dataset->missing);
    free(dataset);
}

int32_t dataset_rows(const Dataset *dataset) { return dataset->main.rows; }

Status dataset_check(const Dataset *dataset, Status status) {
    TRY(mapping_check(dataset->main.mapping, dataset->main.name));
    TRY(mapping_check(dataset->labels.mapping, dataset->labels.name));
    return status;
}

/* Large arrays are summed in parts by many threads, which gives the same CRC. */
static uLong add_bytes(uLong crc, const void *bytes, size_t count) {
    enum { PART = 1 << 22, LEAST = 4 * PART };
#pragma omp parallel for ordered schedule(static, 1) num_threads(useful_threads(0, count, LEAST))
    for (size_t at = 0; at < count; at += PART) {
        const size_t length = count - at < PART ? count - at : PART;
        const uLong part = crc32_z(0, (const Bytef *)bytes + at, length);
#pragma omp ordered
        crc = crc32_combine(crc, part, (z_off_t)length);
    }
    return crc;
}

static uint64_t table_checksum(const Table *table) {
    const int32_t shape[] = {table->rows, table->columns, (int32_t)table->type};
    const size_t rows = (size_t)table->rows;
    const size_t cells =
        table->row_ends ? table_row_start(table, table->rows) : rows * table->columns;
    uLong crc = add_bytes(0, shape, sizeof shape);
    crc = add_bytes(crc, table->cells, cells * cell_bytes(table->type));
    crc = add_bytes(crc, table->names.text.chars, table->names.text.length);
    for (int i = 0; table->text && i < table->columns; i++)
        crc = add_bytes(crc, table->text[i].words.text.chars, table->text[i].words.text.length);
    if (!table->row_ends) return crc;
    crc = add_bytes(crc, table->row_ends, rows * sizeof *table->row_ends);
    return add_bytes(crc, table->indices, cells * sizeof *table->indices);
}

uint64_t dataset_fingerprint(const Dataset *dataset) {
    return table_checksum(&dataset->main) << 32 | table_checksum(&dataset->labels);
}

static uLong add_spelling(uLong crc, const Table *table) {
    if (!table->text) return crc;
    crc = add_bytes(crc, table->forms, (size_t)table->rows * table->columns);
    for (int i = 0; i < table->columns; i++)
        crc = add_bytes(crc, table->text[i].kept.chars, table->text[i].kept.length);
    return crc;
}

uint64_t dataset_spelling_checksum(const Dataset *dataset) {
    return add_spelling(add_spelling(0, &dataset->main), &dataset->labels);
}
