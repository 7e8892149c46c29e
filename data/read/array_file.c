/* IDX:  0 0 type rank | rank big-endian u32 sizes | big-endian values, last axis fastest
 * NPY:  \x93NUMPY major minor | u16 length (u32 from version 2) | a Python dict | values */
#include "base/grow.h"
#include "data/read/mapping.h"
#include "data/read/reader.h"

enum { MAX_RANK = 32, FIRST_READ = 1 << 20, LEAST_MAPPED = 1 << 24 };
static const char NPY_MAGIC[] = "\x93NUMPY";
static const bool HOST_IS_BIG = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;

typedef struct {
    CellType type;
    bool big_endian, fortran;
    int rank;
    uint64_t sizes[MAX_RANK];
    size_t header_bytes;
} Layout;

static bool is_npy(const Input *input) { return strncmp(input->window.chars, NPY_MAGIC, 6) == 0; }

bool is_array_file(const Input *input) {
    const unsigned char *bytes = (const unsigned char *)input->window.chars;
    return is_npy(input) || (input->window.length >= 3 && bytes[0] == 0 && bytes[1] == 0 &&
                             bytes[2] >= 0x08 && bytes[2] <= 0x0e && bytes[2] != 0x0a);
}

static Status cut_header(const Input *input) {
    return fail(STATUS_DATA, "%s: the header is truncated, or longer than 64 KiB", input->name);
}

static Status parse_idx(Layout *layout, const Input *input) {
    static const CellType TYPES[] = {[0x08] = CELL_U8,  [0x09] = CELL_I8,  [0x0b] = CELL_I16,
                                     [0x0c] = CELL_I32, [0x0d] = CELL_F32, [0x0e] = CELL_F64};
    const unsigned char *bytes = (const unsigned char *)input->window.chars;
    *layout = (Layout){.type = TYPES[bytes[2]], .big_endian = true, .rank = bytes[3]};
    layout->header_bytes = 4 + 4 * (size_t)layout->rank;
    if (layout->rank > MAX_RANK)
        return fail(STATUS_DATA, "%s: the header claims %d axes, and the limit is %d", input->name,
                    layout->rank, MAX_RANK);
    if (input->window.length < layout->header_bytes) return cut_header(input);
    for (int i = 0; i < 4 * layout->rank; i++)
        layout->sizes[i / 4] = layout->sizes[i / 4] << 8 | bytes[4 + i];
    return STATUS_OK;
}

/* Where the value of a key starts in the dict, or "". */
static const char *npy_value(const char *dict, const char *key) {
    const char *at = strstr(dict, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), "'\": ") : "";
}

static Status parse_npy_type(Layout *layout, const char *descr, const char *name) {
    static const struct {
        char code[3];
        CellType type;
    } TYPES[] = {{"b1", CELL_U8},  {"u1", CELL_U8},  {"i1", CELL_I8},  {"u2", CELL_U16},
                 {"i2", CELL_I16}, {"u4", CELL_U32}, {"i4", CELL_I32}, {"u8", CELL_U64},
                 {"i8", CELL_I64}, {"f2", CELL_F16}, {"f4", CELL_F32}, {"f8", CELL_F64}};
    const size_t length = strcspn(descr, "'\"");
    layout->big_endian = descr[0] == '=' ? HOST_IS_BIG : descr[0] == '>';
    for (size_t i = 0; length == 3 && i < sizeof TYPES / sizeof *TYPES; i++) {
        layout->type = TYPES[i].type;
        if (strchr("<>|=", descr[0]) && strncmp(descr + 1, TYPES[i].code, 2) == 0) return STATUS_OK;
    }
    return fail(STATUS_DATA,
                "%s: the dtype '%.*s' is not bool, an integer or a float of up to 64 bits; "
                "convert the array with astype",
                name, length < 20 ? (int)length : 20, descr);
}

static bool parse_npy_shape(Layout *layout, const char *at) {
    if (*at++ != '(') return false;
    for (at += strspn(at, " "); *at != ')'; at += strspn(at, "L, ")) {
        if (*at < '0' || *at > '9' || layout->rank == MAX_RANK) return false;
        char *end = NULL;
        layout->sizes[layout->rank++] = strtoull(at, &end, 10);
        at = end;
    }
    return true;
}

static Status parse_npy(Layout *layout, Input *input) {
    unsigned char *bytes = (unsigned char *)input->window.chars;
    if (input->window.length < 12) return cut_header(input);
    if (bytes[6] < 1 || bytes[6] > 3)
        return fail(STATUS_DATA, "%s: NPY version %d is not 1, 2 or 3", input->name, bytes[6]);
    const size_t start = bytes[6] == 1 ? 10 : 12;
    size_t length = 0;
    for (size_t i = start; i-- > 8;) length = length << 8 | bytes[i];
    layout->header_bytes = start + length;
    if (length == 0 || input->window.length < layout->header_bytes) return cut_header(input);
    bytes[layout->header_bytes - 1] = 0; /* the dict's closing newline */
    const char *dict = input->window.chars + start;
    const char *order = npy_value(dict, "fortran_order");
    layout->fortran = strncmp(order, "True", 4) == 0;
    TRY(parse_npy_type(layout, npy_value(dict, "descr"), input->name));
    if (!parse_npy_shape(layout, npy_value(dict, "shape")) ||
        (!layout->fortran && strncmp(order, "False", 5) != 0))
        return fail(STATUS_DATA, "%s: the NPY header has no valid shape and order", input->name);
    return STATUS_OK;
}

static Status wrong_size(const Reader *reader, bool longer) {
    const Layout *layout = reader->state;
    return fail(STATUS_DATA, "%s: the header claims %lu rows of %d values, but the file %s",
                reader->input.name, (unsigned long)layout->sizes[0], reader->columns,
                longer ? "holds more" : "is truncated");
}

static size_t row_bytes(const Reader *reader) {
    return (size_t)reader->columns * cell_bytes(((const Layout *)reader->state)->type);
}

/* A plain file's size is checked at once. A large one is mapped if its cells are aligned, and a
 * small one is copied, which leaves it free to change during the run. */
static Status plan_mapping(Reader *reader, const Layout *layout) {
    const Input *input = &reader->input;
    if (input->piped || input->gzipped || !S_ISREG(input->opened.st_mode)) return STATUS_OK;
    const size_t size = (size_t)input->opened.st_size;
    const size_t claimed = layout->header_bytes + layout->sizes[0] * row_bytes(reader);
    if (size != claimed) return wrong_size(reader, size > claimed);
    reader->mapped =
        claimed >= LEAST_MAPPED && layout->header_bytes % cell_bytes(layout->type) == 0;
    return STATUS_OK;
}

static Status map_cells(Reader *reader, Table *table, size_t bytes) {
    const Layout *layout = reader->state;
    const size_t first = layout->header_bytes + (size_t)reader->rows_read * row_bytes(reader);
    return mapping_open(&table->mapping, &table->cells, &reader->input, first, bytes);
}

/* Memory grows with the bytes that arrive, never with what the header claims. */
static Status copy_cells(Reader *reader, Table *table, size_t bytes, bool last) {
    size_t got = 0;
    for (size_t held = 0; held < bytes; held += got) {
        const size_t step = held + FIRST_READ;
        const size_t wanted = bytes - held < step ? bytes - held : step;
        char *cells = realloc(table->owned, held + wanted);
        if (!cells) return out_of_memory(held + wanted, 1);
        table->cells = table->owned = cells;
        TRY(input_bytes(&reader->input, cells + held, wanted, &got));
        if (got < wanted) return wrong_size(reader, false);
    }
    if (!last) return STATUS_OK;
    char extra = 0;
    TRY(input_bytes(&reader->input, &extra, 1, &got)); /* which also checks gzip's CRC */
    return got ? wrong_size(reader, true) : STATUS_OK;
}

/* How many cells lie between a row's first and its `column`, in Fortran order. */
static size_t fortran_offset(const Layout *layout, size_t column) {
    size_t offset = 0;
    for (int axis = layout->rank - 1; axis > 0; axis--) {
        offset = offset * layout->sizes[axis] + column % layout->sizes[axis];
        column /= layout->sizes[axis];
    }
    return offset * layout->sizes[0];
}

/* Replaces the cells with a copy in the host's byte order, row after row. */
static Status rearrange(Table *table, const Layout *layout, bool swap) {
    enum { TILE = 64 };
    const size_t size = cell_bytes(table->type);
    const size_t rows = (size_t)table->rows;
    const size_t columns = (size_t)table->columns;
    const size_t row_step = layout->fortran ? 1 : columns;
    const size_t flip = swap ? size - 1 : 0;
    char *cells = NULL;
    TRY(NEW(cells, rows * columns * size));
    for (size_t first = 0; first < rows; first += TILE) {
        for (size_t column = 0; column < columns; column++) {
            const size_t offset = layout->fortran ? fortran_offset(layout, column) : column;
            for (size_t row = first; row < first + TILE && row < rows; row++) {
                const char *from = (const char *)table->cells + (row * row_step + offset) * size;
                char *to = cells + (row * columns + column) * size;
                for (size_t i = 0; i < size; i++) to[i] = from[i ^ flip];
            }
        }
    }
    const Status status = mapping_check(table->mapping, table->name);
    table_take_cells(table, cells);
    return status;
}

static Status read_rows(Reader *reader, Table *table, Table *labels, int32_t most) {
    (void)labels;
    const Layout *layout = reader->state;
    const int64_t left = (int64_t)layout->sizes[0] - reader->rows_read;
    table->rows = left < most ? (int32_t)left : most;
    table->columns = reader->columns;
    table->type = layout->type;
    table->images = layout->rank > 2;
    if (table->rows == 0) return STATUS_OK;
    const size_t bytes = (size_t)table->rows * row_bytes(reader);
    TRY(reader->mapped ? map_cells(reader, table, bytes)
                       : copy_cells(reader, table, bytes, table->rows == left));
    const bool swap = cell_bytes(layout->type) > 1 && layout->big_endian != HOST_IS_BIG;
    if (swap || layout->fortran) TRY(rearrange(table, layout, swap));
    return table_check_finite(table, reader->rows_read, reader->threads);
}

Status array_file_open(Reader *reader) {
    Input *input = &reader->input;
    Layout *layout = NULL;
    TRY(NEW(layout, 1));
    reader->state = layout;
    reader->close = free;
    reader->read = read_rows;
    TRY(is_npy(input) ? parse_npy(layout, input) : parse_idx(layout, input));
    double columns = 1;
    for (int axis = 1; axis < layout->rank; axis++) columns *= (double)layout->sizes[axis];
    if (layout->sizes[0] == 0 || !(columns >= 1))
        return fail(STATUS_DATA, "%s: the array has no rows of values", input->name);
    if (layout->sizes[0] > MAX_ROWS || columns > MAX_COLUMNS)
        return fail(STATUS_DATA,
                    "%s: the header claims %lu rows of %.0f values; the limits are %d rows of %d",
                    input->name, (unsigned long)layout->sizes[0], columns, MAX_ROWS, MAX_COLUMNS);
    reader->columns = (int)columns;
    reader->whole = layout->fortran = layout->fortran && columns > 1;
    input->used = layout->header_bytes;
    return plan_mapping(reader, layout);
}
