/* Each line is a label, an optional qid:N, rising index:value pairs and an optional # comment. */
#include "base/grow.h"
#include "data/read/reader.h"
#include "data/read/spelling.h"

static const char SPACES[] = " \t";

typedef struct {
    double *labels, *values;
    size_t entries;
    size_t label_room, end_room, value_room, index_room;
} Growing;

static bool ends_line(char c) { return c == '\n' || c == '\r' || c == '#' || c == 0; }

static bool ends_token(const char *at) { return at && (ends_line(*at) || strchr(SPACES, *at)); }

/* The first line with more than a label decides. A table's time of day has no label before it. */
bool is_libsvm(const Input *input) {
    for (const char *at = input->window.chars + input->used; *at; at += strcspn(at, "\r\n")) {
        at += strspn(at, " \t\r\n");
        if (*at == '#') continue;
        double number = 0;
        at = scan_number(at, '.', &number);
        if (!ends_token(at)) return false;
        at += strspn(at, SPACES);
        if (ends_line(*at)) continue;
        if (strncmp(at, "qid:", 4) == 0) return true;
        const size_t digits = strspn(at, "0123456789");
        if (digits == 0 || at[digits] != ':') return false;
        for (; !ends_line(*at); at += strspn(at, SPACES)) {
            const size_t length = strcspn(at, " \t\r\n#");
            if (!memchr(at, ':', length) || memchr(at, ',', length)) return false;
            at += length;
        }
        return true;
    }
    return false;
}

static Status bad_token(const Input *input, const char *token, const char *wanted) {
    const size_t length = strcspn(token, " \t\r\n");
    return fail(STATUS_DATA, "%s:%ld: '%.*s' is not %s", input->name, (long)input->line,
                length < 40 ? (int)length : 40, token, wanted);
}

static Status read_pairs(const Input *input, const char *at, Table *table, Growing *growing) {
    long previous = -1;
    for (at += strspn(at, SPACES); !ends_line(*at); at += strspn(at, SPACES)) {
        if (strncmp(at, "qid:", 4) == 0) {
            at += strcspn(at, " \t\r\n");
            continue;
        }
        char *colon = NULL;
        const long index = *at >= '0' && *at <= '9' ? strtol(at, &colon, 10) : -1;
        double value = 0;
        const char *end = colon && *colon == ':' ? scan_number(colon + 1, '.', &value) : NULL;
        if (!ends_token(end)) return bad_token(input, at, "an index:value pair of finite numbers");
        if (index <= previous) return bad_token(input, at, "in rising order of index");
        if (index >= MAX_COLUMNS) return bad_token(input, at, "below the limit of 2^20 indices");
        TRY(GROW(table->indices, growing->index_room, growing->entries + 1));
        TRY(GROW(growing->values, growing->value_room, growing->entries + 1));
        table->indices[growing->entries] = (int32_t)index;
        growing->values[growing->entries++] = value;
        if (index >= table->columns) table->columns = (int)index + 1;
        if (index == 0) table->first_column = 0;
        previous = index;
        at = end;
    }
    return STATUS_OK;
}

static Status read_lines(Input *input, Table *table, Table *labels, Growing *growing,
                         int32_t most) {
    while (table->rows < most) {
        const char *line = NULL;
        size_t length = 0;
        TRY(input_line(input, &line, &length));
        if (length == 0) break;
        const size_t text = strcspn(line, "\r\n");
        if (text + strspn(line + text, "\r\n") < length)
            return fail(STATUS_DATA, "%s:%ld: the line holds a NUL or another kind of line end",
                        input->name, (long)input->line);
        line += strspn(line, SPACES);
        if (ends_line(*line)) continue;
        TRY(GROW(growing->labels, growing->label_room, (size_t)table->rows + 1));
        TRY(GROW(table->row_ends, growing->end_room, (size_t)table->rows + 1));
        const char *end = scan_number(line, '.', &growing->labels[table->rows]);
        if (!ends_token(end)) return bad_token(input, line, "a number, as a LIBSVM label must be");
        TRY(read_pairs(input, end, table, growing));
        table->row_ends[table->rows] = growing->entries;
        TRY(table_count_row(table, input->line));
        TRY(table_count_row(labels, input->line));
    }
    return STATUS_OK;
}

static Status read_rows(Reader *reader, Table *table, Table *labels, int32_t most) {
    Growing growing = {0};
    table->type = labels->type = CELL_F64;
    table->columns = table->first_column = labels->columns = 1;
    const Status status = read_lines(&reader->input, table, labels, &growing, most);
    table_take_cells(table, growing.values);
    table_take_cells(labels, growing.labels);
    return status;
}

Status libsvm_open(Reader *reader) {
    reader->read = read_rows;
    reader->has_labels = true;
    reader->columns = 256;
    return STATUS_OK;
}
