#include "data/read/skim.h"

enum { MIN_PARALLEL_CELLS = 1 << 15, TASK_CELLS = 1 << 12 };

static bool ends_line(char c) { return c == '\n' || c == '\r' || c == 0; }

const char *skim_cell_end(const char *cell, char delimiter) {
    const bool quoted = *cell == '"';
    const char *at = cell + quoted;
    while (*at != '"' && !ends_line(*at) && (quoted || *at != delimiter)) at++;
    if (quoted != (*at == '"')) return NULL;
    return at + quoted;
}

static Skimmed skim_line(const Line *line, double *cells, CellForm *forms, int columns,
                         char delimiter, char decimal) {
    Skimmed skimmed = SKIM_DONE;
    const char *at = line->text;
    const char *limit = at + line->length;
    for (int column = 0; column < columns; column++) {
        if (column > 0 && *at++ != delimiter) return SKIM_FAILED;
        while (*at == ' ') at++;
        const char *end = scan_number_form(at, limit, decimal, &cells[column], &forms[column]);
        if (!end || (*end != delimiter && !ends_line(*end)) || forms[column] == FORM_KEPT) {
            end = skim_cell_end(at, delimiter);
            /* The splitter has to tell an empty cell from a blank line or a run of spaces. */
            if (!end || columns == 1 || delimiter == ' ') return SKIM_FAILED;
            cells[column] = cell_of_word((int32_t)(at - line->text));
            forms[column] = FORM_NONE;
            skimmed = SKIM_PARTLY;
        }
        at = end;
    }
    at += *at == '\r';
    at += *at == '\n';
    return at == limit ? skimmed : SKIM_FAILED;
}

void skim_lines(Line *lines, int count, double *cells, CellForm *forms, int columns,
                const Dialect *dialect, int threads) {
#pragma omp parallel for schedule(dynamic, TASK_CELLS / columns + 1)                               \
    num_threads(useful_threads(threads, (size_t)count *columns, MIN_PARALLEL_CELLS))
    for (int i = 0; i < count; i++)
        lines[i].skimmed =
            skim_line(&lines[i], cells + (size_t)i * columns, forms + (size_t)i * columns, columns,
                      dialect->delimiter, dialect->decimal);
}
