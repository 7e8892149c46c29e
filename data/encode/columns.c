/* Which columns are inputs and which are targets, and what the task is. */
#include "base/grow.h"
#include "data/encode/date_style.h"
#include "data/encode/match.h"
#include "data/encode/sparse.h"
#include "data/encode/typing.h"
#include "data/read/spelled.h"
#include "data/read/spelling.h"

enum { MAX_NOTES = 20 };

/* What the user asked of a column. A smaller value is the ColumnType that they gave it. */
typedef enum { ROLE_GUESS = COLUMN_TYPES, ROLE_IGNORED, ROLE_WEIGHT, ROLE_TARGET } Role;

typedef struct {
    Encoding *encoding;
    const Dataset *dataset;
    const DataOptions *options;
    Text *notes;
    int positions, notes_left;
    int *roles;   /* [positions] */
    int *targets; /* positions, in the user's order */
    int target_count;
    Profile *profiles[2]; /* of the main table and the labels, where they are text */
} Chooser;

static const char *name_at(const Chooser *chooser, int position, NumberText *buffer) {
    const Place place = dataset_place(chooser->dataset, position);
    const Table *table = place.table;
    if (table->names.count) return words_text(&table->names, place.index);
    *buffer = table == &chooser->dataset->labels ? label_name(place.index, table->columns)
                                                 : number_text(place.index + !table->row_ends);
    return buffer->chars;
}

static Status judge(const Chooser *chooser, int position, ColumnGuess *guess) {
    const Place place = dataset_place(chooser->dataset, position);
    *guess = (ColumnGuess){COLUMN_NUMBER, .odd_word = -1};
    if (!place.table->text) return STATUS_OK;
    const Profile *profiles = chooser->profiles[place.table == &chooser->dataset->labels];
    NumberText buffer;
    return judge_column(guess, place, name_at(chooser, position, &buffer), &profiles[place.index]);
}

static Status assign_one(Chooser *chooser, const Table *table, const char *flag, const char *text,
                         int role) {
    const bool labels = table == &chooser->dataset->labels;
    /* Labels without a header go by label_name, which ends in their number if they are several. */
    const bool by_label = labels && !table->names.count && strncmp(text, "label", 5) == 0;
    const int index = table_find_given(table, !by_label ? text : text[5] ? text + 5 : "1", false);
    if (index < 0) return table_refuse_column(table, flag, text);
    const int position = index + (labels ? chooser->encoding->file_columns : -table->first_column);
    if (chooser->roles[position] != ROLE_GUESS)
        return fail(STATUS_USAGE, "%s: column '%s' is listed twice, or by another flag too%s", flag,
                    text, chooser->roles[position] == ROLE_TARGET ? "; --task types a target" : "");
    chooser->roles[position] = role;
    if (role == ROLE_TARGET) chooser->targets[chooser->target_count++] = position;
    return STATUS_OK;
}

static Status assign(Chooser *chooser, const Table *table, const char *flag, const char *list,
                     int role) {
    if (!list) return STATUS_OK;
    if (words_find(&table->names, list) >= 0) return assign_one(chooser, table, flag, list, role);
    Words items = {0};
    Status status = words_add_list(&items, list);
    for (int32_t i = 0; i < items.count && !status; i++)
        status = assign_one(chooser, table, flag, words_text(&items, i), role);
    words_free(&items);
    return status;
}

/* A labels file's columns but its IDs, or else the last column that holds anything. */
static Status default_targets(Chooser *chooser) {
    const int in_file = chooser->encoding->file_columns;
    const Table *main = &chooser->dataset->main;
    ColumnGuess guess;
    for (int position = in_file; position < chooser->positions; position++) {
        if (chooser->roles[position] > ROLE_GUESS) continue;
        TRY(judge(chooser, position, &guess));
        if (!guess.unusable || chooser->dataset->labels.columns == 1)
            chooser->targets[chooser->target_count++] = position;
    }
    if (in_file == chooser->positions && main->images)
        return fail(STATUS_USAGE, "%s has no targets; name their file with --labels", main->name);
    for (int position = in_file - 1; in_file == chooser->positions && position >= 0; position--) {
        TRY(judge(chooser, position, &guess));
        if (chooser->roles[position] > ROLE_GUESS ||
            (guess.unusable && strcmp(guess.unusable, "empty") == 0))
            continue;
        chooser->targets[chooser->target_count++] = position;
        break;
    }
    if (chooser->target_count == 0)
        return fail(STATUS_USAGE, "%s: no column looks like a target; name it with --target",
                    main->name);
    for (int i = 0; i < chooser->target_count; i++)
        chooser->roles[chooser->targets[i]] = ROLE_TARGET;
    return STATUS_OK;
}

/* A labels file may hold the weights, groups or times, under a name. */
static const Table *table_of(const Dataset *dataset, const char *text) {
    const bool apart = table_find_given(&dataset->main, text, false) < 0 &&
                       table_find(&dataset->labels, text, 0) >= 0;
    return apart ? &dataset->labels : &dataset->main;
}

Status find_named_column(Place *place, const Dataset *dataset, const char *flag, const char *text) {
    place->table = table_of(dataset, text);
    place->index = table_find_given(place->table, text, false);
    return place->index < 0 ? table_refuse_column(place->table, flag, text) : STATUS_OK;
}

static int position_of(const Dataset *dataset, Place place) {
    return place.table == &dataset->main
               ? place.index - place.table->first_column
               : dataset_positions(dataset) - place.table->columns + place.index;
}

/* New rows have new groups, so a group is no input unless a flag gives it a type. A time is one. */
static Status set_apart(Chooser *chooser, const char *flag, const char *text, bool is_input) {
    if (!names_column(text)) return STATUS_OK;
    Place place;
    TRY(find_named_column(&place, chooser->dataset, flag, text));
    int *role = &chooser->roles[position_of(chooser->dataset, place)];
    if (*role == ROLE_GUESS && (!is_input || place.table != &chooser->dataset->main))
        *role = ROLE_IGNORED;
    return STATUS_OK;
}

static Status assign_roles(Chooser *chooser) {
    const DataOptions *options = chooser->options;
    const Table *main = &chooser->dataset->main;
    const Table *labels = &chooser->dataset->labels;
    TRY(NEW(chooser->roles, chooser->positions));
    TRY(NEW(chooser->targets, chooser->positions));
    for (int i = 0; i < chooser->positions; i++) chooser->roles[i] = ROLE_GUESS;
    TRY(assign(chooser, labels->columns ? labels : main, "--target", options->target, ROLE_TARGET));
    TRY(assign(chooser, main, "--ignore", options->ignore, ROLE_IGNORED));
    TRY(assign(chooser, main, "--number", options->numbers, COLUMN_NUMBER));
    TRY(assign(chooser, main, "--category", options->categories, COLUMN_CATEGORY));
    TRY(assign(chooser, main, "--date", options->dates, COLUMN_DATE));
    if (options->weight)
        TRY(assign_one(chooser, table_of(chooser->dataset, options->weight), "--weight",
                       options->weight, ROLE_WEIGHT));
    TRY(set_apart(chooser, "--group", options->group, false));
    TRY(set_apart(chooser, "--time", options->time, true));
    return chooser->target_count ? STATUS_OK : default_targets(chooser);
}

/* A net that exists already has an input for every index, whether it occurs or not. */
static Status ignore_absent_indices(Chooser *chooser) {
    if (!chooser->dataset->main.row_ends || chooser->options->outputs) return STATUS_OK;
    bool *skipped = NULL;
    const Status status = sparse_choose_inputs(&skipped, &chooser->dataset->main, chooser->notes);
    for (int i = 0; !status && i < chooser->encoding->file_columns; i++)
        if (skipped[i] && chooser->roles[i] != ROLE_WEIGHT) chooser->roles[i] = ROLE_IGNORED;
    free(skipped);
    return status;
}

static Status add_column(const Chooser *chooser, Column *column, int position, ColumnType type) {
    const Place place = dataset_place(chooser->dataset, position);
    NumberText buffer;
    *column = (Column){.position = position, .type = type, .code.scale = 1};
    TRY(copy_string(&column->name, name_at(chooser, position, &buffer)));
    if (type != COLUMN_DATE || !place.table->text) return STATUS_OK;
    if (holds_times(place)) { /* --date names times too */
        column->type = COLUMN_TIME;
        return STATUS_OK;
    }
    column->dates.order = column->dates.dotted = chooser->dataset->dates;
    return find_date_style(&column->dates, &place.table->text[place.index], place.table->name,
                           column->name, chooser->notes);
}

static void note_guess(Chooser *chooser, int position, const ColumnGuess *guess) {
    if ((!guess->unusable && guess->odd_word < 0 && !guess->codes) || chooser->notes_left-- < 0)
        return;
    NumberText buffer;
    const char *name = name_at(chooser, position, &buffer);
    const Place place = dataset_place(chooser->dataset, position);
    const Words *words = &place.table->text[place.index].words;
    if (chooser->notes_left < 0) {
        text_add(chooser->notes, "more columns were left out or are not numbers\n");
        return;
    }
    if (guess->odd_word >= 0)
        text_add(chooser->notes, "%s:%ld: column %s is not read as numbers, for it holds '%.60s'\n",
                 place.table->name, (long)words->word[guess->odd_word].line, name,
                 words_text(words, guess->odd_word));
    if (guess->codes && !guess->unusable)
        text_add(chooser->notes,
                 "column %s is read as codes, not numbers (--number changes that)\n", name);
    if (guess->unusable)
        text_add(chooser->notes, "left out column %s: it is %s (--%s keeps it)\n", name,
                 guess->unusable, COLUMN_TYPE_NAMES[guess->type]);
}

static Status choose_features(Chooser *chooser) {
    Encoding *encoding = chooser->encoding;
    int candidates = 0;
    for (int i = 0; i < encoding->file_columns; i++) candidates += chooser->roles[i] <= ROLE_GUESS;
    TRY(NEW(encoding->feature, candidates));
    for (int position = 0; position < encoding->file_columns; position++) {
        const int role = chooser->roles[position];
        if (role > ROLE_GUESS) continue;
        ColumnGuess guess = {(ColumnType)role, .odd_word = -1};
        if (role == ROLE_GUESS) TRY(judge(chooser, position, &guess));
        /* A count is a coordinate when it stands alone, or when the user says what it is for. */
        if (guess.type == COLUMN_NUMBER && guess.unusable && strcmp(guess.unusable, "empty") != 0 &&
            (candidates == 1 || chooser->options->fourier || chooser->options->unscaled))
            guess.unusable = NULL;
        note_guess(chooser, position, &guess);
        if (guess.unusable) continue;
        Column *column = &encoding->feature[encoding->features++];
        TRY(add_column(chooser, column, position, guess.type));
        column->insisted = role != ROLE_GUESS;
    }
    if (encoding->features > 0) return STATUS_OK;
    return fail(STATUS_DATA, "%s: no column is left as an input%s", chooser->dataset->main.name,
                encoding->file_columns == 1 ? ", for the file has only one" : "");
}

/* Whether a distinct cell of the target is a class, and not a way to say that the label is missing.
 * Only among `words` may a class be called None or NA. */
static bool is_class(Place place, double cell, bool words) {
    NumberText buffer;
    if (!isnan(cell)) return true;
    const char *text = place_cell_text(place, cell, &buffer);
    return words ? *text != 0 : !spells_no_number(text);
}

static Status name_classes(const Chooser *chooser, Candidates *found, bool words) {
    Column *target = chooser->encoding->target;
    const Table *table = found->place.table;
    int32_t count = 0;
    for (int32_t i = 0; i < found->count; i++)
        if (is_class(found->place, found->distinct[i].cell, words))
            found->distinct[count++] = found->distinct[i];
    found->count = count;
    if (count < 2 || count > MAX_CLASSES)
        return fail(STATUS_DATA, "%s: the target %s has %d class%s; a classifier takes 2 to %d",
                    table->name, target->name, count, count == 1 ? "" : "es", MAX_CLASSES);
    if (chooser->options->task == TASK_AUTO && count > FEW_CLASSES && count > table->rows / 2)
        return fail(STATUS_DATA,
                    "%s: the target %s is text that differs in most rows; name another with "
                    "--target, or insist with --task classify",
                    table->name, target->name);
    target->type = COLUMN_CATEGORY;
    return name_categories(target, found);
}

static Status set_classes(const Chooser *chooser, Place place, const Distinct *values,
                          int32_t count, bool words) {
    Column *target = chooser->encoding->target;
    const int outputs = chooser->options->outputs;
    bool are_outputs = outputs > 1;
    for (int32_t i = 0; i < count; i++)
        are_outputs &= values[i].cell >= 0 && values[i].cell < outputs &&
                       values[i].cell == floor(values[i].cell);
    if (are_outputs) return column_number_classes(target, outputs);
    Candidates found;
    Status status = find_categories(&found, target, place, (Subset){NULL, place.table->rows});
    if (!status) status = name_classes(chooser, &found, words);
    candidates_free(&found);
    return status;
}

/* `values` are the first target's. */
static Status settle_task(Chooser *chooser, Place place, Distinct *values, int32_t all) {
    Encoding *encoding = chooser->encoding;
    ColumnGuess guess;
    TRY(judge(chooser, encoding->target->position, &guess));
    const bool words = guess.type != COLUMN_NUMBER;
    const Words *texts = place.table->text ? &place.table->text[place.index].words : NULL;
    /* The numbers come first in `values`. */
    if (encoding->task == TASK_AUTO && texts && guess.odd_word >= 0 &&
        (has_fractions(place) || (all > FEW_CLASSES && !isnan(values[FEW_CLASSES].cell))))
        return fail(STATUS_DATA,
                    "%s:%ld: the target %s mixes numbers with words such as '%.60s'; correct them, "
                    "list them under --missing, or insist with --task classify",
                    place.table->name, (long)texts->word[guess.odd_word].line,
                    encoding->target->name, words_text(texts, guess.odd_word));
    int32_t count = 0;
    for (int32_t i = 0; i < all; i++)
        if (is_class(place, values[i].cell, words) &&
            (!isnan(values[i].cell) || words || encoding->task == TASK_CLASSIFY))
            values[count++] = values[i];
    if (count == 0)
        return fail(STATUS_DATA, "%s: the target %s is missing in every row", place.table->name,
                    encoding->target->name);
    if (encoding->task == TASK_AUTO) {
        const int outputs = chooser->options->outputs;
        const bool apart = place.table == &chooser->dataset->labels;
        const bool classes =
            outputs ? outputs > 1 : words || look_like_classes(values, count, apart);
        encoding->task = classes ? TASK_CLASSIFY : TASK_REGRESS;
        text_add(chooser->notes, "task: %s, guessed from the target's values (--task changes it)\n",
                 classes ? "classify" : "regress");
    }
    if (encoding->task == TASK_CLASSIFY && !words && texts) {
        /* A stray word among numbered classes is a slip, and reading them as numbers reports it. */
        Lookup lookup;
        const Status status = lookup_open(&lookup, chooser->dataset, place, encoding->target);
        lookup_free(&lookup);
        if (chooser->options->task == TASK_AUTO || count <= FEW_CLASSES) TRY(status);
    }
    return encoding->task == TASK_CLASSIFY ? set_classes(chooser, place, values, count, words)
                                           : STATUS_OK;
}

static Status choose_targets(Chooser *chooser) {
    Encoding *encoding = chooser->encoding;
    TRY(NEW(encoding->target, chooser->target_count));
    for (int i = 0; i < chooser->target_count; i++)
        TRY(add_column(chooser, &encoding->target[encoding->targets++], chooser->targets[i],
                       COLUMN_NUMBER));
    TRY(task_wanted(&encoding->task, chooser->options));
    if (encoding->targets > 1 && encoding->task == TASK_CLASSIFY)
        return fail(STATUS_USAGE, "a classifier takes one column of labels, not %d",
                    encoding->targets);
    if (encoding->targets > 1 && encoding->task == TASK_AUTO) {
        const bool labels = look_like_labels(encoding, chooser->dataset);
        encoding->task = labels ? TASK_MULTILABEL : TASK_REGRESS;
        text_add(chooser->notes, "task: %s, for there are %d targets%s\n",
                 labels ? "multilabel" : "regress", encoding->targets,
                 labels ? " of two values (--task changes it)" : "");
    }
    if (encoding->task == TASK_MULTILABEL) return name_labels(encoding, chooser->dataset);
    if (encoding->task == TASK_REGRESS) return STATUS_OK;
    const Place place = dataset_place(chooser->dataset, encoding->target->position);
    const Table *table = place.table;
    if (encoding->task == TASK_AUTO && has_fractions(place) &&
        (!table->text ||
         (table->text[place.index].words.count == 0 && !spells_twin_labels(table, place.index)))) {
        encoding->task = TASK_REGRESS;
        text_add(chooser->notes, "task: regress, for the target has fractions\n");
        return STATUS_OK;
    }
    Distinct *values = NULL;
    int32_t count = 0;
    Status status = find_distinct(&values, &count, place, (Subset){NULL, place.table->rows});
    if (!status) status = settle_task(chooser, place, values, count);
    free(values);
    return status;
}

static Status choose(Chooser *chooser) {
    const Dataset *dataset = chooser->dataset;
    Encoding *encoding = chooser->encoding;
    encoding->file_columns = chooser->positions - dataset->labels.columns;
    encoding->named = dataset->main.names.count > 0;
    encoding->decimal = dataset->main.decimal == ',' ? ',' : '.';
    TRY(copy_string(&encoding->missing, dataset->missing));
    if (dataset->labels.text) TRY(profile_table(&chooser->profiles[1], &dataset->labels));
    if (dataset->main.text) TRY(profile_table(&chooser->profiles[0], &dataset->main));
    TRY(refuse_totals(&dataset->main));
    TRY(assign_roles(chooser));
    TRY(ignore_absent_indices(chooser));
    TRY(choose_features(chooser));
    TRY(choose_targets(chooser));
    encoding_choose_loss(encoding, chooser->options);
    for (int position = 0; position < chooser->positions; position++) {
        if (chooser->roles[position] != ROLE_WEIGHT) continue;
        TRY(NEW(encoding->weight, 1));
        return add_column(chooser, encoding->weight, position, COLUMN_NUMBER);
    }
    return STATUS_OK;
}

Status choose_weight(Encoding *encoding, const Dataset *dataset, const char *text) {
    Place place;
    TRY(find_named_column(&place, dataset, "--weight", text));
    const int position = position_of(dataset, place);
    if (encoding->weight) free(encoding->weight->name);
    if (!encoding->weight) TRY(NEW(encoding->weight, 1));
    TRY(add_column(&(Chooser){.dataset = dataset}, encoding->weight, position, COLUMN_NUMBER));
    for (int i = 0; i < encoding->features + encoding->targets; i++)
        if (!strcmp(encoding_column(encoding, i)->name, encoding->weight->name))
            return fail(STATUS_USAGE, "--weight: the model to start from reads or predicts '%s'",
                        text);
    /* A position only means something in files that are laid out as the model's first was. */
    if (!dataset->main.row_ends && dataset->main.columns != encoding->file_columns)
        encoding->weight->position = encoding->file_columns;
    const Place found = match_weight(dataset, encoding);
    if (found.table == place.table && found.index == place.index) return STATUS_OK;
    return fail(STATUS_USAGE,
                "--weight: the model to start from has no place for column %s; give "
                "the file a header",
                text);
}

Status choose_time(Column *column, const Dataset *dataset, const char *text) {
    Place place;
    TRY(find_named_column(&place, dataset, "--time", text));
    Profile *profiles = NULL;
    ColumnGuess guess = {COLUMN_NUMBER, .odd_word = -1};
    Status status = place.table->text ? profile_table(&profiles, place.table) : STATUS_OK;
    if (!status && profiles) status = judge_column(&guess, place, text, &profiles[place.index]);
    free(profiles);
    TRY(status);
    if (guess.type == COLUMN_CATEGORY && !guess.codes)
        return fail(STATUS_DATA, "--time: column %s of %s holds words, and not dates or numbers",
                    text, place.table->name);
    return add_column(&(Chooser){.dataset = dataset}, column, position_of(dataset, place),
                      guess.codes                 ? COLUMN_NUMBER
                      : guess.type == COLUMN_TIME ? COLUMN_DATE
                                                  : guess.type);
}

Status choose_columns(Encoding *encoding, const Dataset *dataset, const DataOptions *options,
                      Text *notes) {
    Chooser chooser = {
        encoding, dataset, options, notes, dataset_positions(dataset), .notes_left = MAX_NOTES};
    const Status status = choose(&chooser);
    free(chooser.roles);
    free(chooser.targets);
    free(chooser.profiles[0]);
    free(chooser.profiles[1]);
    return status;
}
