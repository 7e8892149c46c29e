/* Tables and models in memory. tests/python covers the Arrow types, with real exporters. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "data/read/arrow.h"
#include "tests/library_rows.h"

enum { COLUMNS = 3, BATCH_ROWS = ROWS / 2 };
static const char *const COLOURS[] = {"red", "green", "NA"};

/* A stream of two batches, as a C program with no Arrow library would make it: the columns size,
 * colour and level. Every seventh size is null. */
typedef struct {
    ArrowArrayStream stream;
    ArrowSchema schemas[COLUMNS], *schema_list[COLUMNS];
    ArrowArray arrays[COLUMNS], *array_list[COLUMNS];
    const void *buffers[COLUMNS][3];
    double size[ROWS], level[ROWS];
    uint8_t valid[ROWS / 8];
    int32_t offsets[ROWS + 1];
    char text[6 * ROWS];
    int sent, lent, failure;
} Exporter;

static void release_schema(ArrowSchema *schema) {
    ((Exporter *)schema->private_data)->lent--;
    schema->release = NULL;
}

static void release_batch(ArrowArray *batch) {
    ((Exporter *)batch->private_data)->lent--;
    batch->release = NULL;
}

static int get_schema(ArrowArrayStream *stream, ArrowSchema *schema) {
    Exporter *own = stream->private_data;
    own->lent++;
    *schema = (ArrowSchema){"+s", .n_children = COLUMNS, own->schema_list,
                            .release = release_schema, own};
    return 0;
}

static int get_next(ArrowArrayStream *stream, ArrowArray *batch) {
    Exporter *own = stream->private_data;
    *batch = (ArrowArray){0};
    if (own->sent == ROWS) return own->failure;
    own->lent++;
    *batch = (ArrowArray){BATCH_ROWS,
                          .offset = own->sent,
                          .n_children = COLUMNS,
                          .children = own->array_list,
                          .release = release_batch,
                          own};
    own->sent += BATCH_ROWS;
    return 0;
}

static const char *no_message(ArrowArrayStream *stream) { return (void)stream, NULL; }
static void release_stream(ArrowArrayStream *stream) { stream->release = NULL; }

/* Also writes the same rows to t.csv. */
static void export_rows(Exporter *own) {
    *own = (Exporter){
        .stream = {get_schema, get_next, no_message, release_stream, own},
        .schemas = {{.format = "g", "size"}, {.format = "u", "colour"}, {.format = "g", "level"}},
        .buffers = {{own->valid, own->size}, {NULL, own->offsets, own->text}, {NULL, own->level}}};
    for (int i = 0; i < COLUMNS; i++) {
        own->arrays[i] =
            (ArrowArray){ROWS, -1, .n_buffers = i == 1 ? 3 : 2, .buffers = own->buffers[i]};
        own->schema_list[i] = &own->schemas[i];
        own->array_list[i] = &own->arrays[i];
    }
    FILE *file = fopen("t.csv", "w");
    fputs("size,colour,level\n", file);
    for (int r = 0; r < ROWS; r++) {
        const char *colour = COLOURS[labels[r]];
        own->size[r] = x[r][0];
        own->level[r] = targets[r][0];
        own->valid[r / 8] |= (r % 7 != 0) << r % 8;
        own->offsets[r + 1] = (int32_t)(stpcpy(own->text + own->offsets[r], colour) - own->text);
        if (r % 7) fprintf(file, "%.17g", own->size[r]);
        fprintf(file, ",%s,%.17g\n", colour, own->level[r]);
    }
    assert_int_equal(fclose(file), 0);
}

static mlpc_status read_exporter(mlpc_data **data, Exporter *own) {
    const mlpc_status status =
        mlpc_data_from_tables(data, &(mlpc_table){.stream = &own->stream}, NULL, NULL, NULL);
    assert_int_equal(own->lent, 0);
    return status;
}

static mlpc_model *model_of_stream(const char *words) {
    Exporter own;
    mlpc_data *data = NULL;
    export_rows(&own);
    OK(read_exporter(&data, &own));
    return trained(data, words, NULL, NULL);
}

static void test_a_stream_gives_what_its_csv_does(void **state) {
    (void)state;
    mlpc_model *model = model_of_stream("steps 20");
    assert_same_weights(model, trained(NULL, "steps 20 data t.csv", NULL, NULL));
}

static void export_faulty(Exporter *own, int fault) {
    export_rows(own);
    if (fault == 0) own->arrays[2].length--;
    if (fault == 1) own->buffers[1][1] = NULL;
    if (fault == 2) own->schemas[0].format = "+l";
    if (fault == 3) own->failure = EIO;
    if (fault == 4) own->stream.release = NULL;
}

static void test_a_faulty_stream_is_refused(void **state) {
    (void)state;
    mlpc_model *model = model_of_stream("steps 2");
    const char *const MESSAGES[] = {"does not fit", "does not fit", "'+l'", "stream failed",
                                    "was released"};
    for (int fault = 0; fault < 5; fault++) {
        Exporter own;
        mlpc_data *data = NULL;
        export_faulty(&own, fault);
        assert_int_not_equal(read_exporter(&data, &own), MLPC_OK);
        assert_null(data);
        assert_non_null(strstr(mlpc_error(), MESSAGES[fault]));
        export_faulty(&own, fault);
        const mlpc_table table = {.stream = &own.stream};
        assert_int_not_equal(mlpc_predict_table(model, &table, NULL, NULL, NULL), MLPC_OK);
        assert_non_null(strstr(mlpc_error(), MESSAGES[fault]));
        assert_int_equal(own.lent, 0);
    }
    mlpc_model_free(model);
}

static void test_rows_come_in_numbers(void **state) {
    (void)state;
    mlpc_model *model = model_of_stream("steps 2 folds 2");
    mlpc_settings *settings = settings_of("data t.csv");
    double *rows = NULL, *again = NULL;
    size_t count = 0;
    OK(mlpc_input_rows(model, NULL, settings, &rows, &count));
    assert_int_equal(count, ROWS);
    for (size_t r = 0; r < ROWS; r++) {
        const char *colour = labels[r] == 2 ? "" : COLOURS[labels[r]];
        assert_true(r % 7 ? rows[2 * r] == x[r][0] : isnan(rows[2 * r]));
        assert_true(rows[2 * r + 1] == mlpc_category(model, 1, colour));
    }
    mlpc_data *data = NULL;
    const mlpc_table with_gaps = {NULL, {rows, MLPC_DOUBLE, 2}, 1};
    OK(mlpc_data_from_tables(&data, &with_gaps, NULL, model, NULL));
    OK(mlpc_input_rows(model, data, NULL, &again, &count));
    assert_true(count == 1 && isnan(again[0]));
    mlpc_data_free(data);
    mlpc_free(again);
    mlpc_free(rows);
    assert_int_equal(mlpc_input_rows(model, NULL, NULL, &rows, &count), MLPC_USAGE);
    mlpc_settings_free(settings);
    mlpc_model_free(model);
}

static void test_a_model_goes_to_bytes_and_back(void **state) {
    (void)state;
    mlpc_model *model = model_of_stream("steps 2 members 2"), *copy = NULL;
    void *bytes = NULL;
    size_t size = 0;
    OK(mlpc_model_to_bytes(model, &bytes, &size));
    for (size_t cut = 0; cut < size; cut = 2 * cut + 1)
        assert_int_equal(mlpc_model_from_bytes(&copy, bytes, cut, NULL), MLPC_DATA);
    assert_int_equal(mlpc_model_from_bytes(&copy, bytes, (size_t)-1, NULL), MLPC_USAGE);
    OK(mlpc_model_from_bytes(&copy, bytes, size, NULL));
    mlpc_free(bytes);
    OK(mlpc_model_save(model, "a", false));
    OK(mlpc_model_save(copy, "b", false));
    succeed("cmp a b && test $(wc -c < a) = %zu", size);
    assert_same_weights(model, copy);
}

static void test_the_layers_give_the_prediction(void **state) {
    (void)state;
    mlpc_model *model = trained(array_data(false), "steps 2 plain yes hidden none", NULL, NULL);
    mlpc_net net;
    mlpc_layer layer;
    char *json = NULL;
    float y[OUTPUTS];
    OK(mlpc_model_net(model, 0, &net));
    OK(mlpc_model_layer(model, 0, 0, &layer));
    OK(mlpc_predict(model, y, x[0], 1));
    assert_true(net.layers == 1 && net.share == 1 && layer.outputs == OUTPUTS);
    for (int out = 0; out < OUTPUTS; out++) {
        float sum = layer.bias[out];
        for (int i = 0; i < layer.inputs; i++)
            sum += layer.weight[out * layer.stride + i] * x[0][i];
        assert_true(fabsf(sum - y[out]) < 1e-6F);
    }
    assert_int_equal(mlpc_model_net(model, 1, &net), MLPC_USAGE);
    assert_int_equal(mlpc_model_layer(model, 0, 1, &layer), MLPC_USAGE);
    assert_int_equal(mlpc_model_encoding(model, -1, &json), MLPC_USAGE);
    OK(mlpc_model_encoding(model, 0, &json));
    assert_non_null(strstr(json, "\"task\":\"regress\""));
    mlpc_free(json);
    mlpc_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        shell_test(test_a_stream_gives_what_its_csv_does),
        shell_test(test_a_faulty_stream_is_refused),
        shell_test(test_rows_come_in_numbers),
        shell_test(test_a_model_goes_to_bytes_and_back),
        shell_test(test_the_layers_give_the_prediction),
    };
    return cmocka_run_group_tests(tests, make_rows, NULL);
}
