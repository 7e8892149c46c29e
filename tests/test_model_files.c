/* Model and checkpoint files: old ones, other tools' and damaged ones. */
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "mlpc.h"
#include "tests/shell.h"
#include "train/checkpoint.h"

#define COPY_FIXTURES "cp \"$REPO\"/tests/fixtures/v1/* ."

static void write_tensors(const char *header, const void *data, size_t size) {
    FILE *file = fopen("m", "w");
    assert_non_null(file);
    const uint64_t length = strlen(header);
    fwrite(&length, sizeof length, 1, file);
    for (const char *c = header; *c; c++) fputc(*c == '\'' ? '"' : *c, file);
    fwrite(data, 1, size, file);
    fclose(file);
}

#define TENSOR(name, dtype, shape, begin, end)                                                     \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" #begin "," #end "]}"
#define BIAS TENSOR("0.bias", "F32", "1", 0, 4)

static void test_reads_a_state_dict_of_any_float_type(void **state) {
    (void)state;
    /* relu(2 a - b + 0.5) x 3 - 1, with layer 10 listed before layer 9 and nothing aligned. */
    const struct __attribute__((packed)) {
        uint16_t half[2], brain;
        double wide;
        float single;
    } data = {{0x4000, 0xbc00}, 0x3f00, 3, -1};
    // clang-format off
    write_tensors("{" TENSOR("fc10.weight", "F64", "1,1", 6, 14) ","
                      TENSOR("fc10.bias", "F32", "1", 14, 18) ","
                      TENSOR("fc9.weight", "F16", "1,2", 0, 4) ","
                      TENSOR("fc9.bias", "BF16", "1", 4, 6) ",'__metadata__':{'format':'pt'}}",
                  &data, sizeof data);
    // clang-format on
    expect(2, "--activation", "mlpc info m");
    expect(0, "\n15.5\n-1\n", "printf '4,3\\n1,7\\n' | mlpc predict m - --activation relu");
}

static void test_refuses_wrong_headers(void **state) {
    (void)state;
    // clang-format off
    static const char *const cases[][2] = {
        {"{" BIAS "," TENSOR("0.weight", "F32", "1048576,1048576", 4, 4398046511108) "}", "claims"},
        {"{" BIAS "," TENSOR("0.weight", "F32", "1048576,1048576", 4, 8) "}", "does not match"},
        {"{" BIAS "," TENSOR("0.weight", "F32", "4294967297,1", 4, 8) "}", "wide"},
        {"{" BIAS "," TENSOR("0.weight", "F32", "1,1", 0, 8) "}", "overlap"},
        {"{" BIAS "," TENSOR("0.weight", "F32", "1,1", 8, 4) "}", "data_offsets"},
        {"{" BIAS "," TENSOR("0.weight", "I32", "1,1", 4, 8) "}", "I32"},
        {"{" BIAS "," TENSOR("0.weight", "F32", "1,1,1", 4, 8) "}", "linear layer"},
        {"{" BIAS "," TENSOR("0.weight", "F32", "1,1", 4, 8) "}", "not finite"},
        {"{" BIAS "," TENSOR("1.weight", "F32", "1,1", 4, 8) "}", "no tensor 1.bias"},
        {"{" BIAS "," TENSOR("weight", "F32", "1,1", 4, 8) "}", "no numbered layers"},
        {"{" BIAS "," TENSOR("0.weight", "F32", "1,1", 4, 8) "," TENSOR("x", "F32", "0", 8, 8) "}",
         "besides"},
        {"{" BIAS "," BIAS "}", "duplicate"},
        {"[1, 2]", "not a safetensors"},
    };
    // clang-format on
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_tensors(cases[i][0], (float[]){0, NAN}, 2 * sizeof(float));
        expect(1, cases[i][1], "mlpc info m --activation gelu");
    }
    expect(1, "too short", ": > m; mlpc info m");
}

static void test_opens_the_first_releases_files(void **state) {
    (void)state;
    const char *gap =
        succeed(COPY_FIXTURES
                "; mlpc predict . table.csv | paste -d, - predictions.csv | awk -F, '$1 != $4"
                " { gap = 1 } NR > 1 { gap += ($2 - $5) ^ 2 } END { print NR, \"gap\", gap }'");
    assert_true(number_after(gap, "41 gap") < 1e-10);
    const double loss = number_after(succeed("mlpc eval . table.csv"), "loss");
    expect(0, "resuming after step 10", "rm model.safetensors; mlpc train --resume . table.csv");
    assert_true(fabs(number_after(succeed("mlpc eval . table.csv"), "loss") / loss - 1) < 1e-3);
}

/* Two folds of two members each, with quantiles and row weights, on version 1's table. */
static void test_opens_a_version_2_model_of_several_members(void **state) {
    (void)state;
    const char *gap = succeed(
        "cp \"$REPO\"/tests/fixtures/v1/table.csv \"$REPO\"/tests/fixtures/v2/* .;"
        " mlpc predict . table.csv | paste -d, - predictions.csv | awk -F, 'NR > 1"
        " { gap += ($1 / $3 - 1) ^ 2 + ($2 / $4 - 1) ^ 2 } END { print NR, \"gap\", gap }'");
    assert_true(number_after(gap, "41 gap") < 1e-10);
}

/* Two rates on two folds, stopped with one member finished, one in training and two waiting. */
static void test_resumes_a_version_2_checkpoint_of_several_members(void **state) {
    (void)state;
    expect(0, "resuming after step",
           "cp \"$REPO\"/tests/fixtures/v1/table.csv .;"
           " cp \"$REPO\"/tests/fixtures/v2/stopped.safetensors checkpoint.safetensors;"
           " mlpc train --resume . table.csv --device cpu");
    const char *gap = succeed(
        "paste -d, out_of_fold.csv \"$REPO\"/tests/fixtures/v2/out_of_fold.csv | awk -F, 'NR > 1"
        " { gap += ($2 - $5) ^ 2 + ($3 / $6 - 1) ^ 2 } END { print NR, \"gap\", gap }'");
    assert_true(number_after(gap, "41 gap") < 1e-8);
}

static void test_refuses_newer_versions(void **state) {
    (void)state;
    succeed(COPY_FIXTURES "; sed -i 's/\\(\"mlpc_[a-z]*\":\"\\)1/\\13/' *.safetensors");
    expect(1, "version 3, and this mlpc reads up to 2", "mlpc info .");
    expect(1, "version 3, and this mlpc reads up to 2", "mlpc train --resume .");
}

typedef struct {
    uint8_t bytes[1 << 14];
    size_t size;
} Bytes;

static void read_fixture(Bytes *file, const char *name) {
    succeed(COPY_FIXTURES);
    FILE *stream = fopen(name, "r");
    assert_non_null(stream);
    file->size = fread(file->bytes, 1, sizeof file->bytes, stream);
    assert_true(feof(stream));
    fclose(stream);
}

static void write_bytes(const Bytes *file, size_t size) {
    remove("m"); /* truncating in place makes some file systems flush */
    FILE *stream = fopen("m", "w");
    assert_non_null(stream);
    fwrite(file->bytes, 1, size, stream);
    fclose(stream);
}

static Status load_checkpoint(const Bytes *file, size_t size) {
    write_bytes(file, size);
    Checkpoint checkpoint;
    const Status status = checkpoint_load(&checkpoint, "m");
    checkpoint_free(&checkpoint);
    return status;
}

static void test_any_flip_or_cut_of_a_checkpoint_is_caught(void **state) {
    (void)state;
    static Bytes file;
    read_fixture(&file, "checkpoint.safetensors");
    assert_int_equal(load_checkpoint(&file, file.size), STATUS_OK);
    for (uint32_t at = 0; at < file.size; at++) {
        const uint8_t bit = (uint8_t)(1 << random_bits(1, at) % 8);
        file.bytes[at] ^= bit;
        assert_int_equal(load_checkpoint(&file, file.size), STATUS_DATA);
        file.bytes[at] ^= bit;
        if (at % 7 == 0) assert_int_equal(load_checkpoint(&file, at), STATUS_DATA);
    }
}

/* A model has no checksum, so a changed header must be refused or give a model that works. */
static void test_a_mangled_model_is_refused_or_works(void **state) {
    (void)state;
    static Bytes original, file;
    read_fixture(&original, "model.safetensors");
    uint64_t header = 0;
    memcpy(&header, original.bytes, sizeof header);
    int opened = 0, refused = 0;
    for (uint32_t trial = 0; trial < 3000; trial++) {
        static const char symbols[] = "0123456789-.e,\"[]{}";
        file = original;
        file.bytes[8 + random_bits(1, trial) % header] =
            (uint8_t)symbols[random_bits(2, trial) % (sizeof symbols - 1)];
        write_bytes(&file, file.size);
        mlpc_model *model = NULL;
        const mlpc_status status = mlpc_model_load(&model, "m", NULL);
        assert_true(status == MLPC_OK || status == MLPC_DATA);
        status ? refused++ : opened++;
        float y[2];
        if (model) assert_int_equal(mlpc_predict(model, y, (float[]){0.5F, 50, 1}, 1), MLPC_OK);
        mlpc_model_free(model);
    }
    assert_true(opened > 100 && refused > 100);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        shell_test(test_reads_a_state_dict_of_any_float_type),
        shell_test(test_refuses_wrong_headers),
        shell_test(test_opens_the_first_releases_files),
        shell_test(test_opens_a_version_2_model_of_several_members),
        shell_test(test_resumes_a_version_2_checkpoint_of_several_members),
        shell_test(test_refuses_newer_versions),
        shell_test(test_any_flip_or_cut_of_a_checkpoint_is_caught),
        shell_test(test_a_mangled_model_is_refused_or_works),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
