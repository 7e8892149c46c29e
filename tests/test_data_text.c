/* Delimited text: its dialects, its spellings and its refusals. */
#include <stdlib.h>

#include "tests/sample_checks.h"

#include "base/random.h"
#include "data/read/spelling.h"
#include "tests/shell.h"

static const char PLAIN[] = "size,colour,y\n1.5,red,a\n-1200,blue,b\n,red,a\n3,blue,b\n";

static void assert_same_as_plain(const char *bytes, size_t size, Dialect dialect) {
    Sample plain = {0};
    Sample other = {.source.dialect = dialect};
    assert_ok(sample_text(&plain, PLAIN));
    assert_ok(sample_prepare(&other, bytes, size, NULL));
    assert_true(dataset_fingerprint(plain.dataset) == dataset_fingerprint(other.dataset));
    sample_free(&plain);
    sample_free(&other);
}

TEST(dialects_give_the_same_data) {
    static const char *const FILES[] = {
        "\xEF\xBB\xBFsize,colour,y\r\n1.5,red,a\r\n-1200,blue,b\r\n,red,a\r\n3,blue,b",
        "size,colour,y\r1.5,red,a\r-1200,blue,b\r,red,a\r3,blue,b\r",
        "size\tcolour\ty\n1.5\tred\ta\n-1.2e3\tblue\tb\n\tred\ta\n3.0\tblue\tb\n",
        "size;colour;y\n1,5;red;a\n-1.200,0;blue;b\nNA;red;a\n3;blue;b\n",
        "sep=;\nsize;colour;y\n1.5;red;a\n-1200;blue;b\n?;red;a\n3;blue;b\n",
        "size , colour, y \n 1.5 , red, a\n\n-1200, blue , b\n  \nn/a, red, a\n+3, blue, b\n\n",
        ("\"size\",\"colour\",\"y\"\n\"1.5\",\"red\",a\n\"-1,200\",blue,b\n\"\",red,a\n3,blue,"
         "\"b\"\n"),
        "Sizes\nBy,me\n\nsize,colour,y\n$1.50,red,a\n(1200),blue,b\nNaN,red,a\n300%,blue,b\n",
        ("\"size \",colour,y\n\" 1.5\",\"red \",a\n1200-,\xC2\xA0\x62lue\xC2\xA0,b\n\" "
         "\",red,a\n3,blue,b"),
        "size,colour,y\n1.5,red,a\n-1200,blue,b\n\xEF\xBB\xBFsize,colour,y\r\n,red,a\n3,blue,b\n",
        "Sizes,,\n,,\nsize,colour,y,\n1.5,red,a,\n-1200,blue,b,\n,red,a,\n3,blue,b,\n",
    };
    for (size_t i = 0; i < COUNT(FILES); i++)
        assert_same_as_plain(FILES[i], strlen(FILES[i]), (Dialect){0});
    const char *coded = "size,colour,y\n1.5,red,a\n-1200,blue,b\n-999,red,a\n3,blue,b\n";
    assert_same_as_plain(coded, strlen(coded), (Dialect){.missing = "x,-999"});
    assert_same_as_plain(coded, strlen(coded), (Dialect){.missing = "-999.0"});

    char wide[2 * sizeof PLAIN] = "\xFF\xFE";
    for (size_t i = 0; PLAIN[i]; i++) wide[2 + 2 * i] = PLAIN[i];
    assert_same_as_plain(wide, sizeof wide, (Dialect){.charset = "utf-16"});
    Sample sample = {0};
    assert_refused(sample_prepare(&sample, wide, sizeof wide, NULL), "--encoding");
    sample_free(&sample);
}

static void assert_same_data(const char *text, const char *other) {
    Sample pair[2] = {0};
    assert_ok(sample_text(&pair[0], text));
    assert_ok(sample_text(&pair[1], other));
    assert_true(dataset_fingerprint(pair[0].dataset) == dataset_fingerprint(pair[1].dataset));
    for (int k = 0; k < 2; k++) sample_free(&pair[k]);
}

TEST(spaces_separate_numbers_beside_names_and_under_comments) {
    assert_same_data("# by me\n# a b y\n1 2 0\n3 4 1\n", "a,b,y\n1,2,0\n3,4,1\n");
    assert_same_data("# and a longer one\n1 2 0\n3 4 1\n", "1,2,0\n3,4,1\n");
    assert_same_data("# made by me\na b y\n1 2 0\n3 4 1\n", "a,b,y\n1,2,0\n3,4,1\n");
    assert_same_data("# a,b c,y\n1 2 0\n3 4 1\n", "a,b c,y\n1,2,0\n3,4,1\n");
    assert_same_data("# on colours\nc,y\nred,a\nblue,b\n", "c,y\nred,a\nblue,b\n");
    assert_same_data("# a, b, y\n1 2 0\n3 4 1\n", "a,b,y\n1,2,0\n3,4,1\n");
    assert_same_data("# by me\n# a b y\n1,2,0\n3,4,1\n", "a,b,y\n1,2,0\n3,4,1\n");
    assert_same_data("1 2 \"a, b\"\n3 4 \"c, d\"\n", "1,2,\"a, b\"\n3,4,\"c, d\"\n");
    assert_same_data("1.5 \"a b\"\n3 \"c\"\n", "1.5,a b\n3,c\n");
    assert_same_data("1.5 2 cat\n3 4 dog\n", "1.5,2,cat\n3,4,dog\n");
    assert_same_data("18.0   8  70\t\"a b\"\n15.0   4  71\t\"c d e\"\n",
                     "18,8,70,a b\n15,4,71,c d e\n");
}

TEST(a_comment_or_a_sparse_row_is_no_header_to_a_model) {
    Sample sample = {.options = {.unscaled = true, .bins = -1}};
    assert_ok(sample_text(&sample, "a,b,y\n1,2,0\n3,4,1\n"));
    assert_encodes_as(&sample, "# B A\n6 5\n", "5 6\n");
    assert_encodes_as(&sample, "# new rows\n5 6\n7 8\n", "5 6\n7 8\n");
    assert_encodes_as(&sample, "5,6,0,\n7,8,1,\n", "5 6\n7 8\n");
    sample_free(&sample);
    sample.options.unscaled = false;
    assert_ok(sample_text(&sample, "c,n,y\nred,2,0\nblue,2,1\n"));
    assert_encodes_as(&sample, "red,\nblue,\n", "0 1 0\n1 0 0\n");
    sample_free(&sample);
    sample.source.dialect.header = HEADER_NO;
    assert_ok(sample_text(&sample, "# made by me\n1 2 0\n3 4 1\n"));
    assert_int_equal(dataset_rows(sample.dataset), 2);
    sample_free(&sample);
}

TEST(a_lone_column_keeps_its_blank_lines_when_loaded_whole) {
    const char text[] = "x\n1\n\n2\n\n";
    const MemoryFile file = memory_file(text, strlen(text));
    Dataset *dataset = NULL;
    assert_ok(dataset_load(&dataset, &(Source){.path = file.path}, NULL));
    assert_int_equal(dataset_rows(dataset), 4);
    dataset_free(dataset);
}

TEST(joined_files_of_words_lose_their_second_header) {
    assert_same_data("c,y\nred,a\nblue,b\nblue,a\nred,b\n\"c\",\"y\"\r\n",
                     "c,y\nred,a\nblue,b\nblue,a\nred,b\n");
    assert_same_data("\"x\",\"y\"\n1,a\nx,y\n2,b\n3,a\n", "x,y\n1,a\n2,b\n3,a\n");
    Sample sample = {.source.dialect.header = HEADER_YES};
    assert_ok(sample_text(&sample, "c,y\nred,a\nc,y\nblue,b\n"));
    assert_int_equal(dataset_rows(sample.dataset), 2);
    assert_mentions(sample.notes.chars, ":3: skipped this and any later copy of the header");
    assert_encodes_as(&sample, "c,y\nred,a\nc,y\nblue,b\n", "0 1\n1 0\n");
    sample_free(&sample);
    /* A row of data may equal a header of numbers. */
    assert_ok(sample_text(&sample, "0,1\n1,0\n0,1\n"));
    assert_int_equal(dataset_rows(sample.dataset), 2);
    sample_free(&sample);
}

TEST(a_quoted_cell_may_look_like_rows) {
    Sample sample = {0};
    assert_ok(sample_text(&sample, "x,y\n1,\"a\n2,3\n\"\"b\"\"\"\n4,c\n5,c\n"));
    assert_int_equal(dataset_rows(sample.dataset), 3);
    assert_string_equal(encoding_output_name(sample.training.encoding, 0), "a\n2,3\n\"b\"");
    sample_free(&sample);
}

/* A last line with no line end starts a batch, and a lone CR puts several records on a line. */
TEST(the_fast_path_and_the_parser_keep_out_of_each_others_rows) {
    static const char *const CASES[][2] = {
        {"a,b,y\n1,p,0\n2,p,1\n7,\"q\n9\",1", "a,b,y\n1,p,0\n2,p,1\n7,\"q\n9\",1\n"},
        {"1,2,0\n3,4,1\r,\n5,6,0\n7,8,1\n", "1,2,0\n3,4,1\n5,6,0\n7,8,1\n"},
    };
    for (size_t i = 0; i < COUNT(CASES); i++) assert_same_data(CASES[i][0], CASES[i][1]);
}

TEST(headers_are_told_from_data) {
    static const struct {
        const char *text;
        int rows;
        bool unclear;
    } CASES[] = {
        {"5.1,3.5,cat\n4.9,3.0,dog\n4.7,3.2,cat", 3, false},
        {"1 2.5  0\n3  4.5 1\n", 2, false},
        {"0,1,2\n0.5,0.25,1\n0.1,0.2,0\n", 2, true},
        {",0,1,2\n0,0.5,0.25,1\n1,0.1,0.2,0\n", 2, true},
        {"2019,2020,2021\n0.5,0.25,1\n0.1,0.2,0\n", 2, true},
        {"shape,kind\nround,a\nflat,b\nround,b\n", 3, true},
        {"round,a\nflat,b\nround,b\n", 3, false},
        {"0,1\n0.5,1\n0.1,0\n", 2, true},
        {"0,1\n1,0\n2,1\n", 3, true},
        {"red,,\nblue,1,2\nblue,3,4\n", 3, false},
        {"Sizes,,\n,,\n1,1,2\n2,3,4\n", 2, false},
        {"size,2020,y\n1,2,0\n3,4,1\n", 2, true},
    };
    for (size_t i = 0; i < COUNT(CASES); i++) {
        Sample sample = {0};
        assert_ok(sample_text(&sample, CASES[i].text));
        assert_int_equal(dataset_rows(sample.dataset), CASES[i].rows);
        assert_int_equal(strstr(sample.notes.chars, "unclear") != NULL, CASES[i].unclear);
        sample_free(&sample);
    }
}

TEST(a_first_row_of_0_1_far_from_the_rest_is_a_header) {
    for (int offset = 1; offset <= 101; offset += 100) {
        Text text = {0};
        text_add(&text, "0,1\n");
        for (int i = 0; i < 30; i++) text_add(&text, "%d,%d\n", offset + i % 9, offset + 1 + i);
        Sample sample = {0};
        assert_ok(sample_text(&sample, text.chars));
        assert_int_equal(dataset_rows(sample.dataset), offset > 1 ? 30 : 31);
        sample_free(&sample);
        text_free(&text);
    }
}

TEST(bad_text_is_refused_with_line_and_cause) {
    static const char *const CASES[][2] = {
        {"", "empty"},
        {"\n\n", "no rows"},
        {"a,b,y\n", "no rows"},
        {"{\"a\":1,\"y\":0}\n", "this is JSON"},
        {"PK\3\4....", "zip"},
        {"\x89PNG\r\n\x1a\n", "not UTF-8"},
        {"a,y\n1,0\ncaf\xe9,1\n", ":3: this is not UTF-8"},
        {"a,b,y\n1,2,0\n3,4,1\n5,6", ":4: 2 cells"},
        {"a,b,y\n1,2,0\n\n3,4,1,7\n5,6,0\n", ":4: 4 cells"},
        {"a,y\n1,0\n2,\"1\n3,0\n", ":3: a quote is never closed"},
        {"a,y\n1,0\n2,1\noops,0\n4,1\n", ":4: 'oops' in column a"},
        {"a,y\n1,0\n2,1\ninf,0\n4,1\n", ":4: 'inf' in column a"},
        {"a,y\n1,0\n2,1\n3,O\n4,1\n5,0\n", ":4: 'O' in column y"},
        {"oops,1.5,2,cat\n1,2,3,dog\n4,5,6,cat\n7,8,9,dog\n", ":1: 'oops' in column 1"},
        {"a;y\n1,234;0\n2;1\n", "--decimal"},
        {"a;y\n1;2.581\n2;955\n", ":2: the point in '2.581'"},
        {"a,y\n1,0.5\n2,tbd\n3,1.5\n4,<5\n", ":3: the target y mixes numbers"},
        {"n,a,y\np,1,1\nq,2,1\np,3,2\nq,4,2\np,5,1\n,15,7\n", "last row holds totals"},
        {"1 2 0\n3 4 1\n5 6 0\n# that is all\n", ":4: 4 cells"},
        {"d,y\n01/02/2024,0\n03/04/2024,1\n", "--date-order"},
        {"n,a,y\np,1,0\nq,2,1\nTotal,3,1\n", ":4: this row holds totals"},
        {"a,y\n1,x\n2,x\n", "1 class"},
        {"y\n1\n2\n", "only one"},
    };
    for (size_t i = 0; i < COUNT(CASES); i++) {
        Sample sample = {0};
        assert_refused(sample_text(&sample, CASES[i][0]), CASES[i][1]);
        sample_free(&sample);
    }
}

TEST(numbers_round_as_strtod_does) {
    for (uint32_t i = 0; i < 300000; i++) {
        char text[64];
        const uint64_t digits = (uint64_t)random_bits(1, i) << 32 | random_bits(2, i);
        const int length =
            snprintf(text, sizeof text, "%lu.%0*lue%d", (unsigned long)(digits % 997),
                     (int)(i % 19), (unsigned long)(digits >> i % 64), (int)(i % 61) - 30);
        double value = 0;
        assert_ptr_equal(scan_number_in(text, text + length, '.', &value), text + length);
        assert_true(value == strtod(text, NULL));
    }
    static const char *const NOT_NUMBERS[] = {"-",     ".",     "1e", "1,23", "1.2.3",     "0x10",
                                              "1e999", "12 kg", "(1", "$",    "2024-01-31"};
    for (size_t i = 0; i < COUNT(NOT_NUMBERS); i++)
        assert_false(parse_number(NOT_NUMBERS[i], '.', &(double){0}));
}

/* Under ASan, a read past the end of the copy fails. */
TEST(a_long_run_of_zeros_is_read_within_its_bounds) {
    char *zeros = strdup("000000000000000000000000");
    double value = 1;
    assert_non_null(zeros);
    assert_true(parse_number(zeros, '.', &value) && value == 0);
    free(zeros);
}

static Status count_rows(const Examples *piece, void *context) {
    int64_t *counts = context;
    for (int32_t row = 0; row < examples_rows(piece).count; row++) {
        double target = 0;
        examples_targets(piece, row, &target);
        assert_true(target == (double)counts[0]++ + 0.5);
    }
    counts[1]++;
    return STATUS_OK;
}

TEST(a_large_file_reads_alike_on_any_threads_and_in_pieces) {
    enum { ROWS = 400000 };
    Text text = {0};
    text_add(&text, "a,b,y\n");
    for (int i = 0; i < ROWS; i++)
        text_add(&text, "%s%d,%s,%d.5\n", i % 1000 ? "" : "\n", i % 77, i % 7 ? "p" : "\"q\nr\"",
                 i);
    Sample samples[2] = {{.source.threads = 1}, {.source.threads = 5}};
    for (int i = 0; i < 2; i++) assert_ok(sample_text(&samples[i], text.chars));
    assert_true(dataset_fingerprint(samples[0].dataset) == dataset_fingerprint(samples[1].dataset));
    const MemoryFile file = memory_file(text.chars, text.length);
    const Source source = {.path = file.path};
    int64_t counts[2] = {0};
    assert_ok(examples_stream(&source, samples[0].training.encoding, WANT_TARGETS, count_rows,
                              counts, NULL));
    assert_int_equal(counts[0], ROWS);
    assert_true(counts[1] > 1);
    for (int i = 0; i < 2; i++) sample_free(&samples[i]);
    text_free(&text);
}

TEST(a_decimal_comma_locale_changes_nothing) {
    const char *file = "x,y\n0.12345678901234567890123,0.5\n2.5e-40,1.5\n7,0.5\n";
    char *texts[2];
    Text rows[2];
    succeed("localedef -i de_DE -f ISO-8859-1 ./comma");
    setenv("LOCPATH", ".", 1);
    for (int i = 0; i < 2; i++) {
        assert_non_null(setlocale(LC_NUMERIC, i ? "C" : "comma"));
        Sample sample = {.options.task = TASK_CLASSIFY};
        assert_ok(sample_text(&sample, file));
        json_t *json = encoding_to_json(sample.training.encoding);
        texts[i] = json_dumps(json, 0);
        rows[i] = encoded(&sample, file);
        json_decref(json);
        sample_free(&sample);
    }
    unsetenv("LOCPATH");
    assert_string_equal(texts[0], texts[1]);
    assert_string_equal(rows[0].chars, rows[1].chars);
    for (int i = 0; i < 2; i++) {
        free(texts[i]);
        text_free(&rows[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dialects_give_the_same_data),
        cmocka_unit_test(spaces_separate_numbers_beside_names_and_under_comments),
        cmocka_unit_test(a_comment_or_a_sparse_row_is_no_header_to_a_model),
        cmocka_unit_test(a_lone_column_keeps_its_blank_lines_when_loaded_whole),
        cmocka_unit_test(joined_files_of_words_lose_their_second_header),
        cmocka_unit_test(a_quoted_cell_may_look_like_rows),
        cmocka_unit_test(the_fast_path_and_the_parser_keep_out_of_each_others_rows),
        cmocka_unit_test(headers_are_told_from_data),
        cmocka_unit_test(a_first_row_of_0_1_far_from_the_rest_is_a_header),
        cmocka_unit_test(bad_text_is_refused_with_line_and_cause),
        cmocka_unit_test(numbers_round_as_strtod_does),
        cmocka_unit_test(a_long_run_of_zeros_is_read_within_its_bounds),
        cmocka_unit_test(a_large_file_reads_alike_on_any_threads_and_in_pieces),
        shell_test(a_decimal_comma_locale_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
