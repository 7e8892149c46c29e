/* docs/export.md describes this form. Keys that hold their default are left out. */
#include <string.h>

#include "base/grow.h"
#include "data/encode/encoding.h"
#include "data/read/calendar.h"
#include "data/read/spelling.h"

static const char *const TASK_NAMES[] = {"", "classify", "regress", "multilabel"};
static const char *const LOSS_NAMES[] = {EACH_LOSS(LIST_NAME)};
static const char *const ORDER_NAMES[] = {"", "dmy", "mdy"};
static const char *const MATCH_NAMES[] = {"", "text", "quoted"};

enum { VERSION = 2 };

/* Jansson's setters fail when given NULL, so checking them checks the allocations too. */
static json_t *unless_failed(json_t *json, int failed) {
    if (failed) json_decref(json);
    return failed ? NULL : json;
}

static json_t *reals_to_json(const double *values, int count) {
    json_t *array = json_array();
    int failed = 0;
    for (int i = 0; i < count; i++) failed |= json_array_append_new(array, json_real(values[i]));
    return unless_failed(array, failed);
}

static json_t *categories_to_json(const Column *column) {
    json_t *array = json_array();
    int failed = 0;
    for (int i = 0; i < column->code.categories; i++)
        failed |= json_array_append_new(array, json_string(column->categories[i]));
    return unless_failed(array, failed);
}

/* The first name of each list is the default, which is left out. */
static int set_choice(json_t *json, const char *key, const char *const *names, int choice) {
    return choice ? json_object_set_new(json, key, json_string(names[choice])) : 0;
}

static json_t *column_to_json(const Column *column) {
    const Code *code = &column->code;
    json_t *json = json_pack("{ss si ss}", "name", column->name, "position", column->position,
                             "type", COLUMN_TYPE_NAMES[column->type]);
    int failed = set_choice(json, "match", MATCH_NAMES, (int)column->match);
    if (code->categories) {
        failed |= json_object_set_new(json, "categories", categories_to_json(column));
        return unless_failed(json, failed);
    }
    failed |= json_object_set_new(json, "center", json_real(code->center));
    failed |= json_object_set_new(json, "scale", json_real(code->scale));
    if (code->clip) failed |= json_object_set_new(json, "clip", json_true());
    if (code->flag) failed |= json_object_set_new(json, "flag", json_true());
    if (code->nonnegative) failed |= json_object_set_new(json, "nonnegative", json_true());
    if (column->extent.known) {
        failed |= json_object_set_new(json, "low", json_real(column->extent.low));
        failed |= json_object_set_new(json, "high", json_real(column->extent.high));
    }
    if (code->bins)
        failed |= json_object_set_new(json, "edges", reals_to_json(code->edges, code->bins + 1));
    if (code->waves)
        failed |= json_object_set_new(json, "turns", reals_to_json(code->turns, code->waves));
    failed |= set_choice(json, "order", ORDER_NAMES, (int)column->dates.order);
    failed |= set_choice(json, "dotted", ORDER_NAMES, (int)column->dates.dotted);
    if (column->dates.first_year)
        failed |= json_object_set_new(json, "first_year", json_integer(column->dates.first_year));
    return unless_failed(json, failed);
}

static json_t *columns_to_json(const Column *columns, int count) {
    json_t *array = json_array();
    int failed = 0;
    for (int i = 0; i < count; i++)
        failed |= json_array_append_new(array, column_to_json(&columns[i]));
    return unless_failed(array, failed);
}

/* Takes `features`. */
static json_t *to_json(const Encoding *encoding, json_t *features) {
    const Quantiles *quantiles = &encoding->quantiles;
    json_t *json =
        json_pack("{si ss ss si sb ss# ss* so so}", "version", encoding->version_1 ? 1 : VERSION,
                  "task", TASK_NAMES[encoding->task], "loss", loss_name(encoding->loss), "columns",
                  encoding->file_columns, "header", encoding->named, "decimal", &encoding->decimal,
                  1, "missing", encoding->missing, "features", features, "targets",
                  columns_to_json(encoding->target, encoding->targets));
    int failed = 0;
    if (quantiles->count)
        failed |= json_object_set_new(json, "quantiles",
                                      reals_to_json(quantiles->level, quantiles->count));
    if (encoding->weight)
        failed |= json_object_set_new(json, "weight", column_to_json(encoding->weight));
    return unless_failed(json, failed);
}

json_t *encoding_to_json(const Encoding *encoding) {
    return to_json(encoding, columns_to_json(encoding->feature, encoding->features));
}

json_t *encoding_to_json_borrowing(const Encoding *encoding, int number) {
    return to_json(encoding, json_integer(number));
}

#define invalid(what) fail(STATUS_DATA, "the model's encoding is not valid: %s", what)

#define INDEX_OF(name, names) index_of(name, names, sizeof(names) / sizeof *(names))

static int index_of(const char *name, const char *const *names, int count) {
    for (int i = 0; i < count; i++)
        if (strcmp(name, names[i]) == 0) return i;
    return -1;
}

static Status reals_from_json(double *values, int *count, const json_t *array, int most) {
    if (!json_is_array(array) || json_array_size(array) > (size_t)most)
        return invalid("edges, turns or quantiles are not a short array");
    *count = (int)json_array_size(array);
    for (int i = 0; i < *count; i++) {
        const json_t *number = json_array_get(array, (size_t)i);
        values[i] = json_number_value(number);
        if (!json_is_number(number) || fabs(values[i]) > MAX_MAGNITUDE)
            return invalid("an edge, a turn or a quantile is not a number in range");
    }
    return STATUS_OK;
}

static Status edges_from_json(Code *code, const json_t *array) {
    double edges[MAX_BINS + 1];
    int count = 0;
    TRY(reals_from_json(edges, &count, array, MAX_BINS + 1));
    if (count < 2) return invalid("bins need two edges");
    for (int i = 1; i < count; i++)
        if (!(edges[i] - edges[i - 1] >= 1 / MAX_MAGNITUDE)) return invalid("edges do not rise");
    return code_set_edges(code, edges, count - 1);
}

static Status turns_from_json(Code *code, const json_t *array) {
    double *turns = NULL;
    TRY(NEW(turns, MAX_FOURIER));
    code->turns = turns;
    return reals_from_json(turns, &code->waves, array, MAX_FOURIER);
}

static Status categories_from_json(Column *column, const json_t *array) {
    const size_t count = json_array_size(array);
    if (count < 1 || count > MAX_CLASSES) return invalid("a column has no categories, or too many");
    TRY(NEW(column->categories, count));
    column->code.categories = (int)count;
    for (size_t i = 0; i < count; i++) {
        const char *name = json_string_value(json_array_get(array, i));
        if (!name) return invalid("a category is not a string");
        TRY(copy_string(&column->categories[i], name));
    }
    column->code.flag = !*column->categories[0];
    return STATUS_OK;
}

static Status column_from_json(Column *column, json_t *json, int positions) {
    Code *code = &column->code;
    const char *name = NULL;
    const char *type = NULL;
    const char *order = "";
    const char *dotted = "";
    const char *match = "";
    json_int_t first_year = 0;
    json_int_t position = 0;
    json_t *categories = NULL;
    json_t *edges = NULL;
    json_t *turns = NULL;
    json_error_t error;
    if (json_unpack_ex(json, &error, JSON_STRICT,
                       "{ss sI ss s?o s?F s?F s?b s?b s?o s?o s?s s?s s?I s?s s?b s?F s?F}", "name",
                       &name, "position", &position, "type", &type, "categories", &categories,
                       "center", &code->center, "scale", &code->scale, "clip", &code->clip, "flag",
                       &code->flag, "edges", &edges, "turns", &turns, "order", &order, "dotted",
                       &dotted, "first_year", &first_year, "match", &match, "nonnegative",
                       &code->nonnegative, "low", &column->extent.low, "high",
                       &column->extent.high) != 0)
        return invalid(error.text);
    column->extent.known = json_object_get(json, "low") && json_object_get(json, "high");
    if (position < 0 || position >= positions) return invalid("a position is out of range");
    if (INDEX_OF(type, COLUMN_TYPE_NAMES) < 0 || INDEX_OF(match, MATCH_NAMES) < 0)
        return invalid("a column's type or way of matching is unknown");
    if (INDEX_OF(order, ORDER_NAMES) < 0 || INDEX_OF(dotted, ORDER_NAMES) < 0 ||
        first_year < CENTURY_UNCLEAR || first_year > LAST_YEAR)
        return invalid("a date order or a first year is out of range");
    column->position = (int)position;
    column->type = (ColumnType)INDEX_OF(type, COLUMN_TYPE_NAMES);
    column->match = (CategoryMatch)INDEX_OF(match, MATCH_NAMES);
    column->dates = (DateStyle){(DateOrder)INDEX_OF(order, ORDER_NAMES),
                                (DateOrder)INDEX_OF(dotted, ORDER_NAMES), (int)first_year};
    TRY(copy_string(&column->name, name));
    if (column->type == COLUMN_CATEGORY) return categories_from_json(column, categories);
    if (!json_object_get(json, "scale")) return invalid("a number has no scale");
    if (edges) TRY(edges_from_json(code, edges));
    return turns ? turns_from_json(code, turns) : STATUS_OK;
}

static Status columns_from_json(Column **columns, int *count, json_t *array, int positions) {
    const size_t size = json_array_size(array);
    if (size < 1 || size > MAX_COLUMNS) return invalid("it has no columns, or too many");
    TRY(NEW(*columns, size));
    *count = (int)size;
    for (size_t i = 0; i < size; i++)
        TRY(column_from_json(&(*columns)[i], json_array_get(array, i), positions));
    return STATUS_OK;
}

static bool is_plain_number(const Column *column) {
    return column->type == COLUMN_NUMBER && code_width(&column->code) == 1;
}

static bool suits_task(const Encoding *encoding, const Column *target) {
    if (encoding->task == TASK_CLASSIFY)
        return target->type == COLUMN_CATEGORY && encoding->targets == 1;
    if (encoding->task == TASK_REGRESS) return is_plain_number(target) && target->code.scale >= 0;
    return target->code.categories == 2 ||
           (is_plain_number(target) && target->code.center == 0 && target->code.scale == 1);
}

/* Matching columns by position relies on each having its own. */
static Status check_columns(const Encoding *encoding) {
    for (int i = 0; i < encoding->targets; i++)
        if (!suits_task(encoding, &encoding->target[i]))
            return invalid("the targets do not suit the task");
    bool *taken = NULL;
    TRY(NEW(taken, encoding->file_columns));
    bool shared = false;
    for (int i = -encoding->targets; i < encoding->features; i++) {
        const int position = (i < 0 ? encoding->target[-1 - i] : encoding->feature[i]).position;
        if (position >= encoding->file_columns) continue;
        shared |= taken[position];
        taken[position] = true;
    }
    free(taken);
    return shared ? invalid("two columns share a position") : STATUS_OK;
}

/* Version 1 names no loss, since each task had one. */
static Status loss_from_json(Encoding *encoding, const char *name, const json_t *levels) {
    DataOptions options = {0};
    Quantiles *quantiles = &options.quantiles;
    if (levels) TRY(reals_from_json(quantiles->level, &quantiles->count, levels, MAX_QUANTILES));
    for (int i = 0; i < quantiles->count; i++)
        if (quantiles->level[i] <= (i ? quantiles->level[i - 1] : 0) || quantiles->level[i] >= 1)
            return invalid("the quantiles do not rise between 0 and 1");
    const int loss = name ? INDEX_OF(name, LOSS_NAMES) : -1;
    if (name && loss < 0) return invalid("its loss is unknown");
    if (loss < EACH_REGRESSION_LOSS(LIST_COUNT) 0) options.loss = 1 + loss;
    encoding_choose_loss(encoding, &options);
    if ((name && (int)encoding->loss != loss) || (levels && encoding->loss != LOSS_PINBALL))
        return invalid("its loss does not suit its task and quantiles");
    return STATUS_OK;
}

static Status weight_from_json(Encoding *encoding, json_t *json) {
    TRY(NEW(encoding->weight, 1));
    TRY(column_from_json(encoding->weight, json, 2 * MAX_COLUMNS));
    return is_plain_number(encoding->weight) ? STATUS_OK : invalid("its weights are not numbers");
}

static Status fill_from_json(Encoding *encoding, json_t *json) {
    const char *task = NULL;
    const char *loss = NULL;
    const char *decimal = NULL;
    const char *missing = NULL;
    json_int_t version = 1;
    json_int_t columns = 0;
    int named = 0;
    json_t *features = NULL;
    json_t *targets = NULL;
    json_t *quantiles = NULL;
    json_t *weight = NULL;
    json_error_t error;
    if (json_unpack_ex(json, &error, JSON_STRICT, "{s?I ss sI sb ss s?s so so s?s s?o s?o}",
                       "version", &version, "task", &task, "columns", &columns, "header", &named,
                       "decimal", &decimal, "missing", &missing, "features", &features, "targets",
                       &targets, "loss", &loss, "quantiles", &quantiles, "weight", &weight) != 0)
        return invalid(error.text);
    if (version < 1 || version > VERSION) return invalid("its version is unknown");
    if (INDEX_OF(task, TASK_NAMES) < 1) return invalid("the task is unknown");
    if (columns < 1 || columns > MAX_COLUMNS)
        return invalid("the count of columns is out of range");
    if (strcmp(decimal, ".") != 0 && strcmp(decimal, ",") != 0)
        return invalid("the decimal mark is unknown");
    encoding->task = (Task)INDEX_OF(task, TASK_NAMES);
    encoding->file_columns = (int)columns;
    encoding->named = named;
    encoding->version_1 = version == 1;
    encoding->decimal = *decimal;
    TRY(copy_string(&encoding->missing, missing));
    if (!encoding->borrows)
        TRY(columns_from_json(&encoding->feature, &encoding->features, features, (int)columns));
    TRY(columns_from_json(&encoding->target, &encoding->targets, targets, 2 * MAX_COLUMNS));
    TRY(loss_from_json(encoding, loss, quantiles));
    if (weight) TRY(weight_from_json(encoding, weight));
    TRY(check_columns(encoding));
    return encoding_count(encoding);
}

Status encoding_from_json(Encoding **encoding, const json_t *json) {
    return encoding_from_json_borrowing(encoding, json, NULL);
}

Status encoding_from_json_borrowing(Encoding **encoding, const json_t *json,
                                    const Encoding *lender) {
    TRY(NEW(*encoding, 1));
    if (lender)
        **encoding =
            (Encoding){.features = lender->features, .feature = lender->feature, .borrows = true};
    const Status status = fill_from_json(*encoding, (json_t *)json);
    if (!status) return STATUS_OK;
    encoding_free(*encoding);
    *encoding = NULL;
    return status;
}
