/* mlpc predict: CSV on stdout, or an NPY file. */
#include <csv.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/digits.h"
#include "base/printable.h"
#include "cli/cli.h"

enum { BLOCK_ROWS = 512, BLOCK_FLOATS = 16384, NPY_HEADER_BYTES = 128 };

typedef struct {
    const mlpc_model *model;
    const mlpc_settings *settings;
    mlpc_shape shape;
    FILE *out;
    size_t rows;
    bool out_of_fold;
    mlpc_copies copies; /* of the batch in hand */
} Output;

/* What follows the sign in -1, +2.5e-3, -1,000, -$4 or -5%. */
static bool is_unsigned_number(const char *text) {
    text += *text == '$';
    const size_t digits = strspn(text, "0123456789.,");
    text += digits;
    if (*text == 'e' || *text == 'E') {
        text += 1 + (text[1] == '+' || text[1] == '-');
        if (!isdigit((unsigned char)*text)) return false;
        text += strspn(text, "0123456789");
    }
    return digits > 0 && !text[*text == '%'];
}

/* Whether a spreadsheet would evaluate the text. Signed numbers, and labels such as "-", "++" and
 * "+/-" that have nothing to operate on, are safe as they are. */
static bool is_formula(const char *text) {
    text += strspn(text, " \t\r\n");
    if (!*text || !strchr("=+-@", *text) || !text[1]) return false;
    if (*text == '=' || *text == '@') return true;
    return text[strspn(text, "+-/")] && !is_unsigned_number(text + 1);
}

static void put_text(FILE *out, const char *prefix, const char *name) {
    char *text = printable_copy(name), *cell = NULL;
    if (!text) exit(complain(EXIT_FAILURE, "out of memory"));
    if (!*prefix && is_formula(text)) prefix = "'";
    if (*text && !strpbrk(text, ",\"\r\n") && *text != ' ' && text[strlen(text) - 1] != ' ') {
        fputs(prefix, out);
        fputs(text, out);
    } else {
        const int length = asprintf(&cell, "%s%s", prefix, text);
        if (length < 0) exit(complain(EXIT_FAILURE, "out of memory"));
        csv_fwrite(out, cell, (size_t)length);
    }
    free(cell);
    free(text);
}

/* The columns before the numbers: a classifier's class, or each label. */
static int label_columns(const mlpc_shape *shape) {
    return shape->classify || shape->multilabel ? shape->targets : 0;
}

/* Whether one of the predictions' columns has this name. */
static bool is_predicted(const Output *output, const char *name) {
    const int labels = label_columns(&output->shape);
    for (int i = 0; i < labels; i++)
        if (!strcmp(name, mlpc_target_name(output->model, i))) return true;
    if (labels && strncmp(name, "p_", 2) != 0) return false;
    for (int i = 0; i < output->shape.outputs; i++)
        if (!strcmp(name + (labels ? 2 : 0), mlpc_output_name(output->model, i))) return true;
    return false;
}

static void put_header(const Output *output) {
    const int labels = label_columns(&output->shape);
    if (output->out_of_fold) fputs("row,fold,", output->out);
    for (int i = 0; i < output->copies.columns; i++) {
        const char *name = output->copies.names[i];
        put_text(output->out, is_predicted(output, name) ? "given_" : "", name);
        fputc(',', output->out);
    }
    for (int i = 0; i < labels; i++) {
        put_text(output->out, "", mlpc_target_name(output->model, i));
        fputc(',', output->out);
    }
    for (int i = 0; i < output->shape.outputs; i++) {
        if (i) fputc(',', output->out);
        put_text(output->out, labels ? "p_" : "", mlpc_output_name(output->model, i));
    }
    fputc('\n', output->out);
}

static void put_row(FILE *out, const Output *output, const mlpc_predictions *batch, size_t row) {
    const mlpc_shape *shape = &output->shape;
    const double *values = batch->outputs + row * shape->outputs;
    if (batch->folds) fprintf(out, "%lld,%d,", (long long)batch->places[row], batch->folds[row]);
    for (int i = 0; i < output->copies.columns; i++) {
        const char *cell = output->copies.cells[row * output->copies.columns + i];
        if (*cell) put_text(out, "", cell);
        fputc(',', out);
    }
    for (int i = 0; i < label_columns(shape); i++) {
        put_text(out, "",
                 shape->classify ? mlpc_output_name(output->model, batch->classes[row])
                                 : mlpc_label_name(output->model, i, values[i] > 0.5));
        fputc(',', out);
    }
    for (int i = 0; i < shape->outputs; i++) {
        print_digits(out, values[i], shape->digits);
        fputc_unlocked(i + 1 < shape->outputs ? ',' : '\n', out);
    }
}

/* The threads share the printing too, or it would take longer than a small net does. */
static mlpc_status put_csv(const mlpc_predictions *batch, const mlpc_copies *copies,
                           void *context) {
    Output *output = context;
    output->copies = *copies;
    if (!output->rows) put_header(output);
    output->rows += batch->rows;
#pragma omp parallel for ordered schedule(static, 1) if (batch->rows > BLOCK_ROWS)
    for (size_t first = 0; first < batch->rows; first += BLOCK_ROWS) {
        char *text = NULL;
        size_t length = 0;
        FILE *block = open_memstream(&text, &length);
        for (size_t row = first; block && row < batch->rows && row < first + BLOCK_ROWS; row++)
            put_row(block, output, batch, row);
        if (!block || ferror(block) || fclose(block) != 0 || !text)
            exit(complain(EXIT_FAILURE, "out of memory"));
#pragma omp ordered
        fwrite(text, 1, length, output->out);
        free(text);
    }
    return ferror(output->out) ? MLPC_IO : MLPC_OK;
}

void put_out_of_fold(FILE *out, const mlpc_model *model, const mlpc_predictions *batch) {
    put_csv(batch, &(mlpc_copies){0},
            &(Output){
                .model = model, .shape = mlpc_model_shape(model), .out = out, .out_of_fold = true});
}

static int predict_csv(Output *output) {
    output->out = stdout;
    const mlpc_status status =
        mlpc_predict_with(output->model, NULL, output->settings, put_csv, output);
    if (ferror(stdout)) return complain(EXIT_FAILURE, "cannot write the output");
    if (!status && !output->rows) put_header(output);
    return exit_code(status);
}

/* Probabilities fit a float. Targets in their own units may need a double. */
static mlpc_status put_npy(const mlpc_predictions *batch, void *context) {
    Output *output = context;
    output->rows += batch->rows;
    const size_t count = batch->rows * output->shape.outputs;
    const bool floats = label_columns(&output->shape) > 0;
    if (!floats) fwrite(batch->outputs, sizeof(double), count, output->out);
    for (size_t at = 0; floats && at < count; at += BLOCK_FLOATS) {
        float block[BLOCK_FLOATS];
        const size_t length = count - at < BLOCK_FLOATS ? count - at : BLOCK_FLOATS;
        for (size_t i = 0; i < length; i++) block[i] = (float)batch->outputs[at + i];
        fwrite(block, sizeof *block, length, output->out);
    }
    return ferror(output->out) ? MLPC_IO : MLPC_OK;
}

static void put_npy_header(const Output *output) {
    const char start[] = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, NPY_HEADER_BYTES - 10, 0};
    fwrite(start, 1, sizeof start, output->out);
    const int used =
        fprintf(output->out, "{'descr': '<f%d', 'fortran_order': False, 'shape': (%zu, %d), }",
                label_columns(&output->shape) ? 4 : 8, output->rows, output->shape.outputs);
    fprintf(output->out, "%*s", NPY_HEADER_BYTES - (int)sizeof start - used, "\n");
}

/* The row count is only known at the end, so the header is written twice. */
static mlpc_status write_npy(FILE *stream, void *context) {
    Output *output = context;
    output->out = stream;
    put_npy_header(output);
    const mlpc_status status =
        mlpc_predict_data(output->model, NULL, output->settings, put_npy, output);
    if (fseek(stream, 0, SEEK_SET) == 0) put_npy_header(output);
    return ferror(stream) ? MLPC_OK : status; /* mlpc_write_file names the stream's own error */
}

int command_predict(const Call *call) {
    const char *npy = mlpc_get(call->settings, "npy");
    if (npy && !strcmp(npy, "-"))
        return complain(EXIT_USAGE, "--npy needs a file, since its header is written last");
    if (npy && mlpc_get(call->settings, "with"))
        return complain(EXIT_USAGE, "--with adds columns to the CSV, and --npy writes none");
    mlpc_model *model = NULL;
    mlpc_status status = mlpc_set(call->settings, "data", call->operands[1]);
    if (!status) status = mlpc_model_load(&model, call->operands[0], call->settings);
    if (status) return exit_code(status);
    Output output = {.model = model, .settings = call->settings, .shape = mlpc_model_shape(model)};
    const bool overwrite = mlpc_get(call->settings, "overwrite");
    const int code =
        npy ? exit_code(mlpc_write_file(npy, overwrite, write_npy, &output)) : predict_csv(&output);
    mlpc_model_free(model);
    return code;
}
