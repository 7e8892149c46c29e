/* IDX, NPY and LIBSVM files, and the scaling of arrays. */
#include <unistd.h>
#include <zlib.h>

#include "data/encode/baseline.h"
#include "tests/sample_checks.h"

#include "base/random.h"
#include "data/read/table.h"

static void assert_reads_as(const Text *file, int columns, const char *expected) {
    Encoding *identity = NULL;
    assert_ok(encoding_identity(&identity, columns, 1, &(DataOptions){.task = TASK_REGRESS}));
    Text rows = {0};
    assert_ok(sample_encode(&rows, identity, file->chars, file->length, WANT_INPUTS, NULL));
    assert_string_equal(rows.chars, expected);
    text_free(&rows);
    encoding_free(identity);
}

static Text npy(const char *descr, bool fortran, const char *shape, const void *bytes,
                size_t size) {
    char dict[118];
    snprintf(dict, sizeof dict, "{'descr': '%s', 'fortran_order': %s, 'shape': (%s), }", descr,
             fortran ? "True" : "False", shape);
    Text file = {0};
    add_npy_header(&file, dict);
    add_bytes(&file, bytes, size);
    return file;
}

static Text gzipped(const Text *plain) {
    const MemoryFile file = memory_file("", 0);
    gzFile stream = gzopen(file.path, "wb");
    assert_int_equal(gzwrite(stream, plain->chars, (unsigned)plain->length), plain->length);
    gzclose(stream);
    char bytes[4096];
    Text packed = {0};
    add_bytes(&packed, bytes, (size_t)pread(file.descriptor, bytes, sizeof bytes, 0));
    close(file.descriptor);
    return packed;
}

static void assert_file_refused(Text file, const char *labels, const char *cause) {
    Sample sample = {0};
    assert_refused(sample_prepare(&sample, file.chars, file.length, labels), cause);
    sample_free(&sample);
    text_free(&file);
}

TEST(every_dtype_reads_in_both_byte_orders) {
    static const struct {
        const char *code, *little, *expected;
    } CASES[] = {
        {"b1", "\1", "1\n"},
        {"u1", "\xfe", "254\n"},
        {"i1", "\xfe", "-2\n"},
        {"u2", "\xfe\xff", "65534\n"},
        {"i2", "\xfe\xff", "-2\n"},
        {"u4", "\0\0\0\x80", "2.14748365e+09\n"},
        {"i4", "\xfe\xff\xff\xff", "-2\n"},
        {"u8", "\0\0\0\0\0\0\0\x80", "9.22337204e+18\n"},
        {"i8", "\xfe\xff\xff\xff\xff\xff\xff\xff", "-2\n"},
        {"f2", "\0\xbe", "-1.5\n"},
        {"f4", "\0\0\xc0\xbf", "-1.5\n"},
        {"f8", "\0\0\0\0\0\0\xf8\xbf", "-1.5\n"},
    };
    for (size_t i = 0; i < 2 * COUNT(CASES); i++) {
        const char *code = CASES[i / 2].code;
        const size_t size = (size_t)(code[1] - '0');
        const char descr[] = {"<>"[i % 2], code[0], code[1], 0};
        char bytes[8];
        for (size_t k = 0; k < size; k++) bytes[k] = CASES[i / 2].little[i % 2 ? size - 1 - k : k];
        Text file = npy(descr, false, "1,", bytes, size);
        assert_reads_as(&file, 1, CASES[i / 2].expected);
        text_free(&file);
    }
}

TEST(fortran_order_flattens_as_c_order_does) {
    const uint8_t cells[] = {0, 6, 3, 9, 1, 7, 4, 10, 2, 8, 5, 11};
    Text file = npy("|u1", true, "2, 2, 3", cells, sizeof cells);
    assert_reads_as(&file, 6, "0 1 2 3 4 5\n6 7 8 9 10 11\n");
    text_free(&file);
}

TEST(idx_reads_plain_and_gzipped_with_one_fingerprint) {
    Text file = {0};
    add_bytes(&file, "\0\0\x0b\3\0\0\0\2\0\0\0\1\0\0\0\2\0\1\xff\xfe\1\0\0\4", 24);
    Text packed = gzipped(&file);
    assert_reads_as(&file, 2, "1 -2\n256 4\n");
    assert_reads_as(&packed, 2, "1 -2\n256 4\n");
    Sample samples[3] = {0};
    assert_ok(sample_prepare(&samples[0], file.chars, file.length, "0\n1\n"));
    assert_ok(sample_prepare(&samples[1], packed.chars, packed.length, "0\n1\n"));
    assert_ok(sample_prepare(&samples[2], file.chars, file.length, "1\n0\n"));
    assert_true(dataset_fingerprint(samples[0].dataset) == dataset_fingerprint(samples[1].dataset));
    assert_true(dataset_fingerprint(samples[0].dataset) != dataset_fingerprint(samples[2].dataset));
    for (int i = 0; i < 3; i++) sample_free(&samples[i]);
    packed.length -= 3;
    assert_file_refused(packed, "0\n1\n", "gzip data is truncated");
    assert_file_refused(file, NULL, "--labels");
}

TEST(bad_arrays_are_refused_by_cause) {
    const float cells[] = {1, 2, 3, NAN, 5, 6};
    assert_file_refused(npy("<f4", false, "3, 2", cells, 24), NULL, "row 2, column 2 is NaN");
    assert_file_refused(npy("<f4", false, "3, 2", cells, 20), NULL, "truncated");
    assert_file_refused(npy("<f4", false, "1, 2", cells, 12), NULL, "holds more");
    assert_file_refused(npy("<f4", false, "0, 2", cells, 0), NULL, "no rows");
    assert_file_refused(npy("<f4", false, "1099511627776,", cells, 8), NULL, "limits");
    assert_file_refused(npy("<f4", false, "-1, 2", cells, 8), NULL, "no valid shape");
    assert_file_refused(npy("|O", false, "2,", cells, 8), NULL, "dtype '|O'");
    assert_file_refused(npy("<c8", false, "1,", cells, 8), NULL, "dtype '<c8'");
    assert_file_refused(npy("<f4", false, "3, 1", cells, 12), "0\n1\n", "has only 2 rows");
    assert_file_refused(npy("<f4", false, "2, 1", cells, 8), "0\n1\n0\n", "has only 2 rows");
    Text absurd = npy("<f4", false, "1048576, 1048576", cells, 8);
    assert_file_refused(gzipped(&absurd), NULL, "truncated");
    assert_file_refused(absurd, NULL, "truncated");
}

static Status count_in_order(const Examples *piece, void *context) {
    int32_t *counts = context;
    const Rows rows = examples_rows(piece);
    float x[PAD];
    for (int32_t row = 0; row < rows.count; row++) {
        rows.fill(rows.source, &row, 1, x, NULL);
        assert_true(x[0] == (float)counts[0]++);
    }
    counts[1]++;
    return STATUS_OK;
}

TEST(a_large_array_is_mapped_whole_or_in_pieces) {
    enum { ROWS = 600000, COLUMNS = 7 };
    static float cells[ROWS][COLUMNS];
    for (int i = 0; i < ROWS; i++) cells[i][0] = (float)i;
    Text file = npy("<f4", false, "600000, 7", cells, sizeof cells);
    Sample sample = {.options = {.task = TASK_REGRESS, .fourier = 1}};
    assert_ok(sample_prepare(&sample, file.chars, file.length, NULL));
    assert_non_null(sample.dataset->main.mapping);
    assert_true(sample.training.encoding->feature->code.turns[0] == 0.5 / (ROWS - 1));
    sample_free(&sample);

    Encoding *identity = NULL;
    assert_ok(encoding_identity(&identity, COLUMNS, 1, &(DataOptions){.task = TASK_REGRESS}));
    const MemoryFile stored = memory_file(file.chars, file.length);
    int32_t counts[2] = {0};
    assert_ok(examples_stream(&(Source){.path = stored.path}, identity, WANT_INPUTS, count_in_order,
                              counts, NULL));
    assert_int_equal(counts[0], ROWS);
    assert_true(counts[1] > 1);
    close(stored.descriptor);
    encoding_free(identity);
    text_free(&file);

    cells[299999][3] = cells[500000][0] = INFINITY;
    assert_file_refused(npy("<f4", false, "600000, 7", cells, sizeof cells), NULL,
                        "row 300000, column 4 is infinite");
}

TEST(libsvm_rows_are_sparse_and_labels_numeric) {
    Sample sample = {.options = {.target = "label", .unscaled = true}};
    assert_ok(sample_text(&sample, "# a comment\n-1\n+1 1:0.5 3:2 # note\r\n1.0 qid:7 2:-1\n"));
    assert_int_equal(sample.training.encoding->outputs, 2);
    assert_string_equal(encoding_output_name(sample.training.encoding, 1), "1");
    assert_encodes_as(&sample, "1 2:4\n", "0 4 0\n");
    const char *wider = "1 0:9 3:4 8:1\n";
    Text rows = {0};
    assert_ok(sample_encode(&rows, sample.training.encoding, wider, strlen(wider), WANT_TARGETS,
                            &sample.notes));
    assert_string_equal(rows.chars, "0 0 4\n");
    assert_mentions(sample.notes.chars, "ignored 2 values");
    text_free(&rows);
    sample_free(&sample);

    assert_ok(sample_text(&sample, "0 0:1 1:2\n1 1:3\n"));
    assert_encodes_as(&sample, "1 1:4\n", "0 4\n");
    sample_free(&sample);
    static const char *const BAD[][2] = {{"0 1:1\n1 3:1 2:1\n", ":2: '2:1' is not in rising"},
                                         {"0 1:1\n1 1:nan\n", ":2: '1:nan'"},
                                         {"0 1:1\n1 1099511627776:1\n", "limit"},
                                         {"0 1:1\ncat 1:1\n", ":2: 'cat'"}};
    for (size_t i = 0; i < COUNT(BAD); i++) {
        assert_refused(sample_text(&sample, BAD[i][0]), BAD[i][1]);
        sample_free(&sample);
    }
}

TEST(libsvm_inputs_are_the_indices_that_occur) {
    Sample sample = {0};
    assert_ok(sample_text(&sample, "1 1:2 500:-4\n0 500:-2 1048575:6\n"));
    assert_int_equal(sample.training.encoding->inputs, 3);
    assert_encodes_as(&sample, "0 1:3\n0 7:9 500:-3 1048575:9\n", "2 3 -1\n-1 0 2\n");
    Text notes = {0};
    const char *unknown = "1 2:1 500:1 501:1\n";
    assert_ok(sample_encode(NULL, sample.training.encoding, unknown, strlen(unknown), WANT_INPUTS,
                            &notes));
    assert_mentions(notes.chars, "ignored 2 values");
    text_free(&notes);

    /* A model that has every index, as version 1 gave it, keeps them all when it trains on. */
    Encoding *wide = NULL;
    assert_ok(encoding_identity(&wide, 5000, 2, &(DataOptions){.task = TASK_CLASSIFY}));
    sample_free(&sample);
    sample.kept = wide;
    assert_ok(sample_text(&sample, "1 1:2\n0 5000:6\n"));
    static float x[5000 + PAD];
    const Rows rows = examples_rows(sample.training.train);
    rows.fill(rows.source, (const int32_t[]){1}, 1, x, NULL);
    assert_true(x[0] == 0 && x[4999] == 6);
    sample_free(&sample);
    encoding_free(wide);

    sample = (Sample){0};
    assert_ok(sample_text(&sample, "1 1:2\n0 900:6\n"));
    assert_int_equal(sample.training.encoding->inputs, 900);
    sample_free(&sample);
}

/* Each row has `per_row` indices that no other row has. */
static Status prepare_sparse(int rows, int per_row) {
    Text file = {0};
    for (int row = 0; row < rows; row++) {
        text_add(&file, "\n%d", row % 2);
        for (int i = 1; i <= per_row; i++) text_add(&file, " %d:1", row * per_row + i);
    }
    Sample sample = {0};
    const Status status = sample_text(&sample, file.chars);
    sample_free(&sample);
    text_free(&file);
    return status;
}

TEST(libsvm_is_refused_only_when_both_wide_and_sparse) {
    assert_ok(prepare_sparse(65536, 1));
    assert_ok(prepare_sparse(500, 140));
    assert_refused(prepare_sparse(65537, 1), "Past 65536 indices, the limit is 1 value in 500");
    assert_refused(prepare_sparse(501, 140), "too sparse");
}

TEST(names_match_in_any_case_unless_that_is_ambiguous) {
    Sample sample = {.options.unscaled = true};
    assert_ok(sample_text(&sample, "ab,t,T,y\n1,2,3,0.5\n4,6,9,1.5\n"));
    assert_encodes_as(&sample, "T,t,AB\n3,2,1\n", "1 2 3\n");
    assert_encodes_as(&sample, "AB,t,T,Ab\n1,2,3,4\n", "1 2 3\n");
    static const char *const BAD[][2] = {{"T,ab\n3,1\n", "no column 't'"},
                                         {"t,T,AB,Ab\n1,2,3,4\n", "no column 'ab'"}};
    for (size_t i = 0; i < COUNT(BAD); i++)
        assert_refused(sample_encode(NULL, sample.training.encoding, BAD[i][0], strlen(BAD[i][0]),
                                     WANT_INPUTS, NULL),
                       BAD[i][1]);
    sample_free(&sample);
}

enum { ROWS = 1000, COLUMNS = 48 };

static Sample prepare_arrays(const void *values, CellType type, const int32_t *labels,
                             DataOptions options) {
    Sample sample = {0};
    assert_ok(dataset_from_arrays(&sample.dataset, ROWS, &(Array){values, type, COLUMNS},
                                  &(Array){labels, CELL_I32, 1}));
    assert_ok(training_prepare(&sample.training, sample.dataset, NULL, NULL, &options, NULL));
    return sample;
}

TEST(a_nearly_constant_pixel_stays_faint) {
    static uint8_t pixels[ROWS][COLUMNS];
    static int32_t labels[ROWS] = {1};
    for (int i = 0; i < ROWS * COLUMNS; i++)
        pixels[i / COLUMNS][i % COLUMNS] = i % COLUMNS < 2 ? i == 0 : (uint8_t)random_bits(1, i);
    Sample sample = prepare_arrays(pixels, CELL_U8, labels, (DataOptions){0});
    double bright[COLUMNS] = {255, 255, 255};
    float x[COLUMNS];
    sample_encode_row(sample.training.encoding, x, bright);
    assert_true(x[0] > 1 && x[0] < 4);
    assert_true(x[1] == 0);
    assert_float_equal(x[2], 1.73, 0.15);
    sample_free(&sample);
}

TEST(no_column_loses_its_resolution) {
    static double values[ROWS][COLUMNS];
    static int32_t labels[ROWS] = {1};
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        const int column = i % COLUMNS;
        const double sign = i / COLUMNS % 2 ? 1 : -1;
        values[i / COLUMNS][column] = column == 0 ? 1e15 + sign : sign * pow(10, 12 * column - 290);
    }
    Sample sample =
        prepare_arrays(values, CELL_F64, labels, (DataOptions){.bins = -1, .unsquashed = true});
    const Rows rows = examples_rows(sample.training.train);
    float x[2][COLUMNS];
    rows.fill(rows.source, (const int32_t[]){0, 1}, 2, x[0], NULL);
    for (int i = 0; i < COLUMNS; i++) {
        assert_float_equal(x[0][i], -1, 1e-6);
        assert_float_equal(x[1][i], 1, 1e-6);
    }
    sample_free(&sample);
}

TEST(the_split_is_stratified_seeded_and_unseen_by_the_fit) {
    static double values[ROWS][COLUMNS];
    static int32_t labels[ROWS];
    for (int i = 0; i < ROWS; i++) {
        values[i][0] = i;
        labels[i] = i < 900 ? 0 : i < 999 ? 1 : 2;
    }
    double centers[3];
    for (int run = 0; run < 3; run++) {
        Sample sample = prepare_arrays(
            values, CELL_F64, labels,
            (DataOptions){.bins = -1, .unsquashed = true, .val_split = 0.2, .seed = run / 2});
        int held[3] = {0};
        for (int32_t i = 0; i < examples_rows(sample.training.validate).count; i++)
            held[examples_label(sample.training.validate, i)]++;
        assert_memory_equal(held, ((int[]){180, 20, 0}), sizeof held);
        const Rows train = examples_rows(sample.training.train);
        assert_int_equal(train.count, 800);
        double sum = 0;
        for (int32_t i = 0; i < train.count; i++) {
            float x[COLUMNS];
            train.fill(train.source, &i, 1, x, NULL);
            sum += x[0];
        }
        assert_float_equal(sum, 0, 1e-3);
        centers[run] = sample.training.encoding->feature->code.center;

        double baseline = 0;
        assert_ok(training_baseline(&sample.training, &baseline));
        assert_float_equal(baseline, 0.9, 1e-9);
        sample_free(&sample);
    }
    assert_true(centers[0] == centers[1] && centers[1] != centers[2]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_dtype_reads_in_both_byte_orders),
        cmocka_unit_test(fortran_order_flattens_as_c_order_does),
        cmocka_unit_test(idx_reads_plain_and_gzipped_with_one_fingerprint),
        cmocka_unit_test(bad_arrays_are_refused_by_cause),
        cmocka_unit_test(a_large_array_is_mapped_whole_or_in_pieces),
        cmocka_unit_test(libsvm_rows_are_sparse_and_labels_numeric),
        cmocka_unit_test(libsvm_inputs_are_the_indices_that_occur),
        cmocka_unit_test(libsvm_is_refused_only_when_both_wide_and_sparse),
        cmocka_unit_test(names_match_in_any_case_unless_that_is_ambiguous),
        cmocka_unit_test(a_nearly_constant_pixel_stays_faint),
        cmocka_unit_test(no_column_loses_its_resolution),
        cmocka_unit_test(the_split_is_stratified_seeded_and_unseen_by_the_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
