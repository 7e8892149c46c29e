#include "data/encode/encoding.h"

#include <string.h>

#include "base/grow.h"

enum { MAX_DESCRIBED = 40, MAX_OUTPUTS_NAMED = 10, MAX_NAME_WIDTH = 32 };

const char *const COLUMN_TYPE_NAMES[COLUMN_TYPES] = {"number", "category", "date", "time"};

static Status plain_column(Column *column, int position, const char *name) {
    *column = (Column){.position = position, .code.scale = 1};
    return copy_string(&column->name, name);
}

Status task_wanted(Task *task, const DataOptions *options) {
    *task = options->task;
    if (!options->loss && !options->quantiles.count) return STATUS_OK;
    if (options->loss && options->quantiles.count)
        return fail(STATUS_USAGE, "--quantiles has a loss of its own: drop --loss");
    if (*task != TASK_AUTO && *task != TASK_REGRESS)
        return fail(STATUS_USAGE, "--loss and --quantiles need --task regress");
    *task = TASK_REGRESS;
    return STATUS_OK;
}

void encoding_choose_loss(Encoding *encoding, const DataOptions *options) {
    encoding->quantiles = options->quantiles;
    encoding->loss = encoding->task == TASK_CLASSIFY     ? LOSS_CROSS_ENTROPY
                     : encoding->task == TASK_MULTILABEL ? LOSS_BINARY
                     : options->quantiles.count          ? LOSS_PINBALL
                     : options->loss                     ? (Loss)(options->loss - 1)
                                                         : LOSS_MSE;
}

bool same_quantiles(const Quantiles *a, const Quantiles *b) {
    bool same = a->count == b->count;
    for (int i = 0; same && i < a->count; i++) same = a->level[i] == b->level[i];
    return same;
}

Status encoding_adopt_loss(Encoding *encoding, const DataOptions *options, const char *path) {
    Task task = TASK_AUTO;
    TRY(task_wanted(&task, options));
    if (task && task != encoding->task)
        return fail(STATUS_USAGE, "%s was trained for another task: drop --%s", path,
                    options->task   ? "task"
                    : options->loss ? "loss"
                                    : "quantiles");
    if (options->quantiles.count && !same_quantiles(&options->quantiles, &encoding->quantiles))
        return fail(STATUS_USAGE, "%s does not predict these quantiles: drop --quantiles", path);
    if (!options->loss) return STATUS_OK;
    const Loss loss = (Loss)(options->loss - 1);
    if (encoding->quantiles.count || loss_link(loss) != loss_link(encoding->loss))
        return fail(STATUS_USAGE,
                    "%s was trained for %s, and its outputs do not suit %s: drop --loss", path,
                    loss_name(encoding->loss), loss_name(loss));
    encoding->loss = loss;
    return STATUS_OK;
}

Objective encoding_objective(const Encoding *encoding) {
    return without_smoothing((Objective){
        .loss = encoding->loss, .outputs = encoding->outputs, .quantiles = encoding->output_level});
}

static Status fill_identity(Encoding *encoding, int inputs, int outputs,
                            const DataOptions *options) {
    TRY(task_wanted(&encoding->task, options));
    if (encoding->task == TASK_AUTO) encoding->task = TASK_REGRESS;
    encoding_choose_loss(encoding, options);
    const int targets = encoding->task == TASK_CLASSIFY ? 1 : outputs;
    TRY(NEW(encoding->feature, inputs));
    TRY(NEW(encoding->target, targets));
    encoding->features = encoding->file_columns = inputs;
    encoding->targets = targets;
    for (int i = 0; i < inputs; i++)
        TRY(plain_column(&encoding->feature[i], i, number_text(i + 1).chars));
    for (int i = 0; i < targets; i++)
        TRY(plain_column(&encoding->target[i], inputs + i, label_name(i, targets).chars));
    if (encoding->task == TASK_CLASSIFY) TRY(column_number_classes(encoding->target, outputs));
    return encoding_count(encoding);
}

NumberText label_name(int index, int labels) {
    NumberText name = {"label"};
    if (labels > 1) (void)snprintf(name.chars, sizeof name.chars, "label%d", index + 1);
    return name;
}

Status column_number_classes(Column *column, int classes) {
    TRY(NEW(column->categories, classes));
    column->type = COLUMN_CATEGORY;
    column->code.categories = classes;
    for (int i = 0; i < classes; i++)
        TRY(copy_string(&column->categories[i], number_text(i).chars));
    return STATUS_OK;
}

static Status keep_unless_failed(Encoding **encoding, Status status) {
    if (!status) return STATUS_OK;
    encoding_free(*encoding);
    *encoding = NULL;
    return status;
}

Status encoding_identity(Encoding **encoding, int inputs, int outputs, const DataOptions *options) {
    TRY(NEW(*encoding, 1));
    (*encoding)->decimal = '.';
    return keep_unless_failed(encoding, fill_identity(*encoding, inputs, outputs, options));
}

static Status list_quantile_outputs(Encoding *encoding) {
    const Quantiles *quantiles = &encoding->quantiles;
    if (!quantiles->count) return STATUS_OK;
    TRY(NEW(encoding->output_level, round_up(encoding->outputs, PAD)));
    TRY(NEW(encoding->output_name, encoding->outputs));
    for (int i = 0; i < encoding->outputs; i++) {
        const double level = quantiles->level[i % quantiles->count];
        Text name = {0};
        text_add(&name, "%s_q%s", encoding->target[i / quantiles->count].name,
                 number_text(level).chars);
        encoding->output_level[i] = (float)level;
        encoding->output_name[i] = name.chars;
        if (name.failed) return fail(STATUS_MEMORY, "out of memory for the outputs' names");
    }
    return STATUS_OK;
}

Status encoding_count(Encoding *encoding) {
    int64_t inputs = 0;
    for (int i = 0; i < encoding->features; i++) inputs += code_width(&encoding->feature[i].code);
    if (inputs > MAX_COLUMNS)
        return fail(STATUS_DATA, "the columns encode to %ld inputs, and the limit is %d",
                    (long)inputs, MAX_COLUMNS);
    encoding->inputs = (int)inputs;
    encoding->outputs = encoding->task == TASK_CLASSIFY
                            ? encoding->target->code.categories
                            : encoding->targets * outputs_per_target(encoding);
    if (encoding->outputs <= MAX_WIDTH) return list_quantile_outputs(encoding);
    return fail(STATUS_DATA, "the quantiles make %d outputs, and the limit is %d",
                encoding->outputs, MAX_WIDTH);
}

Status code_set_edges(Code *code, const double *edges, int bins) {
    double *table = NULL;
    TRY(NEW(table, 2 * bins + 1));
    memcpy(table, edges, (size_t)(bins + 1) * sizeof *table);
    for (int i = 0; i < bins; i++) table[bins + 1 + i] = 1 / (edges[i + 1] - edges[i]);
    code->edges = table;
    code->bins = bins;
    return STATUS_OK;
}

/* `copy` never points into `column`, so it is safe to free after a failure. */
static Status copy_column(Column *copy, const Column *column) {
    const Code *code = &column->code;
    *copy = *column;
    copy->categories = NULL;
    copy->code.categories = 0;
    copy->code.edges = copy->code.turns = NULL;
    TRY(copy_string(&copy->name, column->name));
    if (code->bins) TRY(code_set_edges(&copy->code, code->edges, code->bins));
    if (code->waves) {
        double *turns = NULL;
        TRY(NEW(turns, code->waves));
        copy->code.turns = memcpy(turns, code->turns, (size_t)code->waves * sizeof *turns);
    }
    if (code->categories) TRY(NEW(copy->categories, code->categories));
    copy->code.categories = code->categories;
    for (int i = 0; i < code->categories; i++)
        TRY(copy_string(&copy->categories[i], column->categories[i]));
    return STATUS_OK;
}

bool same_categories(const Column *a, const Column *b) {
    bool same = a->code.categories == b->code.categories;
    for (int i = 0; same && i < a->code.categories; i++)
        same = !strcmp(a->categories[i], b->categories[i]);
    return same;
}

static bool same_code(const Code *a, const Code *b) {
    bool same = a->bins == b->bins && a->waves == b->waves && a->clip == b->clip &&
                a->flag == b->flag && a->center == b->center && a->scale == b->scale;
    for (int i = 0; same && a->bins && i <= a->bins; i++) same = a->edges[i] == b->edges[i];
    for (int i = 0; same && i < a->waves; i++) same = a->turns[i] == b->turns[i];
    return same;
}

static bool same_column(const Column *a, const Column *b) {
    return !strcmp(a->name, b->name) && a->position == b->position && a->type == b->type &&
           a->match == b->match && a->dates.order == b->dates.order &&
           a->dates.dotted == b->dates.dotted && a->dates.first_year == b->dates.first_year &&
           same_code(&a->code, &b->code) && same_categories(a, b);
}

bool encoding_same_inputs(const Encoding *a, const Encoding *b) {
    bool same = a->features == b->features;
    for (int i = 0; same && a->feature != b->feature && i < a->features; i++)
        same = same_column(&a->feature[i], &b->feature[i]);
    return same;
}

static Status fill_copy(Encoding *copy, const Encoding *encoding, const Encoding *lender) {
    *copy = *encoding;
    copy->feature = copy->target = copy->weight = NULL;
    copy->output_level = NULL;
    copy->output_name = NULL;
    copy->features = copy->targets = 0;
    TRY(copy_string(&copy->missing, encoding->missing));
    copy->borrows = lender != NULL;
    if (lender) {
        copy->feature = lender->feature;
        copy->features = lender->features;
    } else {
        TRY(NEW(copy->feature, encoding->features));
    }
    TRY(NEW(copy->target, encoding->targets));
    for (int i = copy->features; i < encoding->features; i++)
        TRY(copy_column(&copy->feature[copy->features++], &encoding->feature[i]));
    for (int i = 0; i < encoding->targets; i++)
        TRY(copy_column(&copy->target[copy->targets++], &encoding->target[i]));
    if (encoding->weight) {
        TRY(NEW(copy->weight, 1));
        TRY(copy_column(copy->weight, encoding->weight));
    }
    return list_quantile_outputs(copy);
}

Status encoding_copy_borrowing(Encoding **copy, const Encoding *encoding, const Encoding *lender) {
    TRY(NEW(*copy, 1));
    return keep_unless_failed(copy, fill_copy(*copy, encoding, lender));
}

Status encoding_copy(Encoding **copy, const Encoding *encoding) {
    return encoding_copy_borrowing(copy, encoding, NULL);
}

static void free_columns(Column *columns, int count) {
    for (int i = 0; i < count; i++) {
        Column *column = &columns[i];
        for (int k = 0; k < column->code.categories; k++) free(column->categories[k]);
        free((void *)column->categories);
        free((void *)column->code.edges);
        free((void *)column->code.turns);
        free(column->name);
    }
    free(columns);
}

void encoding_free(Encoding *encoding) {
    if (!encoding) return;
    if (!encoding->borrows) free_columns(encoding->feature, encoding->features);
    free_columns(encoding->target, encoding->targets);
    free_columns(encoding->weight, encoding->weight != NULL);
    for (int i = 0; encoding->output_name && i < encoding->outputs; i++)
        free(encoding->output_name[i]);
    free((void *)encoding->output_name);
    free(encoding->output_level);
    free(encoding->missing);
    free(encoding);
}

int encoding_decode(const Encoding *encoding, double *decoded, const float *outputs) {
    const int count = encoding->outputs, each = encoding->quantiles.count;
    for (int i = 0; i < count; i++) decoded[i] = outputs[i];
    const int best = link_invert(loss_link(encoding->loss), decoded, count);
    if (encoding->task != TASK_REGRESS) return best;
    for (int i = 0; !each && i < count; i++)
        code_unscale(decoded + i, 1, &encoding->target[i].code);
    for (int i = 0; each && i < encoding->targets; i++, decoded += each)
        code_unscale(decoded, each, &encoding->target[i].code);
    return best;
}

void encoding_outputs_for(const Encoding *encoding, float *outputs, const double *decoded) {
    for (int i = 0; i < encoding->outputs; i++) {
        double prediction = decoded[i];
        if (encoding->task == TASK_REGRESS) {
            const Code *code = &encoding->target[i / outputs_per_target(encoding)].code;
            prediction = code_scaled(prediction, code->center, code->scale);
        }
        outputs[i] = (float)link_apply(loss_link(encoding->loss), prediction);
    }
}

const char *encoding_output_name(const Encoding *encoding, int output) {
    if (encoding->output_name) return encoding->output_name[output];
    return encoding->task == TASK_CLASSIFY ? encoding->target->categories[output]
                                           : encoding->target[output].name;
}

const char *encoding_label_name(const Encoding *encoding, int target, bool present) {
    char *const *names = encoding->target[target].categories;
    return names ? names[present] : present ? "1" : "0";
}

static void describe_outputs(Text *text, const Encoding *encoding, int most) {
    for (int i = 0; i < encoding->outputs && i < most; i++) {
        text_add(text, "%s%s", i ? ", " : "", encoding_output_name(encoding, i));
        if (encoding->task == TASK_MULTILABEL && encoding->target[i].categories)
            text_add(text, " = %s", encoding_label_name(encoding, i, true));
    }
    text_add(text, "%s\n", encoding->outputs > most ? ", ..." : "");
}

static void describe_feature(Text *text, const Column *column, int width) {
    const Code *code = &column->code;
    text_add(text, "  %-*s  %-8s  ", width, column->name, COLUMN_TYPE_NAMES[column->type]);
    if (code->categories)
        text_add(text, "one-hot of %d", code->categories);
    else if (code->scale == 0)
        text_add(text, "constant, no effect");
    else
        text_add(text, "%s",
                 code->center == 0 && code->scale == 1 && !code->clip ? "as it is" : "scaled");
    if (code->bins) text_add(text, ", %d bins", code->bins);
    if (code->waves) text_add(text, ", %d waves", code->waves);
    if (code->flag) text_add(text, ", missing flag");
    text_add(text, "\n");
}

void encoding_describe(const Encoding *encoding, bool in_full, Text *text) {
    int width = 0;
    int types[COLUMN_TYPES] = {0};
    for (int i = 0; i < encoding->features; i++) {
        const int length = (int)strnlen(encoding->feature[i].name, MAX_NAME_WIDTH);
        if (length > width) width = length;
        types[encoding->feature[i].type]++;
    }
    text_add(text, "%d column%s, %d input%s\n", encoding->features,
             encoding->features == 1 ? "" : "s", encoding->inputs,
             encoding->inputs == 1 ? "" : "s");
    /* In brief, a wide table lists only the columns that are not numbers, and an array none. */
    const bool all = in_full || (encoding->features <= MAX_DESCRIBED &&
                                 (encoding->named || encoding->inputs > encoding->features));
    int shown = 0;
    for (int i = 0; i < encoding->features && (in_full || shown < MAX_DESCRIBED); i++) {
        if (!all && encoding->feature[i].type == COLUMN_NUMBER) continue;
        describe_feature(text, &encoding->feature[i], width);
        shown++;
    }
    if (shown > 0 && shown < encoding->features)
        text_add(text, "  and %d more, of which %d are numbers\n", encoding->features - shown,
                 types[COLUMN_NUMBER]);
    if (encoding->task == TASK_CLASSIFY)
        text_add(text, "target %s, %d classes: ", encoding->target->name, encoding->outputs);
    else
        text_add(text, "%s%s ", encoding->task == TASK_MULTILABEL ? "label" : "target",
                 encoding->outputs == 1 ? "" : "s");
    describe_outputs(text, encoding, in_full ? encoding->outputs : MAX_OUTPUTS_NAMED);
    if (in_full) text_add(text, "loss %s\n", loss_name(encoding->loss));
    if (encoding->weight) text_add(text, "rows are weighted by %s\n", encoding->weight->name);
}
