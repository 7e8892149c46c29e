/* Typing, encoding and matching of columns, and properties that hold for any bytes. */
#include <stdlib.h>

#include "tests/sample_checks.h"

#include "base/random.h"

static Status encode_text(Sample *sample, const char *text, Want want) {
    return sample_encode(NULL, sample->training.encoding, text, strlen(text), want, &sample->notes);
}

TEST(a_constant_column_has_no_effect) {
    Sample sample = {0};
    assert_ok(sample_text(&sample, "a,b,y\n1,5,0\n2,5,1\n"));
    assert_encodes_as(&sample, "a,b\n2,5\n2,1e9\n", "0 0\n0 0\n");
    sample_free(&sample);
}

TEST(columns_are_matched_by_name_or_position) {
    Sample sample = {.options = {.target = "y", .unscaled = true}};
    assert_ok(sample_text(&sample, "a,y,b\n1,0,2\n3,1,4\n"));
    static const char *const FILES[] = {"a,b\n7,8\n",    "b,a\n8,7\n", "a,b,c\n7,8,x\n", "B,A\n8,7",
                                        "b,y,a\n8,,7\n", "7,8\n",      "7,0,8\n"};
    for (size_t i = 0; i < COUNT(FILES); i++) assert_encodes_as(&sample, FILES[i], "7 8\n");
    assert_refused(encode_text(&sample, "a\n7\n", WANT_INPUTS), "no column 'b'");
    assert_refused(encode_text(&sample, "a,c\n7,8\n", WANT_INPUTS), "no column 'b'");
    assert_refused(encode_text(&sample, "7\n", WANT_INPUTS), "takes 2");
    assert_refused(encode_text(&sample, "a,b\n7,8\n", WANT_TARGETS), "no column 'y'");
    assert_refused(encode_text(&sample, "a,b\n7,8\nx,9\n", WANT_INPUTS), ":3: 'x'");
    sample_free(&sample);
}

TEST(no_column_stands_in_for_another) {
    static const char *const CASES[][3] = {
        {"0,1,y\n1,2,0\n3,4,1\n", ",0,1,y\n0,7,8,0\n", "7 8\n"},
        {"0,1,2\n.5,2,0\n3,4,1\n", "1,0\n8,7\n", "7 8\n"},
        {"v,v,y\n1,2,0\n3,4,1\n", "id,v,v\n0,7,8\n", "7 8\n"},
        {"a,b,y\n1,2,0\n3,4,1\n", "\"a\" \"b\" \"y\"\n\"1\" 7 8 0\n\"2\" 5 6 1\n", "7 8\n5 6\n"},
    };
    Sample sample = {.options.unscaled = true};
    for (size_t i = 0; i < COUNT(CASES); i++) {
        sample.source.dialect.header = HEADER_YES;
        assert_ok(sample_text(&sample, CASES[i][0]));
        assert_encodes_as(&sample, CASES[i][1], CASES[i][2]);
        sample_free(&sample);
    }
    assert_ok(sample_text(&sample, "T,t,y\n1,2,0\n3,4,1\n"));
    assert_refused(encode_text(&sample, "T\n7\n", WANT_INPUTS), "no column 't'");
    sample_free(&sample);
}

TEST(the_models_decimal_mark_settles_unclear_numbers) {
    Sample sample = {.options.unscaled = true};
    assert_ok(sample_text(&sample, "a;y\n1,5;0\n2;1\n"));
    assert_encodes_as(&sample, "a,c\n\"2,125\",3\n", "2.125\n");
    assert_encodes_as(&sample, "a;c\n8.000;1.2\n", "8000\n");
    assert_encodes_as(&sample, "a,c\n2.5,3\n", "2.5\n");
    sample_free(&sample);
    assert_ok(sample_text(&sample, "a,y\n1.5,0\n2,1\n"));
    assert_refused(encode_text(&sample, "a;c\n2,125;3\n", WANT_INPUTS), "--decimal");
    assert_refused(encode_text(&sample, "a\tc\n2,125\t3\n", WANT_INPUTS), "--decimal");
    assert_refused(encode_text(&sample, "a\n2,125\n3,250\n", WANT_INPUTS), "--decimal");
    assert_encodes_as(&sample, "a\tc\n2,125\t3.5\n", "2125\n");
    assert_encodes_as(&sample, "a\n2,5\n3,25\nNA\n", "2.5\n3.25\n0\n");
    sample_free(&sample);
}

TEST(every_row_is_predicted) {
    Sample sample = {0};
    assert_ok(sample_text(&sample, "c,y\nred,0\n,1\n"));
    assert_encodes_as(&sample, "\nc\r\n\r\nred\n\"\"\n\n", "1 0\n0 1\n1 0\n1 0\n");
    sample_free(&sample);
    assert_ok(sample_text(&sample, "red,1,1,0\nblue,1,1,1\n"));
    assert_encodes_as(&sample, ",,\nred,,\nblue,1,1\n", "0 0 0 0\n0 1 0 0\n1 0 0 0\n");
    sample_free(&sample);
    sample.options.unscaled = true;
    assert_ok(sample_text(&sample, "a,b,y\n1,2,0\n3,4,1\n"));
    assert_encodes_as(&sample, "# b a\n8 7\n", "7 8\n");
    sample_free(&sample);
}

TEST(dummy_columns_beside_an_amount_are_no_image) {
    for (int amount = 0; amount < 2; amount++) {
        Text text = {0};
        for (int row = 0; row < 80; row++) {
            for (int i = 0; i < 40; i++) text_add(&text, "%d,", row % 40 == i);
            text_add(&text, "%d,%d\n", amount * row * row, row % 2);
        }
        Sample sample = {0};
        assert_ok(sample_text(&sample, text.chars));
        assert_int_equal(sample.training.encoding->feature[40].code.clip, amount);
        assert_int_equal(strstr(sample.notes.chars, "like pixels") == NULL, amount);
        sample_free(&sample);
        text_free(&text);
    }
}

TEST(unseen_categories_are_counted_and_unseen_labels_refused) {
    Sample sample = {0};
    assert_ok(sample_text(&sample, "c,ok,y\nred,true,>50K\nblue,false,<=50K\n"));
    const char *file = "c,ok,y\ngreen,TRUE,>50K.\nred,False,>50K\ngreen,true,>50K\n";
    assert_encodes_as(&sample, file, "0 0 0 1\n0 1 1 0\n0 0 0 1\n");
    assert_ok(encode_text(&sample, file, WANT_INPUTS));
    assert_mentions(sample.notes.chars,
                    "c has 2 cells of an unseen or rare category, such as 'green'");
    assert_refused(encode_text(&sample, file, WANT_TARGETS), "'>50K.'");
    sample_free(&sample);
}

TEST(categories_that_differ_in_case_are_pointed_out) {
    Sample sample = {0};
    assert_ok(sample_text(&sample, "sex,y\nmale,0\nMale,1\nfemale,1\n"));
    assert_mentions(sample.notes.chars, "sex has both 'Male' and 'male'");
    assert_encodes_as(&sample, "sex\nmale\nMale\nFEMALE\n", "0 0 1\n1 0 0\n0 1 0\n");
    sample_free(&sample);
}

TEST(a_lone_spelling_is_pointed_out) {
    Text text = {0};
    text_add(&text, "town,y\n");
    for (int i = 0; i < 30; i++)
        text_add(&text, "%s,%s\n",
                 i == 4  ? "Old\xC2\xA0Town"
                 : i % 2 ? "Port"
                         : "Old Town",
                 i == 7   ? "yes."
                 : i < 15 ? "yes"
                          : "no");
    Sample sample = {0};
    assert_ok(sample_text(&sample, text.chars));
    assert_mentions(sample.notes.chars, ":6: 'Old\xC2\xA0Town' occurs only here in column town");
    assert_mentions(sample.notes.chars, ":9: 'yes.' occurs only here in column y");
    sample_free(&sample);
    text_free(&text);
}

TEST(a_row_of_totals_is_not_scored) {
    Sample sample = {0};
    assert_ok(sample_text(&sample, "season,y\nwinter,0.5\nwinter,1\nsummer,1.5\n"));
    const char *file = "season,y\nwinter,1\nsummer,2\nTotal,3\n";
    assert_refused(encode_text(&sample, file, WANT_TARGETS), ":4: this row holds totals");
    assert_ok(encode_text(&sample, file, WANT_INPUTS));
    sample_free(&sample);
}

TEST(labels_keep_their_header_beside_data_without_one) {
    Sample first = {0};
    assert_ok(sample_prepare(&first, "1\n5\n2\n", 6, "kind\ncat\ndog\ncat\n"));
    Sample again = {.kept = first.training.encoding};
    assert_ok(sample_prepare(&again, "1\n5\n2\n", 6, "KIND\ncat\ndog\ncat\n"));
    assert_int_equal(examples_label(again.training.train, 1), 1);
    sample_free(&again);
    sample_free(&first);
}

TEST(row_labels_with_gaps_are_left_out) {
    static const char *const HEADERS[] = {",x,y",       ",1,y",  "rownames,x,y", "SK_ID_CURR,x,y",
                                          "USERID,x,y", "1,2,y", "paid,x,y"};
    for (size_t i = 0; i < COUNT(HEADERS); i++) {
        Text text = {0};
        text_add(&text, "%s\n", HEADERS[i]);
        for (int row = 0; row < 12; row++)
            text_add(&text, "%d,%d,%d\n", row * row, row % 5, row % 2);
        Sample sample = {.source.dialect.header = HEADER_YES};
        assert_ok(sample_text(&sample, text.chars));
        assert_int_equal(sample.training.encoding->features, i < 5 ? 1 : 2);
        sample_free(&sample);
        text_free(&text);
    }
}

TEST(missing_cells_are_flagged_and_missing_targets_left_out) {
    Sample sample = {0};
    const char *file = "a,c,y\n4,u,0\n,,1\n4,u,\nnone,u,1\n,,\n";
    assert_ok(sample_text(&sample, file));
    assert_int_equal(examples_rows(sample.training.train).count, 3);
    assert_mentions(sample.notes.chars, "left out 2 rows");
    assert_encodes_as(&sample, file, "0 0 0 1\n0 1 1 0\n0 0 0 1\n0 1 0 1\n0 1 1 0\n");
    sample_free(&sample);
}

TEST(ids_and_free_text_are_left_out_unless_asked_for) {
    Text text = {0};
    text_add(&text, ",user_id,note,year,doors,day,y\n");
    for (int i = 0; i < 60; i++)
        text_add(&text, "%d,%u,text %d,%d,%s,%d/1/2024,%d\n", i, random_bits(1, i), i, 1950 + i,
                 i % 3 ? "2" : "5more", i % 28 + 1, i % 2);
    Sample sample = {0};
    assert_ok(sample_text(&sample, text.chars));
    assert_mentions(sample.notes.chars, "left out column 1: it is a row number");
    assert_mentions(sample.notes.chars, "left out column user_id: it is an ID");
    assert_mentions(sample.notes.chars, "left out column note: it is an ID or free text");
    assert_mentions(sample.notes.chars, ":2: column doors is not read as numbers");
    const Encoding *encoding = sample.training.encoding;
    assert_int_equal(encoding->features, 3);
    for (int i = 0; i < 3; i++) assert_int_equal(encoding->feature[i].type, i);
    assert_int_equal(encoding->feature[2].dates.order, DATES_DAY_FIRST);
    sample_free(&sample);

    sample.options = (DataOptions){.numbers = "1", .categories = "year", .ignore = "doors, day"};
    assert_ok(sample_text(&sample, text.chars));
    assert_int_equal(sample.training.encoding->inputs, 1 + 60);
    sample_free(&sample);
    sample.options = (DataOptions){.target = "price"};
    assert_refused(sample_text(&sample, text.chars), "no column 'price'");
    sample_free(&sample);
    text_free(&text);
}

TEST(the_task_is_guessed_and_classes_are_sorted) {
    static const struct {
        const char *labels, *first, *last;
        int outputs;
    } CASES[] = {
        {"y\n10\n9\n10\n9.0\n", "9", "10", 0},     {"y\nb\nNone\na\nb\n", "None", "b", 0},
        {"y\n007\n12\n007\n12\n", "007", "12", 0}, {"y\n0.5\n1\n0.5\n1\n", "y", "y", 0},
        {"y\n10\n25\n31\n47\n", "y", "y", 0},      {"p,q\n0,1\n1,0\n0,1\n1,0\n", "p", "q", 0},
        {"y\n1\n2\n1\n2\n", "0", "4", 5},
    };
    for (size_t i = 0; i < COUNT(CASES); i++) {
        Sample sample = {.options.outputs = CASES[i].outputs};
        assert_ok(sample_prepare(&sample, "x\n1\n5\n2\n7\n", 10, CASES[i].labels));
        const Encoding *encoding = sample.training.encoding;
        assert_string_equal(encoding_output_name(encoding, 0), CASES[i].first);
        assert_string_equal(encoding_output_name(encoding, encoding->outputs - 1), CASES[i].last);
        sample_free(&sample);
    }
}

TEST(targets_come_back_in_their_own_units) {
    Sample sample = {.options.target = "q,p"};
    assert_ok(sample_text(&sample, "p,x,q\n1e12,0,3e-20\n1000000000002,1,5e-20\n"));
    const Rows rows = examples_rows(sample.training.train);
    float x[PAD];
    float y[PAD];
    rows.fill(rows.source, &(int32_t){1}, 1, x, y);
    assert_memory_equal(y, ((float[PAD]){1, 1}), sizeof y);
    double decoded[2];
    assert_int_equal(encoding_decode(sample.training.encoding, decoded, y), -1);
    assert_true(fabs(decoded[0] / 5e-20 - 1) < 1e-12 && decoded[1] == 1000000000002);
    sample_free(&sample);
}

TEST(a_column_of_mostly_zeros_stays_informative) {
    Text text = {0};
    for (int i = 0; i < 2000; i++) text_add(&text, "%d,%d\n", i % 20 ? 0 : i, i % 2);
    Sample sample = {.options.bins = 16};
    assert_ok(sample_text(&sample, text.chars));
    const Code *code = &sample.training.encoding->feature->code;
    assert_float_equal(code->scale, 1e-3, 1e-9);
    assert_in_range(code->bins, 10, 16);
    sample_free(&sample);
    text_free(&text);
}

TEST(fourier_waves_double_in_frequency) {
    Sample sample = {.options.fourier = 3};
    assert_ok(sample_text(&sample, "x,y\n0,0.1\n4,0.2\n8,0.3\n"));
    assert_int_equal(sample.training.encoding->inputs, 7);
    float x[7];
    sample_encode_row(sample.training.encoding, x, &(double){5});
    for (int i = 0; i < 3; i++) {
        assert_float_equal(x[1 + 2 * i], sin(M_PI / 8 * (1 << i)), 1e-6);
        assert_float_equal(x[2 + 2 * i], cos(M_PI / 8 * (1 << i)), 1e-6);
    }
    sample_free(&sample);
}

TEST(class_weights_average_one) {
    Sample sample = {0};
    assert_ok(sample_text(&sample, "x,y\n1,<=5\n2,<=5\n3,<=5\n4,>5\n"));
    static const char *const SPECS[] = {"balanced", "1,3", "<=5=2,>5=6", ">5=3"};
    float records[2][2];
    for (size_t i = 0; i < COUNT(SPECS); i++) {
        assert_ok(training_weigh(&sample.training, SPECS[i]));
        const Rows rows = examples_rows(sample.training.train);
        rows.fill(rows.source, (const int32_t[]){0, 3}, 2, NULL, records);
        assert_float_equal(records[0][1], 2.0 / 3, 1e-6);
        assert_float_equal(records[1][1], 2, 1e-6);
    }
    static const char *const BAD[] = {"1", "1,2,3", "1,-1", "0,0", "cat=1", "1,nan"};
    for (size_t i = 0; i < COUNT(BAD); i++)
        assert_refused(training_weigh(&sample.training, BAD[i]), "--class-weights");
    sample_free(&sample);
}

TEST(a_kept_encoding_refuses_data_that_does_not_fit) {
    Sample first = {0};
    assert_ok(sample_text(&first, "a,b,y\n1,2,p\n3,4,q\n"));
    Sample next = {.kept = first.training.encoding};
    assert_ok(sample_text(&next, "b,y,a\n20,q,10\n"));
    assert_true(next.training.encoding->feature->code.center == 3);
    assert_int_equal(examples_label(next.training.train, 0), 1);
    sample_free(&next);
    assert_refused(sample_text(&next, "a,b,y\n1,2,r\n"), "'r'");
    sample_free(&next);
    next.options.target = "b";
    assert_refused(sample_text(&next, "a,b,y\n1,2,p\n"), "predicts 'y'");
    sample_free(&next);
    sample_free(&first);
}

/* Damages the bytes in a few seeded places, often with a byte from elsewhere in them. */
static void check_mutations(const char *bytes, size_t size,
                            const char *(*check)(const void *, size_t)) {
    char *copy = malloc(size);
    assert_non_null(copy);
    for (uint32_t trial = 0; trial < 1500; trial++) {
        const uint32_t key = random_mix(trial);
        memcpy(copy, bytes, size);
        for (uint32_t i = 0; i < trial % 4; i++) {
            const uint32_t bits = random_bits(key, 2 * i);
            copy[random_bits(key, 2 * i + 1) % size] =
                bits % 4 ? bytes[bits / 4 % size] : (char)(bits >> 8);
        }
        const char *broken = check(copy, trial % 16 == 15 ? key % size : size);
        assert_string_equal(broken ? broken : "", "");
    }
    free(copy);
}

TEST(damaged_files_are_read_soundly_or_refused) {
    const char *table =
        "a,b,d,y\n1.5,\"r,d\",2024-01-31,p\n,blue,2023-05-01,q\n-2e3,blue,,p\n7,x,,q\n";
    const char *sparse = "1 1:0.5 3:2\n-1 2:1e3 # note\n1 qid:2 12:7\n";
    const char idx[] = "\0\0\x0d\2\0\0\0\2\0\0\0\2\x3f\x80\0\0\x40\0\0\0\x41\0\0\0\x3f\0\0\0";
    Text npy = {0};
    add_npy_header(&npy, "{'descr': '<i2', 'fortran_order': True, 'shape': (3, 2), }");
    add_bytes(&npy, "\1\0\2\0\3\0\0\0\1\0\0\0", 12);
    check_mutations(table, strlen(table), check_any_file);
    check_mutations(sparse, strlen(sparse), check_any_file);
    check_mutations(idx, sizeof idx - 1, check_any_file);
    check_mutations(npy.chars, npy.length, check_any_file);
    text_free(&npy);

    Sample sample = {.options.bins = 3};
    assert_ok(sample_text(&sample, table));
    json_t *json = encoding_to_json(sample.training.encoding);
    char *text = json_dumps(json, JSON_COMPACT);
    check_mutations(text, strlen(text), check_any_encoding);
    free(text);
    json_decref(json);
    sample_free(&sample);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_constant_column_has_no_effect),
        cmocka_unit_test(columns_are_matched_by_name_or_position),
        cmocka_unit_test(no_column_stands_in_for_another),
        cmocka_unit_test(the_models_decimal_mark_settles_unclear_numbers),
        cmocka_unit_test(every_row_is_predicted),
        cmocka_unit_test(dummy_columns_beside_an_amount_are_no_image),
        cmocka_unit_test(unseen_categories_are_counted_and_unseen_labels_refused),
        cmocka_unit_test(categories_that_differ_in_case_are_pointed_out),
        cmocka_unit_test(a_lone_spelling_is_pointed_out),
        cmocka_unit_test(a_row_of_totals_is_not_scored),
        cmocka_unit_test(labels_keep_their_header_beside_data_without_one),
        cmocka_unit_test(row_labels_with_gaps_are_left_out),
        cmocka_unit_test(missing_cells_are_flagged_and_missing_targets_left_out),
        cmocka_unit_test(ids_and_free_text_are_left_out_unless_asked_for),
        cmocka_unit_test(the_task_is_guessed_and_classes_are_sorted),
        cmocka_unit_test(targets_come_back_in_their_own_units),
        cmocka_unit_test(a_column_of_mostly_zeros_stays_informative),
        cmocka_unit_test(fourier_waves_double_in_frequency),
        cmocka_unit_test(class_weights_average_one),
        cmocka_unit_test(a_kept_encoding_refuses_data_that_does_not_fit),
        cmocka_unit_test(damaged_files_are_read_soundly_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
