#include "model/file/export.h"

#include <string.h>

#include "model/file/exported.h"

/* The assembler embeds the very headers that this file was compiled with. */
#define EMBED(name, path)                                                                          \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n.byte 0\n.popsection");        \
    extern const char(name)[] __attribute__((visibility("hidden")))

EMBED(PORTABLE_TEXT, "base/portable.h");
EMBED(ACTIVATION_TEXT, "model/activation.h");
EMBED(LINK_TEXT, "model/link.h");
EMBED(FORMULA_TEXT, "data/encode/formula.h");
EMBED(EXPORTED_TEXT, "model/file/exported.h");

enum { MAX_STEM = 200, MAX_LISTED = 256 };

typedef struct {
    char stem[MAX_STEM + 1];
    char lower[MAX_STEM + 8], upper[MAX_STEM + 8]; /* prefixes of the names */
} Names;

static bool is_letter(char c) { return (c | ' ') >= 'a' && (c | ' ') <= 'z'; }

static bool is_alphanumeric(char c) { return is_letter(c) || (c >= '0' && c <= '9'); }

static Status choose_names(Names *names, const char *path) {
    const char *file = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const size_t length = strlen(file);
    if (length < 3 || length - 2 > MAX_STEM || strcmp(file + length - 2, ".c") != 0 ||
        strpbrk(file, "\"'\\?\n\r"))
        return fail(STATUS_USAGE, "%s: the name must end in .c and fit in an #include line", path);
    snprintf(names->stem, sizeof names->stem, "%.*s", (int)length - 2, file);
    snprintf(names->lower, sizeof names->lower, "%s%s", is_letter(*file) ? "" : "model_",
             names->stem);
    for (int i = 0; names->lower[i]; i++) {
        if (!is_alphanumeric(names->lower[i])) names->lower[i] = '_';
        names->upper[i] = is_letter(names->lower[i]) ? names->lower[i] & ~' ' : names->lower[i];
    }
    return STATUS_OK;
}

static bool is_harmless(char c) { return is_alphanumeric(c) || strchr(" _-+.,:;<>=()[]%&#", c); }

/* Octal escapes have a fixed length, and leave no quote, trigraph or comment mark. */
static void add_string(Text *text, const char *string) {
    text_add(text, "    \"");
    for (; *string; string++) {
        if (is_harmless(*string))
            text_add(text, "%c", *string);
        else
            text_add(text, "\\%03o", (unsigned char)*string);
    }
    text_add(text, "\",\n");
}

static void add_input_list(Text *header, const Encoding *encoding) {
    for (int i = 0; i < encoding->features && encoding->features <= MAX_LISTED; i++) {
        text_add(header, " * %4d  %-8s  ", i, COLUMN_TYPE_NAMES[encoding->feature[i].type]);
        for (const char *c = encoding->feature[i].name; *c; c++)
            text_add(header, "%c", is_harmless(*c) ? *c : '_');
        text_add(header, "\n");
    }
}

static void add_header(Text *header, const Names *names, const Encoding *encoding) {
    const char *lower = names->lower;
    const char *upper = names->upper;
    text_add(header, "/* A model exported by mlpc. It needs C99 and libm, uses no heap, and is "
                     "re-entrant.\n");
    add_input_list(header, encoding);
    text_add(header,
             " */\n#ifndef %s_EXPORT_H\n#define %s_EXPORT_H\n\n"
             "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n"
             "#define %s_INPUTS %d\n#define %s_OUTPUTS %d\n\n"
             "extern const char *const %s_input_names[%s_INPUTS];\n"
             "extern const char *const %s_output_names[%s_OUTPUTS];\n\n",
             upper, upper, upper, encoding->features, upper, encoding->outputs, lower, upper, lower,
             upper);
    text_add(header,
             "/* What to pass for a category; -1, which is also valid, for an unknown one. */\n"
             "int %s_category(int input, const char *text);\n\n"
             "/* Takes numbers as they are, dates in days since 1970, times of day in days since "
             "midnight,\n * and NAN for a missing value.\n * %s */\n"
             "int %s_predict(const double inputs[%s_INPUTS], double outputs[%s_OUTPUTS]);\n\n"
             "#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
             lower,
             encoding->task == TASK_CLASSIFY
                 ? "Writes each class's probability, and returns the likeliest class."
             : encoding->task == TASK_MULTILABEL
                 ? "Writes each label's probability, and returns -1."
                 : "Writes the targets in their own units, and returns -1.",
             lower, upper, upper);
}

static void add_doubles(Text *text, const double *values, int count) {
    text_add(text, "%s", count ? ", (const double[]){" : ", NULL");
    for (int i = 0; i < count; i++)
        text_add(text, "%s%.16e,", i % 4 ? " " : "\n        ", values[i]);
    text_add(text, "%s", count ? "}" : "");
}

static void add_codes(Text *text, const char *name, int number, const Column *columns, int count) {
    text_add(text, "static const Code %s%d[] = {\n", name, number);
    for (int i = 0; i < count; i++) {
        const Code *code = &columns[i].code;
        text_add(text, "    {%d, %d, %d, %d, %d, %d, %.16e, %.16e", code->categories, code->bins,
                 code->waves, code->clip, code->flag, code->nonnegative, code->center, code->scale);
        add_doubles(text, code->edges, code->bins ? 2 * code->bins + 1 : 0);
        add_doubles(text, code->turns, code->waves);
        text_add(text, "},\n");
    }
    text_add(text, "};\n\n");
}

static void add_names(Text *text, const Names *names, const Encoding *encoding,
                      const Column *columns) {
    text_add(text, "const char *const %s_input_names[] = {\n", names->lower);
    for (int i = 0; i < encoding->features; i++) add_string(text, encoding->feature[i].name);
    text_add(text, "};\n\nconst char *const %s_output_names[] = {\n", names->lower);
    for (int i = 0; i < encoding->outputs; i++) add_string(text, encoding_output_name(encoding, i));
    text_add(text, "};\n\nstatic const ExportedCategories categories[] = {\n");
    for (int i = 0; i < encoding->features; i++) {
        const int count = columns[i].code.categories;
        text_add(text, "    {%d, %s\n", count, count ? "(const char *const[]){" : "NULL},");
        for (int k = 0; k < count; k++) add_string(text, columns[i].categories[k]);
        text_add(text, "%s", count ? "    }},\n" : "");
    }
    text_add(text, "};\n\n");
}

static void add_inputs(Text *text, const Blend *blend, int group) {
    int *const *recode = blend->group[group].recode;
    add_codes(text, "features", group, blend->group[group].encoding->feature, blend->features);
    text_add(text, "static const ExportedInputs inputs%d = {features%d, %s", group, group,
             recode ? "(const int *const[]){\n" : "NULL");
    for (int i = 0; recode && i < blend->features; i++) {
        text_add(text, "    %s", recode[i] ? "(const int[]){" : "NULL,\n");
        for (int k = 0; recode[i] && k < blend->columns[i].code.categories; k++)
            text_add(text, "%s%d,", k % 16 ? " " : "\n        ", recode[i][k]);
        text_add(text, "%s", recode[i] ? "},\n" : "");
    }
    text_add(text, "%s};\n\n", recode ? "}" : "");
}

/* Writes the transpose of [rows, columns], in hexadecimal, which is quicker to write and to
 * compile. */
static void add_floats(Text *text, const char *name, int member, int layer, const float *values,
                       int rows, int columns, size_t row_step) {
    text_add(text, "static const float %s%d_%d[] = {", name, member, layer);
    for (size_t i = 0; i < (size_t)rows * (size_t)columns; i++)
        text_add(text, "%s%af,", i % 5 ? " " : "\n    ", values[i % rows * row_step + i / rows]);
    text_add(text, "\n};\n\n");
}

static void add_member(Text *text, const Model *model, int member) {
    const Net *net = &model->net;
    const Encoding *encoding = model->encoding;
    if (encoding->task == TASK_REGRESS)
        add_codes(text, "targets", member, encoding->target, encoding->targets);
    for (int i = 0; i < net->layers; i++) {
        const Layer *layer = &net->layer[i];
        add_floats(text, "weight", member, i, model->params + layer->weight, layer->out, layer->in,
                   layer->in_pad);
        add_floats(text, "bias", member, i, model->params + layer->bias, layer->out, 1, 1);
    }
    text_add(text, "static const ExportedLayer layers%d[] = {\n", member);
    for (int i = 0; i < net->layers; i++)
        text_add(text, "    {%d, %d, weight%d_%d, bias%d_%d},\n", net->layer[i].in,
                 net->layer[i].out, member, i, member, i);
    text_add(text, "};\n\n");
}

static void add_model(Text *text, const Ensemble *ensemble, const Blend *blend) {
    const Encoding *encoding = ensemble->members->encoding;
    for (int i = 0; i < blend->groups; i++) add_inputs(text, blend, i);
    for (int i = 0; i < ensemble->count; i++) add_member(text, &ensemble->members[i], i);
    text_add(text, "static const ExportedMember members[] = {\n");
    for (const BlendTerm *term = blend->term; term < blend->term + blend->terms; term++) {
        const Model *model = &ensemble->members[term->member];
        text_add(text, "    {%.16e, &inputs%d, %d, layers%d, %d, %d, ", term->share, term->group,
                 model->net.layers, term->member, (int)model->net.activation,
                 (int)loss_link(model->encoding->loss));
        text_add(text, encoding->task == TASK_REGRESS ? "targets%d},\n" : "NULL},\n", term->member);
    }
    text_add(text,
             "};\n\nstatic const Exported exported = {%d, %d, %d, %d, members, categories};\n\n",
             encoding->features, encoding->outputs, blend->terms, outputs_per_target(encoding));
}

static void add_functions(Text *text, const Names *names, const Ensemble *ensemble) {
    int inputs = 0, widest = 0;
    for (int i = 0; i < ensemble->count; i++) {
        const Net *net = &ensemble->members[i].net;
        inputs = max_int(inputs, net->layer->in);
        for (int l = 0; l < net->layers; l++) widest = max_int(widest, net->layer[l].out);
    }
    text_add(text,
             "int %s_category(int input, const char *text) {\n"
             "    return exported_find(&exported, input, text);\n}\n\n"
             "int %s_predict(const double inputs[%s_INPUTS], double outputs[%s_OUTPUTS]) {\n"
             "    float encoded[%d] = {0}, x[%d] = {0}, y[%d] = {0};\n"
             "    double decoded[%s_OUTPUTS] = {0};\n"
             "    const ExportedScratch scratch = {encoded, x, y, decoded};\n"
             "    return exported_run(&exported, inputs, outputs, &scratch);\n}\n",
             names->lower, names->lower, names->upper, names->upper, inputs, widest, widest,
             names->upper);
}

/* Each header comes after those that it includes, so the lines that do so are left out. */
static void add_headers(Text *text) {
    const char *const headers[] = {PORTABLE_TEXT, ACTIVATION_TEXT, LINK_TEXT, FORMULA_TEXT,
                                   EXPORTED_TEXT};
    text_add(text,
             "#ifdef __GNUC__\n#pragma GCC diagnostic ignored \"-Wunused-function\"\n#endif\n\n");
    for (size_t i = 0; i < sizeof headers / sizeof *headers; i++) {
        const char *rest = headers[i];
        for (const char *line = NULL; (line = strstr(rest, "#include \""));
             rest = strchr(line, '\n') + 1)
            text_add(text, "%.*s", (int)(line - rest), rest);
        text_add(text, "%s\n", rest);
    }
}

Status export_c(Text *source, Text *header, const char *path, const Ensemble *ensemble,
                const Blend *blend) {
    const Encoding *encoding = ensemble->members->encoding;
    Names names = {0};
    TRY(choose_names(&names, path));
    add_header(header, &names, encoding);
    text_add(source,
             "/* A model exported by mlpc; its header says how to call it. */\n"
             "#include \"%s.h\"\n\n",
             names.stem);
    add_headers(source);
    add_names(source, &names, encoding, blend->columns);
    add_model(source, ensemble, blend);
    add_functions(source, &names, ensemble);
    if (source->failed || header->failed)
        return fail(STATUS_MEMORY, "out of memory for the text of %s", path);
    return STATUS_OK;
}
