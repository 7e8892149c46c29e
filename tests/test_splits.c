/* What a split keeps together, and what the data's own quirks make of an encoding. */
#include "data/encode/folds.h"
#include "tests/sample_checks.h"

enum { ROWS = 600, PERIOD = 150 };

/* Row i has the x and the patient of row i % PERIOD, and if `copies` its y too. */
static Text visits(bool copies) {
    Text text = {0};
    text_add(&text, "row,patient_id,x,y\n");
    for (uint32_t i = 0; i < ROWS; i++)
        text_add(&text, "%u,%u,%.6f,%.6f\n", i, 7 * (i % PERIOD), random_unit(1, i % PERIOD),
                 random_unit(2, copies ? i % PERIOD : i));
    return text;
}

/* Three rows to a day, with the days in this order. */
static Text diary(int (*day_of)(int row)) {
    Text text = {0};
    text_add(&text, "day,x,y\n");
    for (int i = 0; i < ROWS; i++) {
        const int day = day_of(i);
        text_add(&text, "%d-%02d-%02d,%.6f,%d.5\n", 2020 + day / 120, 1 + day / 10 % 12,
                 1 + day % 10, random_unit(1, i), day);
    }
    return text;
}
static int rising(int row) { return row / 3; }
static int falling(int row) { return (ROWS - 1 - row) / 3; }
static int shop_by_shop(int row) { return row % (ROWS / 3); }
static int shuffled(int row) { return (int)random_permute(5, row, ROWS) / 3; }

static Sample prepared(Text text, DataOptions options) {
    Sample sample = {.options = options};
    assert_ok(sample_text(&sample, text.chars));
    text_free(&text);
    return sample;
}

/* How many values of row % PERIOD occur both in the training rows and in the held-out ones. */
static int count_shared(const Training *training) {
    bool trained[PERIOD] = {0};
    int shared = 0;
    for (int32_t i = 0; i < examples_rows(training->train).count; i++)
        trained[examples_source_row(training->train, i) % PERIOD] = true;
    for (int32_t i = 0; i < examples_rows(training->validate).count; i++)
        shared += trained[examples_source_row(training->validate, i) % PERIOD];
    return shared;
}

static void assert_folds_keep_units(const Sample *sample) {
    Folds folds;
    assert_ok(folds_make(&folds, &sample->training, sample->dataset,
                         &(FoldOptions){4, .val_split = 0.1}));
    for (const Fold *fold = folds.fold; fold < folds.fold + 4; fold++) {
        assert_in_range(fold->rows.count, ROWS / 4 - 4, ROWS / 4 + 4);
        assert_in_range(fold->validation.count, 45, 48);
        int side[PERIOD] = {0};
        for (int32_t i = 0; i < ROWS; i++) {
            const int own = (uint32_t)(i - fold->rows.first) < (uint32_t)fold->rows.count ? 1
                            : (uint32_t)(i - fold->gap.first) < (uint32_t)fold->gap.count ? 2
                                                                                          : 3;
            int *seen = &side[examples_source_row(fold->training.train, i) % PERIOD];
            assert_true(!*seen || *seen == own);
            *seen = own;
        }
    }
    folds_free(&folds);
}

TEST(copies_stay_on_one_side) {
    Sample sample = prepared(visits(true), (DataOptions){.val_split = 0.2});
    assert_mentions(sample.notes.chars, "450 of the rows are copies");
    assert_int_equal(examples_rows(sample.training.validate).count, 120);
    assert_int_equal(count_shared(&sample.training), 0);
    sample_free(&sample);
    sample = prepared(visits(true), (DataOptions){.folds = true});
    assert_folds_keep_units(&sample);
    sample_free(&sample);
    sample = prepared(visits(true), (DataOptions){.val_split = 0.2, .group = "none"});
    assert_true(count_shared(&sample.training) > 100);
    sample_free(&sample);
}

/* New rows will repeat the old ones too, so holding a value back would only hide it from the net.
 */
TEST(rows_that_recur_by_chance_are_no_copies) {
    Sample sample = prepared(visits(true), (DataOptions){.val_split = 0.2, .ignore = "patient_id"});
    assert_null(strstr(sample.notes.chars, "copies"));
    assert_true(count_shared(&sample.training) > 100);
    sample_free(&sample);
}

TEST(copies_are_found_across_groups_and_among_few_inputs) {
    Text text = {0};
    text_add(&text, "site,x,y\n");
    for (uint32_t i = 0; i < ROWS; i++)
        text_add(&text, "s%u,%u,%.6f\n", i / 5, i % PERIOD % 10, random_unit(2, i % PERIOD));
    Sample sample = prepared(text, (DataOptions){.val_split = 0.2, .group = "site"});
    assert_int_equal(examples_rows(sample.training.validate).count, 120);
    assert_int_equal(count_shared(&sample.training), 0);
    sample_free(&sample);
}

TEST(a_recurring_id_is_named_and_a_group_keeps_it_together) {
    Sample sample = prepared(visits(false), (DataOptions){.val_split = 0.2});
    assert_mentions(sample.notes.chars, "150 values that recur on both sides");
    assert_mentions(sample.notes.chars, "--group patient_id");
    sample_free(&sample);
    sample = prepared(visits(false), (DataOptions){.val_split = 0.2, .group = "patient_id"});
    assert_int_equal(count_shared(&sample.training), 0);
    assert_int_equal(examples_rows(sample.training.validate).count, 120);
    assert_int_equal(sample.training.encoding->features, 1);
    sample_free(&sample);
    sample = prepared(visits(false), (DataOptions){.folds = true, .group = "patient_id"});
    assert_folds_keep_units(&sample);
    sample_free(&sample);

    sample = (Sample){.options = {.val_split = 0.5, .group = "g"}};
    assert_refused(sample_text(&sample, "g,x,y\na,1,2.5\na,2,3.5\n"), "--group g leaves nothing");
    sample_free(&sample);
    assert_refused(sample_text(&sample, "x,y\n1,2.5\n2,3.5\n"), "--group: ");
    sample_free(&sample);
}

static void assert_latest_are_held_out(Sample sample) {
    const Training *training = &sample.training;
    assert_int_equal(examples_rows(training->validate).count, 120);
    for (int32_t i = 0; i < 120; i++) assert_true(examples_target(training->validate, i, 0) > 160);
    assert_int_equal(examples_rows(training->all).count, ROWS);
    assert_int_equal(training->encoding->feature->code.bins, 0);
    sample_free(&sample);
}

TEST(dated_rows_are_scored_on_the_latest) {
    DataOptions options = {.val_split = 0.2, .refit = REFIT_AUTO};
    assert_latest_are_held_out(prepared(diary(rising), options));
    assert_latest_are_held_out(prepared(diary(falling), options));
    assert_latest_are_held_out(prepared(diary(shop_by_shop), options));
    Sample sample = prepared(diary(shuffled), options);
    assert_int_equal(sample.training.units.kind, UNITS_RANDOM);
    assert_null(sample.training.all);
    sample_free(&sample);
    options.time = "day";
    assert_latest_are_held_out(prepared(diary(shuffled), options));
    options.time = "none";
    sample = prepared(diary(rising), options);
    assert_int_equal(sample.training.units.kind, UNITS_RANDOM);
    sample_free(&sample);

    sample = (Sample){.options = {.val_split = 0.2}};
    assert_ok(
        sample_text(&sample, "d,y\n20240131,.5\n20240229,1\n20240331,4\n20240430,2\n20240531,9\n"));
    assert_true(examples_target(sample.training.validate, 0, 0) == 9);
    sample_free(&sample);

    sample = (Sample){.options = {.val_split = 0.5, .time = "g"}};
    assert_refused(sample_text(&sample, "g,x,y\na,1,2.5\nb,2,3.5\n"), "holds words");
    sample_free(&sample);
}

TEST(a_fold_is_predicted_only_from_its_past) {
    Sample sample = prepared(diary(shuffled), (DataOptions){.folds = true, .time = "day"});
    Folds folds;
    assert_ok(
        folds_make(&folds, &sample.training, sample.dataset, &(FoldOptions){4, .val_split = 0.1}));
    for (int k = 0; k < 4; k++) {
        const Fold *fold = &folds.fold[k];
        assert_int_equal(fold->rows.first, 120 * (k + 1));
        assert_int_equal(fold->rows.count, 120);
        assert_int_equal(fold->gap.first + fold->gap.count, ROWS);
        assert_int_equal(fold->validation.first, fold->gap.first);
        assert_int_equal(fold->validation.first + fold->validation.count, fold->rows.first);
        for (int32_t i = 0; i < ROWS; i++)
            assert_int_equal((int)examples_target(fold->training.train, i, 0), rising(i));
    }
    folds_free(&folds);
    sample_free(&sample);
}

/* ---- Encodings ---- */

static Text shops(void) {
    Text text = {0};
    text_add(&text, "shop,surname,y\n");
    for (uint32_t i = 0; i < 6000; i++)
        text_add(&text, "s%u,n%u,%.4f\n", i % 1000, random_bits(1, i) % 700,
                 random_unit(2, i % 1000) + random_unit(3, i));
    return text;
}

TEST(shops_are_kept_and_surnames_dropped_on_any_split) {
    for (uint64_t seed = 0; seed < 2; seed++) {
        Sample sample = prepared(shops(), (DataOptions){.val_split = 0.5, .seed = seed});
        const Column *columns = sample.training.encoding->feature;
        assert_int_equal(columns[0].code.categories, 1000);
        assert_int_equal(columns[1].code.categories, 1);
        assert_mentions(sample.notes.chars, "column surname shows no link");
        sample_free(&sample);
    }
    Sample sample = prepared(shops(), (DataOptions){.unscreened = true});
    assert_true(sample.training.encoding->feature[1].code.categories > 690);
    sample_free(&sample);
}

static Task task_of(const int *uses, int count, int first) {
    Text text = {0};
    text_add(&text, "x,y\n");
    for (int value = 0; value < count; value++)
        for (int i = 0; i < uses[value]; i++) text_add(&text, "%d.5,%d\n", i, first + value);
    Sample sample = prepared(text, (DataOptions){0});
    const Task task = sample.training.encoding->task;
    sample_free(&sample);
    return task;
}

TEST(counts_are_amounts_and_uneven_classes_are_not) {
    assert_int_equal(task_of((int[]){540, 300, 110, 35, 10, 3, 0, 1}, 8, 0), TASK_REGRESS);
    assert_int_equal(task_of((int[]){4, 30, 290, 440, 170, 35, 1}, 7, 3), TASK_REGRESS);
    assert_int_equal(task_of((int[]){700, 200, 70, 30}, 4, 0), TASK_CLASSIFY);
    assert_int_equal(task_of((int[]){300, 20, 400, 90, 2}, 5, 1), TASK_CLASSIFY);
    assert_int_equal(task_of((int[]){100, 100, 100, 2}, 4, 0), TASK_CLASSIFY);
}

static Text line_with(const char *last_row) {
    Text text = {0};
    text_add(&text, "x,rare,y\n");
    for (int i = 0; i < 100; i++) text_add(&text, "%d.5,%g,%d.25\n", i, i == 5 ? 0.001 : 0, 2 * i);
    text_add(&text, "%s\n", last_row);
    return text;
}

TEST(a_far_target_is_named_and_only_a_negative_one_allows_more) {
    Sample sample = prepared(line_with("3,0,999999"), (DataOptions){0});
    assert_mentions(sample.notes.chars, ":102: the target y is 999999, far outside the rest");
    double decoded = 1;
    encoding_decode(sample.training.encoding, &decoded, (float[]){-50});
    assert_true(decoded == 0);
    sample_free(&sample);
    sample = prepared(line_with("3,0,-1"), (DataOptions){0});
    assert_null(strstr(sample.notes.chars, "far outside"));
    encoding_decode(sample.training.encoding, &decoded, (float[]){-50});
    assert_true(decoded < -1000);
    sample_free(&sample);
}

TEST(far_rows_are_counted_and_a_nearly_constant_column_stays_small) {
    Sample sample = prepared(line_with(""), (DataOptions){.bins = -1, .unsquashed = true});
    const Encoding *encoding = sample.training.encoding;
    float x[2];
    sample_encode_row(encoding, x, (double[]){1e4, 1e4});
    assert_true(x[0] > 300 && x[1] <= 3);
    const char *file = "x,rare\n190,0\n5000,0\n-300,1\n50,0\n50,1\n";
    Text rows = {0}, notes = {0};
    assert_ok(sample_encode(&rows, encoding, file, strlen(file), WANT_INPUTS, &notes));
    assert_mentions(notes.chars, "3 rows lie far outside the training range, as in column x, "
                                 "which has 5000 and ran from 0.5 to 99.5");
    text_free(&rows);
    text_free(&notes);
    sample_free(&sample);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_stay_on_one_side),
        cmocka_unit_test(rows_that_recur_by_chance_are_no_copies),
        cmocka_unit_test(copies_are_found_across_groups_and_among_few_inputs),
        cmocka_unit_test(a_recurring_id_is_named_and_a_group_keeps_it_together),
        cmocka_unit_test(dated_rows_are_scored_on_the_latest),
        cmocka_unit_test(a_fold_is_predicted_only_from_its_past),
        cmocka_unit_test(shops_are_kept_and_surnames_dropped_on_any_split),
        cmocka_unit_test(counts_are_amounts_and_uneven_classes_are_not),
        cmocka_unit_test(a_far_target_is_named_and_only_a_negative_one_allows_more),
        cmocka_unit_test(far_rows_are_counted_and_a_nearly_constant_column_stays_small),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
